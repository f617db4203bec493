# Kubelet and kube-proxy documents whose values kubeadm respells.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
networking: {podSubnet: 10.1.0.0/16}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
rotateCertificates: false
serverTLSBootstrap: true
cgroupDriver: cgroupfs
clusterDNS: [169.254.20.10]
failSwapOn: false
maxPods: 0
readOnlyPort: 0
healthzPort: 0
protectKernelDefaults: false
staticPodPath: ''
featureGates: {}
tlsCipherSuites: []
syncFrequency: 90s
shutdownGracePeriod: 1m
evictionHard: {memory.available: 100Mi}
evictionSoftGracePeriod: {memory.available: 90s}
authentication:
  webhook: {cacheTTL: 2m}
  anonymous: {enabled: true}
logging: {format: json, verbosity: 3, flushFrequency: 5s}
containerRuntimeEndpoint: unix:///u.sock
resolvConf: ''
cpuCFSQuotaPeriod: 0.1s
containerLogMonitorInterval: 60s
crashLoopBackOff: {maxContainerRestartPeriod: 60s}
kubeReserved: {cpu: 1000m}
clusterDomain: null
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: ipvs
bindAddress: ''
clusterCIDR: 10.9.0.0/16
ipvs:
  strictARP: true
  syncPeriod: 60s
  excludeCIDRs: []
conntrack: {tcpEstablishedTimeout: 24h}
featureGates: {}
clientConnection: {qps: 5.5}
windowsRunAsService: false
