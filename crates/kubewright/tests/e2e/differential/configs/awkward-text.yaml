# Text that YAML has to quote, and quantities in variables.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
scheduler:
  extraEnvs:
  - name: M
    valueFrom:
      resourceFieldRef: {resource: limits.memory}
  - name: NN
    valueFrom:
      resourceFieldRef: {resource: limits.memory, divisor: 1024Ki}
  extraArgs:
  - {name: a, value: 'x: #y'}
  - {name: b, value: it's "q" é}
  - {name: c, value: 'l1

      l2'}
