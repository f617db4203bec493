# In the manner of kind: one file for init and join, with metadata in every document.
apiVersion: kubeadm.k8s.io/v1beta3
kind: ClusterConfiguration
kubernetesVersion: v$VERSION
metadata: {name: config}
clusterName: kind
controlPlaneEndpoint: kind-control-plane:6443
featureGates: {PublicKeysECDSA: true}
apiServer:
  certSANs: [localhost, 127.0.0.1]
  extraArgs: {runtime-config: ""}
controllerManager:
  extraArgs: {enable-hostpath-provisioner: "true"}
scheduler:
  extraArgs:
networking: {podSubnet: 10.244.0.0/16, serviceSubnet: 10.96.0.0/16}
---
apiVersion: kubeadm.k8s.io/v1beta3
kind: InitConfiguration
metadata: {name: config}
bootstrapTokens: [{token: abcdef.0123456789abcdef}]
localAPIEndpoint: {advertiseAddress: 10.77.0.11, bindPort: 6443}
nodeRegistration:
  criSocket: /run/containerd/containerd.sock
  kubeletExtraArgs: {node-ip: 10.77.0.11, node-labels: "", provider-id: "kind://docker/kind/kind-control-plane"}
---
apiVersion: kubeadm.k8s.io/v1beta3
kind: JoinConfiguration
metadata: {name: config}
discovery:
  bootstrapToken:
    apiServerEndpoint: kind-control-plane:6443
    token: abcdef.0123456789abcdef
    unsafeSkipCAVerification: true
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
metadata: {name: config}
cgroupRoot: /kubelet
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 0%, imagefs.available: 0%}
