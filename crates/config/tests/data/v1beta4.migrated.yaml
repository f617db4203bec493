apiVersion: kubeadm.k8s.io/v1beta4
bootstrapTokens:
- description: 'for: the lab'
  groups:
  - system:bootstrappers:lab
  token: lab001.0000000000000001
  ttl: 1h30m0s
  usages:
  - authentication
- groups:
  - system:bootstrappers:kubeadm:default-node-token
  token: lab002.0000000000000002
  ttl: 0s
  usages:
  - signing
  - authentication
certificateKey: 000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f
dryRun: true
kind: InitConfiguration
localAPIEndpoint:
  advertiseAddress: 2001:db8::10
  bindPort: 7443
nodeRegistration:
  criSocket: unix:///run/crio/crio.sock
  ignorePreflightErrors:
  - Swap
  - NumCPU
  imagePullPolicy: Never
  imagePullSerial: false
  kubeletExtraArgs:
  - name: v
    value: "4"
  - name: node-labels
    value: ""
  name: cp-1.lab
  taints:
  - effect: NoExecute
    key: dedicated
    timeAdded: "2030-01-02T03:04:05Z"
    value: lab
patches:
  directory: /etc/patches
skipPhases:
- addon/kube-proxy
timeouts:
  controlPlaneComponentHealthCheck: 0s
  discovery: 3m0s
  etcdAPICall: 1h0m0s
  kubeletHealthCheck: 1m30s
  kubernetesAPICall: 500ms
  tlsBootstrap: 2m0s
  upgradeManifests: 6m0s
---
apiServer:
  certSANs:
  - api.lab.example
  - '*.lab.example'
  - 2001:db8::100
  extraArgs:
  - name: service-account-issuer
    value: https://z.example
  - name: service-account-issuer
    value: https://a.example
  - name: profiling
    value: "false"
  extraEnvs:
  - name: NODE
    valueFrom:
      fieldRef:
        apiVersion: v1
        fieldPath: spec.nodeName
  - name: GOMAXPROCS
    valueFrom:
      resourceFieldRef:
        divisor: "0"
        resource: limits.cpu
  extraVolumes:
  - hostPath: /var/log/audit
    mountPath: /audit
    name: audit
    pathType: DirectoryOrCreate
apiVersion: kubeadm.k8s.io/v1beta4
caCertificateValidityPeriod: 43800h0m0s
certificateValidityPeriod: 720h0m0s
certificatesDir: /srv/pki
clusterName: lab
controlPlaneEndpoint: api.lab.example:7443
controllerManager:
  extraArgs:
  - name: profiling
    value: "false"
  extraEnvs:
  - name: EMPTY
  extraVolumes:
  - hostPath: /var/log/audit
    mountPath: /audit
    name: audit
    pathType: DirectoryOrCreate
    readOnly: true
dns:
  disabled: true
  imageRepository: mirror.example/coredns
  imageTag: v1.11.3
encryptionAlgorithm: ECDSA-P384
etcd:
  local:
    dataDir: /srv/etcd
    extraArgs:
    - name: quota-backend-bytes
      value: "4294967296"
    extraEnvs:
    - name: GOGC
      value: "50"
    imageRepository: mirror.example/etcd
    imageTag: 3.5.16-0
    peerCertSANs:
    - 192.0.2.7
    serverCertSANs:
    - etcd.lab.example
featureGates:
  ControlPlaneKubeletLocalMode: false
  RootlessControlPlane: false
imageRepository: mirror.example:5000/k8s
kind: ClusterConfiguration
kubernetesVersion: v1.33.2
networking:
  dnsDomain: lab.internal
  podSubnet: fd00:70::/56,10.50.0.0/16
  serviceSubnet: fd00:80::/112,10.40.0.0/16
proxy:
  disabled: true
scheduler:
  extraArgs:
  - name: profiling
    value: "false"
  extraEnvs:
  - name: TWO_LINES
    value: |
      a
      b
  extraVolumes:
  - hostPath: /var/log/audit
    mountPath: /audit
    name: audit
    pathType: DirectoryOrCreate
---
apiVersion: kubeadm.k8s.io/v1beta4
caCertPath: /srv/pki/ca.crt
controlPlane:
  certificateKey: 000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f
  localAPIEndpoint:
    advertiseAddress: 192.0.2.11
    bindPort: 7443
discovery:
  bootstrapToken:
    apiServerEndpoint: '[2001:db8::100]:7443'
    caCertHashes:
    - sha256:0000000000000000000000000000000000000000000000000000000000000abc
    token: lab001.0000000000000001
    unsafeSkipCAVerification: true
  tlsBootstrapToken: lab002.0000000000000002
dryRun: true
kind: JoinConfiguration
nodeRegistration:
  criSocket: unix:///run/crio/crio.sock
  imagePullPolicy: IfNotPresent
  imagePullSerial: true
  name: cp-2
  taints: []
patches:
  directory: /etc/patches
skipPhases:
- preflight
timeouts:
  controlPlaneComponentHealthCheck: 4m0s
  discovery: 30s
  etcdAPICall: 2m0s
  kubeletHealthCheck: 4m0s
  kubernetesAPICall: 1m0s
  tlsBootstrap: 5m0s
  upgradeManifests: 5m0s
---
apiVersion: kubeadm.k8s.io/v1beta4
certificatesDir: /srv/pki
cleanupTmpDir: true
criSocket: unix:///run/crio/crio.sock
dryRun: true
force: true
ignorePreflightErrors:
- all
kind: ResetConfiguration
skipPhases:
- remove-etcd-member
timeouts:
  controlPlaneComponentHealthCheck: 4m0s
  discovery: 5m0s
  etcdAPICall: 10s
  kubeletHealthCheck: 4m0s
  kubernetesAPICall: 1m0s
  tlsBootstrap: 5m0s
  upgradeManifests: 5m0s
unmountFlags:
- MNT_DETACH
- MNT_FORCE
