# Extra volumes and variables, on a host with proxies and more CA directories.
# before: export no_proxy=10.0.0.0/8,n1 HTTP_PROXY=http://127.0.0.1:9 ftp_proxy= All_Proxy=x
# before: mkdir -p /etc/pki/ca-trust /etc/pki/tls/certs
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
encryptionAlgorithm: ECDSA-P256
apiServer:
  extraVolumes:
  - {name: audit, hostPath: /var/log/a, mountPath: /a, pathType: DirectoryOrCreate}
  - {name: ca-certs, hostPath: /x, mountPath: /y, readOnly: true}
  extraEnvs:
  - {name: B, value: '1'}
  - {name: HTTP_PROXY, value: mine}
  - name: A
    valueFrom:
      fieldRef: {fieldPath: spec.nodeName}
  - {name: B, value: '2'}
  - {name: EMPTY, value: ''}
controllerManager:
  extraVolumes:
  - {name: audit, hostPath: /var/log/a, mountPath: /a, pathType: DirectoryOrCreate}
  - {name: ca-certs, hostPath: /x, mountPath: /y, readOnly: true}
scheduler:
  extraVolumes:
  - {name: audit, hostPath: /var/log/a, mountPath: /a, pathType: DirectoryOrCreate}
  - {name: ca-certs, hostPath: /x, mountPath: /y, readOnly: true}
  extraEnvs:
  - {name: B, value: '1'}
  - {name: HTTP_PROXY, value: mine}
  - name: A
    valueFrom:
      fieldRef: {fieldPath: spec.nodeName}
  - {name: B, value: '2'}
  - {name: EMPTY, value: ''}
etcd:
  local:
    extraEnvs:
    - {name: B, value: '1'}
    - {name: HTTP_PROXY, value: mine}
    - name: A
      valueFrom:
        fieldRef: {fieldPath: spec.nodeName}
    - {name: B, value: '2'}
    - {name: EMPTY, value: ''}
