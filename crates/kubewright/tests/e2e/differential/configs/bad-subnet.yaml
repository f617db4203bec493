# Too few addresses for Services.
# refused by kubeadm: 1.33.4 1.34.3
# refused by kubewright: 1.33.4 1.34.3
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
networking: {serviceSubnet: 10.96.0.0/30}
