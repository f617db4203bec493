# An authorization file together with modes, one of them unknown.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
apiServer:
  extraArgs:
  - {name: authorization-config, value: /etc/a.yaml}
  - {name: authorization-mode, value: 'RBAC,Bad'}
etcd:
  local:
    extraArgs:
    - {name: listen-metrics-urls, value: 'http://[::]:1'}
