# A host that runs systemd-resolved.
# before: systemd-run --quiet --collect --unit=systemd-resolved sleep infinity
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
