# The one feature gate that only kubeadm has.
# refused by kubewright: 1.33.4 1.34.3
# differs: rootless
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
featureGates: {RootlessControlPlane: true}
