# Nested kubelet values, and the metadata that kind writes.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
reservedMemory:
- numaNode: 0
  limits: {memory: 1024Mi}
registerWithTaints:
- {key: a, value: '', effect: NoSchedule}
featureGates: {A: false}
evictionHard: {nodefs.available: 0%}
memoryThrottlingFactor: 0.8
imageMaximumGCAge: 168h
kubeReserved: {cpu: ''}
metadata: {name: config}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
metadata: {name: config}
