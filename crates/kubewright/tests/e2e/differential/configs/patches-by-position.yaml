# Negative list positions, and zero values in patches.
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
patches: {directory: /shared/patches/patches-by-position}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
