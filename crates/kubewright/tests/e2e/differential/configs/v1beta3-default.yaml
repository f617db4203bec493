# The older format, with its way to ask for ECDSA.
apiVersion: kubeadm.k8s.io/v1beta3
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
featureGates: {PublicKeysECDSA: true}
