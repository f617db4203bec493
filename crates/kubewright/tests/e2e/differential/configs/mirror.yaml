# A registry for all images, and another for etcd.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
imageRepository: m.example.com:5000/k8s
dns: {imageTag: v1.11.3}
etcd:
  local: {imageRepository: e.example.com, imageTag: 3.6.0-0}
