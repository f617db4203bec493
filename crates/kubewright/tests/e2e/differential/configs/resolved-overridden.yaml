# A host that runs systemd-resolved, and a resolvConf of its own.
# before: systemd-run --quiet --collect --unit=systemd-resolved -p RuntimeDirectory=systemd/resolve sleep infinity
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
resolvConf: /etc/mine
