metadata: {labels: {a: b}}
spec: {hostNetwork: false, dnsPolicy: Default}
