# External etcd, with a directory whose name only starts like the PKI's.
# differs: etcd-directories
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
etcd:
  external:
    endpoints: ['https://127.0.0.1:1']
    caFile: /etc/pki/ca-trust/ca.pem
    certFile: /etc/kubernetes/pki-x/c.pem
    keyFile: /etc/ssl/certs/a/k.pem
