# Both families, IPv6 first for Services and IPv4 first for pods.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
controlPlaneEndpoint: 10.77.0.100:443
networking: {serviceSubnet: 'fd00:80::/112,10.96.0.0/16', podSubnet: '10.1.0.0/16,fd00:1::/56'}
