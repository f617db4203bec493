# The three kinds of patch, among files that are none.
# differs: unknown-fields
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
patches: {directory: /shared/patches/patches}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
