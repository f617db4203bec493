# Every field of v1beta4, none at its default.
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
dryRun: true
bootstrapTokens:
  - token: lab001.0000000000000001
    description: "for: the lab"
    ttl: 90m
    usages: [authentication]
    groups: ["system:bootstrappers:lab"]
  - token: lab002.0000000000000002
    ttl: "0"
nodeRegistration:
  name: CP-1.Lab
  criSocket: /run/crio/crio.sock
  taints:
    - {key: dedicated, value: lab, effect: NoExecute, timeAdded: "2030-01-02T04:04:05+01:00"}
  kubeletExtraArgs:
    - {name: v, value: "4"}
    - {name: node-labels}
  ignorePreflightErrors: [Swap, NumCPU]
  imagePullPolicy: Never
  imagePullSerial: false
localAPIEndpoint: {advertiseAddress: "2001:DB8:0::10", bindPort: 7443}
certificateKey: "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"
skipPhases: [addon/kube-proxy]
patches: {directory: /etc/patches}
timeouts:
  controlPlaneComponentHealthCheck: 61s
  kubeletHealthCheck: 1.5m
  kubernetesAPICall: 500ms
  etcdAPICall: 1h
  tlsBootstrap: 2m
  discovery: 3m
  upgradeManifests: 6m
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: 1.33.2
clusterName: lab
controlPlaneEndpoint: api.lab.example
certificatesDir: /srv/pki
imageRepository: mirror.example:5000/k8s
encryptionAlgorithm: ECDSA-P384
certificateValidityPeriod: 720h
caCertificateValidityPeriod: 43800h
featureGates: {ControlPlaneKubeletLocalMode: no, RootlessControlPlane: false}
networking:
  serviceSubnet: fd00:80::/112,10.40.0.0/16
  podSubnet: fd00:70::/56,10.50.0.0/16
  dnsDomain: lab.internal
etcd:
  local:
    imageRepository: mirror.example/etcd
    imageTag: 3.5.16-0
    dataDir: /srv/etcd
    extraArgs: [{name: quota-backend-bytes, value: "4294967296"}]
    extraEnvs: [{name: GOGC, value: "50"}]
    serverCertSANs: [etcd.lab.example]
    peerCertSANs: [192.0.2.7]
apiServer:
  certSANs: [API.Lab.Example, "*.lab.example", "2001:db8::100"]
  extraArgs:
    - {name: service-account-issuer, value: "https://z.example"}
    - {name: service-account-issuer, value: "https://a.example"}
    - &quiet {name: profiling, value: "false"}
  extraVolumes:
    - &audit {name: audit, hostPath: /var/log/audit, mountPath: /audit, pathType: DirectoryOrCreate}
  extraEnvs:
    - name: NODE
      valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
    - name: GOMAXPROCS
      valueFrom: {resourceFieldRef: {resource: limits.cpu}}
controllerManager:
  extraArgs: [*quiet]
  extraVolumes: [{<<: *audit, readOnly: true}]
  extraEnvs: [{name: EMPTY}]
scheduler:
  extraArgs: [*quiet]
  extraVolumes: [*audit]
  extraEnvs: [{name: TWO_LINES, value: "a\nb\n"}]
dns: {imageRepository: mirror.example/coredns, imageTag: v1.11.3, disabled: true}
proxy: {disabled: true}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
dryRun: true
nodeRegistration: {name: cp-2, criSocket: "unix:///run/crio/crio.sock", taints: []}
caCertPath: /srv/pki/ca.crt
discovery:
  bootstrapToken:
    token: lab001.0000000000000001
    apiServerEndpoint: "[2001:db8::100]:7443"
    caCertHashes: ["sha256:0000000000000000000000000000000000000000000000000000000000000abc"]
    unsafeSkipCAVerification: true
  tlsBootstrapToken: lab002.0000000000000002
controlPlane:
  localAPIEndpoint: {advertiseAddress: 192.0.2.11, bindPort: 7443}
  certificateKey: "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"
skipPhases: [preflight]
patches: {directory: /etc/patches}
timeouts: {discovery: 30s}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ResetConfiguration
dryRun: true
cleanupTmpDir: true
certificatesDir: /srv/pki
criSocket: unix:///run/crio/crio.sock
force: true
ignorePreflightErrors: [all]
skipPhases: [remove-etcd-member]
unmountFlags: [MNT_DETACH, MNT_FORCE]
timeouts: {etcdAPICall: 10s}
