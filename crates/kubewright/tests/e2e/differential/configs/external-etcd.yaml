# External etcd, with one directory of files inside another.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
etcd:
  external:
    endpoints: ['https://127.0.0.1:1', 'https://127.0.0.1:2']
    caFile: /etc/etcd/tls/ca.pem
    certFile: /etc/etcd/c.pem
    keyFile: /opt/k/k.pem
