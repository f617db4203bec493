# A kubelet flag that systemd would split.
# differs: quoted-flags
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration:
  kubeletExtraArgs:
  - {name: volume-plugin-dir, value: /srv/volume plugins}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
