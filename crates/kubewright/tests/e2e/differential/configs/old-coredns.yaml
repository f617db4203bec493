# A CoreDNS from before the cache had its disable option.
# differs: corefile
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
dns:
  imageTag: v1.8.4
