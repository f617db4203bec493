//! The fields that the kubelet's and kube-proxy's documents have in any supported release.

use super::Type::{
    self, Bool, Duration, DurationOrNanoseconds, Float, Integer, List, Map, Object, Quantity, Text, Time,
};

#[rustfmt::skip]
pub(super) const KUBELET: Type = Object(&[
    ("apiVersion kind", Text),
    ("cgroupsPerQOS cpuCFSQuota enableContentionProfiling enableControllerAttachDetach \
      enableDebugFlagsHandler enableDebuggingHandlers enableProfilingHandler enableServer \
      enableSystemLogHandler enableSystemLogQuery failCgroupV1 failSwapOn kernelMemcgNotification \
      localStorageCapacityIsolation makeIPTablesUtilChains mergeDefaultEvictionSettings \
      protectKernelDefaults registerNode rotateCertificates runOnce seccompDefault serializeImagePulls \
      serverTLSBootstrap singleProcessOOMKill", Bool),
    ("containerLogMonitorInterval cpuCFSQuotaPeriod cpuManagerReconcilePeriod \
      evictionPressureTransitionPeriod fileCheckFrequency httpCheckFrequency imageMaximumGCAge \
      imageMinimumGCAge nodeStatusReportFrequency nodeStatusUpdateFrequency runtimeRequestTimeout \
      shutdownGracePeriod shutdownGracePeriodCriticalPods streamingConnectionIdleTimeout syncFrequency \
      volumeStatsAggPeriod", Duration),
    ("memoryThrottlingFactor", Float),
    ("containerLogMaxFiles containerLogMaxWorkers eventBurst eventRecordQPS evictionMaxPodGracePeriod \
      healthzPort imageGCHighThresholdPercent imageGCLowThresholdPercent iptablesDropBit \
      iptablesMasqueradeBit kubeAPIBurst kubeAPIQPS maxParallelImagePulls maxPods nodeLeaseDurationSeconds \
      nodeStatusMaxImages oomScoreAdj podsPerCore port readOnlyPort registryBurst registryPullQPS", INT32),
    ("maxOpenFiles podPidsLimit", INT64),
    ("tlsCurvePreferences", List(&INT32)),
    ("registerWithTaints", List(&TAINT)),
    ("allowedUnsafeSysctls clusterDNS enforceNodeAllocatable preloadedImagesVerificationAllowlist \
      tlsCipherSuites", List(&Text)),
    ("logging", LOGGING),
    ("featureGates", Map(&Bool)),
    ("staticPodURLHeader", Map(&List(&Text))),
    ("cpuManagerPolicyOptions defaultPodSysctls evictionHard evictionMinimumReclaim evictionSoft \
      evictionSoftGracePeriod kubeReserved qosReserved systemReserved topologyManagerPolicyOptions", Map(&Text)),
    ("address cgroupDriver cgroupRoot clusterDomain configMapAndSecretChangeDetectionStrategy \
      containerLogMaxSize containerRuntimeEndpoint contentType cpuManagerPolicy hairpinMode \
      healthzBindAddress imagePullCredentialsVerificationPolicy imageServiceEndpoint kubeReservedCgroup \
      kubeletCgroups memoryManagerPolicy memoryReservationPolicy podCIDR podLogsDir providerID \
      reservedSystemCPUs resolvConf showHiddenMetricsForVersion staticPodPath staticPodURL systemCgroups \
      systemReservedCgroup tlsCertFile tlsMinVersion tlsPrivateKeyFile topologyManagerPolicy \
      topologyManagerScope volumePluginDir", Text),
    ("tracing", TRACING),
    ("authentication", Object(&[
        ("anonymous", Object(&[("enabled", Bool)])),
        ("webhook", Object(&[("enabled", Bool), ("cacheTTL", Duration)])),
        ("x509", Object(&[("clientCAFile", Text)])),
    ])),
    ("authorization", Object(&[
        ("mode", Text),
        ("webhook", Object(&[("cacheAuthorizedTTL cacheUnauthorizedTTL", Duration)])),
    ])),
    ("crashLoopBackOff", Object(&[("maxContainerRestartPeriod", Duration)])),
    ("reservedMemory", List(&Object(&[("numaNode", INT32), ("limits", Map(&Quantity))]))),
    ("shutdownGracePeriodByPodPriority", List(&Object(&[("priority", INT32), ("shutdownGracePeriodSeconds", INT64)]))),
    ("memorySwap", Object(&[("swapBehavior", Text)])),
    ("userNamespaces", Object(&[("idsPerPod", INT64)])),
]);

#[rustfmt::skip]
pub(super) const KUBE_PROXY: Type = Object(&[
    ("apiVersion kind", Text),
    ("bindAddressHardFail enableProfiling windowsRunAsService", Bool),
    ("clientConnection", CLIENT_CONNECTION),
    ("configSyncPeriod", Duration),
    ("oomScoreAdj", INT32),
    ("nodePortAddresses", List(&Text)),
    ("logging", LOGGING),
    ("featureGates", Map(&Bool)),
    ("bindAddress clusterCIDR detectLocalMode healthzBindAddress hostnameOverride metricsBindAddress mode \
      portRange showHiddenMetricsForVersion", Text),
    ("conntrack", Object(&[
        ("tcpBeLiberal", Bool),
        ("tcpCloseWaitTimeout tcpEstablishedTimeout udpStreamTimeout udpTimeout", Duration),
        ("maxPerCore min", INT32),
    ])),
    ("detectLocal", Object(&[("bridgeInterface interfaceNamePrefix", Text)])),
    ("iptables", Object(&[
        ("localhostNodePorts masqueradeAll", Bool),
        ("minSyncPeriod syncPeriod", Duration),
        ("masqueradeBit", INT32),
    ])),
    ("ipvs", Object(&[
        ("strictARP", Bool),
        ("minSyncPeriod syncPeriod tcpFinTimeout tcpTimeout udpTimeout", Duration),
        ("excludeCIDRs", List(&Text)),
        ("scheduler", Text),
    ])),
    ("nftables", Object(&[
        ("masqueradeAll", Bool),
        ("minSyncPeriod syncPeriod", Duration),
        ("masqueradeBit", INT32),
    ])),
    ("winkernel", Object(&[
        ("enableDSR forwardHealthCheckVip", Bool),
        ("networkName rootHnsEndpointName sourceVip", Text),
    ])),
]);

const INT32: Type = Integer(i32::MIN as i64, i32::MAX as i64);
const INT64: Type = Integer(i64::MIN, i64::MAX);
const VERBOSITY: Type = Integer(0, u32::MAX as i64);

const CLIENT_CONNECTION: Type =
    Object(&[("acceptContentTypes contentType kubeconfig", Text), ("burst", INT32), ("qps", Float)]);
const TAINT: Type = Object(&[("effect key value", Text), ("timeAdded", Time)]);
const TRACING: Type = Object(&[("endpoint", Text), ("samplingRatePerMillion", INT32)]);
const LOGGING: Type = Object(&[
    ("flushFrequency", DurationOrNanoseconds),
    ("format", Text),
    ("options", Object(&[("json text", Object(&[("infoBufferSize", Quantity), ("splitStream", Bool)]))])),
    ("verbosity", VERBOSITY),
    ("vmodule", List(&Object(&[("filePattern", Text), ("verbosity", VERBOSITY)]))),
]);
