spec:
  containers:
  - name: etcd
    resources: {requests: {cpu: 0.5, memory: 1024Mi}, limits: {cpu: 2, memory: 1.5Gi}}
    env: [{name: A, value: ""}]
    stdin: false
    volumeMounts: [{name: x, mountPath: /x, readOnly: false}]
  - name: side
    image: busybox
  volumes: [{name: x, emptyDir: {}}]
  bogus: 1
---
metadata: {labels: {tier: null}}
