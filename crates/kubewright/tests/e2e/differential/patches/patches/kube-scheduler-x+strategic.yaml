spec:
  containers:
  - name: kube-scheduler
    livenessProbe: {$patch: delete}
    startupProbe: null
    readinessProbe: {initialDelaySeconds: 0}
