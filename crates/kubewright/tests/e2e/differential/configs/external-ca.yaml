# A CA with no key, and everything that it has to sign made beforehand.
# before: for phase in certs kubeconfig; do /usr/bin/kubeadm init phase $phase all --config $CONFIG; done
# before: rm /etc/kubernetes/pki/{,front-proxy-,etcd/}ca.key
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
