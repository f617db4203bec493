# Extra arguments that replace defaults, and that probes and annotations follow.
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration:
  taints: []
  kubeletExtraArgs:
  - {name: hostname-override, value: Foo}
  - {name: pod-infra-container-image, value: 'x/y:1'}
  - {name: container-runtime-endpoint, value: 'unix:///x.sock'}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
apiServer:
  extraArgs:
  - {name: authorization-mode, value: 'Webhook,Bogus,Node'}
  - {name: secure-port, value: '9443'}
  - {name: advertise-address, value: 10.77.0.99}
  - {name: bind-address, value: 10.77.0.98}
  - {name: v, value: '2'}
  - {name: v-x, value: '1'}
  - {name: v2, value: '3'}
  - {name: runtime-config, value: ''}
  - {name: enable-admission-plugins, value: A}
controllerManager:
  extraArgs:
  - {name: bind-address, value: 0.0.0.0}
  - {name: secure-port, value: '1234'}
  - {name: flex-volume-plugin-dir, value: /opt/flex}
  - {name: cluster-name, value: z}
scheduler:
  extraArgs:
  - {name: bind-address, value: '::'}
  - {name: secure-port, value: '4321'}
etcd:
  local:
    extraArgs:
    - {name: listen-metrics-urls, value: 'https://0.0.0.0:9999,http://127.0.0.1:2381'}
    - {name: advertise-client-urls, value: 'https://1.1.1.1:2379'}
    - {name: listen-client-urls, value: 'https://1.1.1.2:2379'}
    - {name: name, value: foo}
    - {name: data-dir, value: /x}
