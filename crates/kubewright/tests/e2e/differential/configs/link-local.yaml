# An address that no Endpoints object may hold.
# refused by kubewright: 1.33.4 1.34.3
# refused by kubeadm: 1.33.4 1.34.3
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 169.254.7.7}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
