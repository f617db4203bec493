# Larger RSA keys. External etcd keeps their number down.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: RSA-3072
etcd:
  external:
    endpoints: ["http://127.0.0.1:1"]
