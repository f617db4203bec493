apiVersion: kubeadm.k8s.io/v1beta3
kind: JoinConfiguration
nodeRegistration:
  name: worker-1
  criSocket: unix:///run/containerd/containerd.sock
  kubeletExtraArgs: {v: "2"}
discovery:
  timeout: 7m
  bootstrapToken:
    token: lab001.0000000000000001
    apiServerEndpoint: api.lab.example:6443
    unsafeSkipCAVerification: true
