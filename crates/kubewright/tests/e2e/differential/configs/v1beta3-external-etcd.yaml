# The older format, with external etcd, a mirror and both address families.
apiVersion: kubeadm.k8s.io/v1beta3
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
featureGates: {PublicKeysECDSA: true}
imageRepository: m.example.com/k8s
etcd:
  external:
    endpoints: ["https://127.0.0.1:1"]
    caFile: /etc/ssl/etcd/ca.pem
    certFile: /etc/ssl/etcd/node.pem
    keyFile: /etc/ssl/etcd/node-key.pem
networking: {podSubnet: "10.1.0.0/16,fd00:1::/56", serviceSubnet: "10.96.0.0/16,fd00:80::/112"}
