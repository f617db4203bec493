# A registry for all images but CoreDNS.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
imageRepository: m.example.com
dns: {imageRepository: registry.k8s.io}
etcd:
  local: {imageTag: v3.6.1}
