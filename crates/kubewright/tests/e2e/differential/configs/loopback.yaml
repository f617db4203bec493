# A loopback address, on a host whose lo has another one too.
# before: ip address replace 10.9.9.9/32 dev lo
# refused by kubewright: 1.33.4 1.34.3
# differs: loopback
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 127.0.0.1}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
