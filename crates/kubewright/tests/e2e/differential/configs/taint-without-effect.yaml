# A taint that the API server would refuse, after the control plane is up.
# refused by kubewright: 1.33.4 1.34.3
# differs: strict-config
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration:
  taints: [{key: dedicated}]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
