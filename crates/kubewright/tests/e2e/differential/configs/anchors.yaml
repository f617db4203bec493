# Anchors, a merge key, a JSON document, and documents that init does not use.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
apiServer: &shared
  extraArgs:
  - &quiet {name: profiling, value: "false"}
  extraEnvs: [{name: GOGC, value: "50"}]
controllerManager:
  <<: *shared
  extraArgs: [*quiet, {name: terminated-pod-gc-threshold, value: "10"}]
scheduler: *shared
---
{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "maxPods": 200}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ResetConfiguration
force: true
