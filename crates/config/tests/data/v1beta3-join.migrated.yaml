apiVersion: kubeadm.k8s.io/v1beta4
caCertPath: /etc/kubernetes/pki/ca.crt
discovery:
  bootstrapToken:
    apiServerEndpoint: api.lab.example:6443
    token: lab001.0000000000000001
    unsafeSkipCAVerification: true
  tlsBootstrapToken: lab001.0000000000000001
kind: JoinConfiguration
nodeRegistration:
  criSocket: unix:///run/containerd/containerd.sock
  imagePullPolicy: IfNotPresent
  imagePullSerial: true
  kubeletExtraArgs:
  - name: v
    value: "2"
  name: worker-1
  taints: null
timeouts:
  controlPlaneComponentHealthCheck: 4m0s
  discovery: 7m0s
  etcdAPICall: 2m0s
  kubeletHealthCheck: 4m0s
  kubernetesAPICall: 1m0s
  tlsBootstrap: 5m0s
  upgradeManifests: 5m0s
