# Every name, directory and port moved from its default.
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 10.77.0.11, bindPort: 7443}
nodeRegistration:
  name: Other.Node
  criSocket: unix:///run/containerd/containerd.sock
  taints:
  - {key: a, value: b, effect: NoExecute}
  kubeletExtraArgs:
  - {name: v, value: '2'}
  - {name: node-labels, value: a=1}
  - {name: max-pods, value: '5'}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
controlPlaneEndpoint: lb.example.com
clusterName: prod
certificatesDir: /etc/kubernetes/ssl/
networking: {dnsDomain: corp.internal, serviceSubnet: 10.40.0.5/16, podSubnet: 10.1.0.0/16}
apiServer:
  certSANs: [z.example.com, '*.a.example.com', 1.2.3.4, 10.77.0.11, Upper.Example.com, kubernetes, '::5']
etcd:
  local:
    dataDir: /srv/etcd/
    serverCertSANs: [s.example.com, 9.9.9.9]
    peerCertSANs: [p.example.com, 127.0.0.1]
