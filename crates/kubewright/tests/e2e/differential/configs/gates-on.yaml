# A feature gate that is off by default in 1.33.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
featureGates: {NodeLocalCRISocket: true}
