# A curve that came with 1.34.
# differs in 1.33.4: lenient-config
# refused by kubeadm: 1.33.4
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P384
