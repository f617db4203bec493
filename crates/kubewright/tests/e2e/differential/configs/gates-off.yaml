# Feature gates turned off.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
controlPlaneEndpoint: lb:1
featureGates: {ControlPlaneKubeletLocalMode: false, NodeLocalCRISocket: false}
