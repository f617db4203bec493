#!/usr/bin/env bash
# What `fleet apply` is compared with: `create` or `upgrade VERSION` with real kubeadm, over one SSH connection a host.
set -euo pipefail
workers=(worker-1 worker-2 worker-3)
ignore=--ignore-preflight-errors=SystemVerification

on() {
  ssh -o ControlMaster=auto -o ControlPath=~/.ssh/%h -o ControlPersist=5 "$1" sudo "${@:2}"
}

# A new kubelet restarts the API server, which answers Forbidden until it has read its RBAC rules.
admin() {
  for _ in {1..60}; do
    on cp-1 kubectl --kubeconfig /etc/kubernetes/admin.conf "$@" && return
    sleep 1
  done
  return 1
}

# Runs a function for each of the other arguments at once.
in_parallel() {
  local host jobs=()
  for host in "${@:2}"; do
    "$1" "$host" &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job"; done
}

join_one() {
  if [[ $1 == control-planes ]]; then
    # kubeadm's control planes cannot join at once.
    for host in cp-2 cp-3; do on $host "$join" $ignore --control-plane --certificate-key "$key"; done
  else
    on "$1" "$join" $ignore
  fi
}

upgrade_kubelet() {
  admin drain "$1" --ignore-daemonsets
  on "$1" ln -sf "$programs/kubelet" /usr/bin/
  on "$1" systemctl restart kubelet
  admin wait "node/$1" "--for=jsonpath={.status.nodeInfo.kubeletVersion}=v$version" --timeout=5m
  admin wait "node/$1" --for=condition=Ready --timeout=5m
  admin uncordon "$1"
}

upgrade_worker() {
  on "$1" "$programs/kubeadm" upgrade node $ignore
  upgrade_kubelet "$1"
}

if [[ $1 == create ]]; then
  key=$(on cp-1 kubeadm init --config /shared/cluster.yaml --upload-certs $ignore | grep -E '^[0-9a-f]{64}$')
  join=$(on cp-1 kubeadm token create --print-join-command)
  in_parallel join_one control-planes "${workers[@]}"
  admin wait nodes --all --for=condition=Ready --timeout=5m
else
  version=$2 programs=/opt/kubernetes/$2 ignore+=,CoreDNSUnsupportedPlugins,CoreDNSMigration
  on cp-1 "$programs/kubeadm" upgrade apply "v$version" --yes $ignore
  for host in cp-2 cp-3; do on $host "$programs/kubeadm" upgrade node $ignore; done
  for host in cp-1 cp-2 cp-3; do upgrade_kubelet $host; done
  in_parallel upgrade_worker "${workers[@]}"
  admin --namespace kube-system rollout status daemonset/kube-proxy --timeout=5m
fi
