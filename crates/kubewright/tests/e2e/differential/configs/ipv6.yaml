# IPv6 alone.
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: '2001:db8::10'}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
controlPlaneEndpoint: '[2001:db8::100]:8443'
networking: {serviceSubnet: 'fd00:80::/112', podSubnet: 'fd00:1::/56'}
