# Short validity periods, and no CoreDNS.
# differs: disabled-add-on
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
dns: {disabled: true}
certificateValidityPeriod: 100h
caCertificateValidityPeriod: 1000h
