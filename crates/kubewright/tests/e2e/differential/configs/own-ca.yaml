# A CA that is already there, whose subject has several parts.
# before: mkdir -p /etc/kubernetes/pki; cd /etc/kubernetes/pki
# before: openssl ecparam -genkey -noout -name prime256v1 -out ca.key
# before: openssl req -x509 -key ca.key -out ca.crt -days 900 -subj /DC=com/DC=example/OU=a/OU=b/CN=corporate
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
