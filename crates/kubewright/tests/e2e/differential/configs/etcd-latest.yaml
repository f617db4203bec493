# An etcd tag that is no version, and a registry for CoreDNS alone.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
dns: {imageRepository: d.example.com}
etcd:
  local: {imageTag: latest}
