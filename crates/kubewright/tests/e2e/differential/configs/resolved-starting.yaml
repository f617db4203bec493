# A host that is booting, where systemd-resolved has not yet reported that it is ready.
# before: systemd-run --quiet --collect --no-block --unit=systemd-resolved -p Type=oneshot sleep infinity
# before: until [ "$(systemctl show --value -p ActiveState systemd-resolved)" = activating ]; do sleep 0.05; done
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
