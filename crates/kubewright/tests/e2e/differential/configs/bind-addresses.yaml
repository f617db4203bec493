# Components bound to one address, and an authorization file in place of the modes.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
apiServer:
  extraArgs:
  - {name: authorization-config, value: /etc/a.yaml}
  - {name: anonymous-auth, value: 'false'}
controllerManager:
  extraArgs:
  - {name: bind-address, value: 10.77.0.11}
scheduler:
  extraArgs:
  - {name: bind-address, value: 10.77.0.11}
etcd:
  local:
    extraArgs:
    - {name: listen-metrics-urls, value: 'http://localhost'}
