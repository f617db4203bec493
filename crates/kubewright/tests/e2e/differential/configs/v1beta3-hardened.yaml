# The older format's mappings of arguments, on every component.
# differs in 1.33.4: old-timeout
apiVersion: kubeadm.k8s.io/v1beta3
kind: InitConfiguration
nodeRegistration:
  name: master-0.example.com
  taints: []
  kubeletExtraArgs: {cloud-provider: external, rotate-server-certificates: "true"}
---
apiVersion: kubeadm.k8s.io/v1beta3
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
certificatesDir: /srv/pki
controlPlaneEndpoint: api.example.com:443
featureGates: {PublicKeysECDSA: true}
apiServer:
  timeoutForControlPlane: 10m
  extraArgs: {audit-log-path: /var/log/audit/log, authorization-mode: "Node,RBAC", tls-min-version: VersionTLS13}
  extraVolumes:
  - {name: audit, hostPath: /var/log/audit, mountPath: /var/log/audit, pathType: DirectoryOrCreate}
controllerManager:
  extraArgs: {allocate-node-cidrs: "false", node-cidr-mask-size: "26"}
scheduler:
  extraArgs: {config: /etc/kubernetes/scheduler.yaml}
etcd:
  local:
    dataDir: /srv/etcd
    extraArgs: {quota-backend-bytes: "8589934592", snapshot-count: "500"}
networking: {podSubnet: 192.168.0.0/24, dnsDomain: k8s.example.com}
