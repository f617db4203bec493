maxPods: 50
syncFrequency: 90s
readOnlyPort: 0
containerRuntimeEndpoint: unix:///p.sock
clusterDNS: [1.1.1.1]
