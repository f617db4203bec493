# Zero values, some of which kubeadm leaves out.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
enableServer: false
enableDebuggingHandlers: false
enableContentionProfiling: false
rotateCertificates: false
serverTLSBootstrap: false
cgroupsPerQOS: false
singleProcessOOMKill: false
runOnce: false
cpuCFSQuota: false
serializeImagePulls: false
mergeDefaultEvictionSettings: false
enableControllerAttachDetach: false
protectKernelDefaults: false
makeIPTablesUtilChains: false
failSwapOn: false
kernelMemcgNotification: false
enableSystemLogHandler: false
enableSystemLogQuery: false
enableProfilingHandler: false
enableDebugFlagsHandler: false
seccompDefault: false
registerNode: false
localStorageCapacityIsolation: false
failCgroupV1: false
port: 0
readOnlyPort: 0
registryPullQPS: 0
registryBurst: 0
eventRecordQPS: 0
eventBurst: 0
healthzPort: 0
oomScoreAdj: 0
nodeLeaseDurationSeconds: 0
imageGCHighThresholdPercent: 0
imageGCLowThresholdPercent: 0
maxPods: 0
podPidsLimit: 0
nodeStatusMaxImages: 0
maxOpenFiles: 0
kubeAPIQPS: 0
kubeAPIBurst: 0
maxParallelImagePulls: 0
evictionMaxPodGracePeriod: 0
podsPerCore: 0
iptablesMasqueradeBit: 0
iptablesDropBit: 0
containerLogMaxFiles: 0
containerLogMaxWorkers: 0
memoryThrottlingFactor: 0
staticPodPath: ''
podLogsDir: ''
staticPodURL: ''
address: ''
tlsCertFile: ''
tlsPrivateKeyFile: ''
tlsMinVersion: ''
imagePullCredentialsVerificationPolicy: ''
healthzBindAddress: ''
clusterDomain: ''
kubeletCgroups: ''
systemCgroups: ''
cgroupRoot: ''
cgroupDriver: ''
cpuManagerPolicy: ''
memoryManagerPolicy: ''
topologyManagerPolicy: ''
topologyManagerScope: ''
hairpinMode: ''
podCIDR: ''
resolvConf: ''
contentType: ''
containerLogMaxSize: ''
configMapAndSecretChangeDetectionStrategy: ''
reservedSystemCPUs: ''
showHiddenMetricsForVersion: ''
systemReservedCgroup: ''
kubeReservedCgroup: ''
volumePluginDir: ''
providerID: ''
containerRuntimeEndpoint: ''
imageServiceEndpoint: ''
tlsCipherSuites: []
clusterDNS: []
enforceNodeAllocatable: []
allowedUnsafeSysctls: []
shutdownGracePeriodByPodPriority: []
reservedMemory: []
registerWithTaints: []
preloadedImagesVerificationAllowlist: []
staticPodURLHeader: {}
cpuManagerPolicyOptions: {}
topologyManagerPolicyOptions: {}
qosReserved: {}
evictionHard: {}
evictionSoft: {}
evictionSoftGracePeriod: {}
evictionMinimumReclaim: {}
featureGates: {}
systemReserved: {}
kubeReserved: {}
tracing: {}
userNamespaces: {}
memorySwap: {swapBehavior: ''}
logging:
  format: ''
  vmodule: []
  flushFrequency: 5000000000
  options:
    json: {infoBufferSize: 0, splitStream: false}
authentication:
  x509: {clientCAFile: ''}
authorization: {mode: ''}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
nodePortAddresses: []
oomScoreAdj: 0
iptables: {masqueradeBit: 0, localhostNodePorts: false}
conntrack: {min: 0, tcpCloseWaitTimeout: 0s}
featureGates: {A: false}
logging: {format: ''}
