# A token with a date in place of a lifetime.
# refused by kubeadm: 1.33.4 1.34.3
# differs: lenient-config
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens:
- {token: abcdef.0123456789abcdef, expires: "2099-01-01T00:00:00Z"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
