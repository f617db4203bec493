# Capitals in the endpoint.
# refused by kubeadm: 1.33.4 1.34.3
# differs: lenient-config
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
controlPlaneEndpoint: LB.Example.com:6443
