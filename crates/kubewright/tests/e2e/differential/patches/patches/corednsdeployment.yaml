spec:
  replicas: 1
  template:
    spec:
      tolerations: [{operator: Exists}]
      containers: [{name: coredns, ports: [{containerPort: 99}]}]
