# Prometheus alerting rules for the metrics of kubewright's agent.
groups:
- name: kubewright
  rules:
  - alert: KubewrightCertificateExpiring
    expr: kubewright_certificate_expiry_timestamp_seconds - time() < 14 * 86400
    for: 1h
    labels: {severity: critical}
    annotations: {summary: "The certificate {{ $labels.name }} expires within 14 days."}
  - alert: KubewrightCAExpiring
    expr: kubewright_ca_ageing == 1
    labels: {severity: warning}
    annotations: {summary: "The CA {{ $labels.name }} is close to expiry."}
  - alert: KubewrightJobFailing
    expr: kubewright_agent_job_failing == 1
    for: 15m
    labels: {severity: warning}
    annotations: {summary: "The agent's job {{ $labels.job_name }} is failing. Its journal says why."}
  - alert: KubewrightServingCSRPending
    expr: kubewright_approver_pending_requests > 0
    for: 30m
    labels: {severity: warning}
    annotations: {summary: "A kubelet asks for an address that is not declared for its Node."}
  - alert: KubewrightSnapshotOld
    expr: time() - kubewright_last_snapshot_timestamp_seconds > 86400
    for: 15m
    labels: {severity: warning}
    annotations: {summary: "The newest snapshot of etcd is more than a day old."}
  - alert: KubewrightSnapshotCopyOld
    expr: time() - kubewright_last_snapshot_copy_timestamp_seconds > 86400
    for: 15m
    labels: {severity: warning}
    annotations: {summary: "The newest snapshot that has a copy is more than a day old."}
  - alert: KubewrightEtcdNearlyFull
    expr: kubewright_etcd_database_bytes / kubewright_etcd_quota_bytes > 0.8
    for: 10m
    labels: {severity: critical}
    annotations: {summary: "etcd's database takes over 80% of its quota."}
  - alert: KubewrightVirtualIPHolders
    expr: sum without (instance) (kubewright_virtual_ip_holder) != 1
    for: 2m
    labels: {severity: critical}
    annotations: {summary: "The virtual IP has no holder, or several."}
  - alert: KubewrightCheckpointActive
    expr: kubewright_checkpoint_active == 1
    for: 15m
    labels: {severity: warning}
    annotations: {summary: "A checkpoint runs in place of the self-hosted {{ $labels.component }}."}
