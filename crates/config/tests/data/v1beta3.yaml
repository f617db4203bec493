# What v1beta3 spells in its own way, with external etcd.
apiVersion: kubeadm.k8s.io/v1beta3
kind: ClusterConfiguration
kubernetesVersion: v1.34.1
controlPlaneEndpoint: 192.0.2.100
etcd:
  external:
    endpoints: ["https://192.0.2.21:2379", "https://192.0.2.22:2379"]
    caFile: /etc/etcd/ca.pem
apiServer:
  timeoutForControlPlane: 9m
  extraArgs:
    profiling: "false"
    runtime-config:
    audit-log-maxage: "14"
scheduler:
  extraArgs: {}
---
apiVersion: kubeadm.k8s.io/v1beta3
kind: InitConfiguration
bootstrapTokens:
  - token: lab001.0000000000000001
localAPIEndpoint: {advertiseAddress: 192.0.2.10, bindPort: 0}
nodeRegistration:
  name: cp-1
  criSocket: unix:///run/containerd/containerd.sock
  kubeletExtraArgs: {v: "2", node-ip: 192.0.2.10}
