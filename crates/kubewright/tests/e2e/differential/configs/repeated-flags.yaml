# Flags given twice, against the order of their values.
# differs: flag-order
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration:
  kubeletExtraArgs:
  - {name: node-labels, value: z=1}
  - {name: node-labels, value: a=1}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
apiServer:
  extraArgs:
  - {name: service-account-issuer, value: "https://new.example.com"}
  - {name: service-account-issuer, value: "https://earlier.example.com"}
