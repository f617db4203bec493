# External etcd without TLS.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
etcd:
  external:
    endpoints: ['http://127.0.0.1:1']
