# Finds the sidecars and the DaemonSet of deploy/kubernetes. Add both parts to your Prometheus configuration.
scrape_configs:
  - job_name: tailspan
    kubernetes_sd_configs:
      - role: pod
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_container_port_name]
        regex: tailspan
        action: keep
      # Kubernetes goes on listing a pod that has ended, which would look like a dead tailspan.
      - source_labels: [__meta_kubernetes_pod_phase]
        regex: Pending|Succeeded|Failed
        action: drop
      # A Job's sidecar posts its own alerts, so the rules would report each failure again.
      - source_labels: [__meta_kubernetes_pod_controller_kind]
        regex: Job
        action: drop
      - source_labels: [__meta_kubernetes_namespace]
        target_label: namespace
      - source_labels: [__meta_kubernetes_pod_name]
        target_label: pod
      - source_labels: [__meta_kubernetes_pod_label_team]
        target_label: team
      - source_labels: [__meta_kubernetes_pod_controller_kind, __meta_kubernetes_pod_node_name]
        regex: DaemonSet;(.+)
        target_label: tailspan_node

alerting:
  alert_relabel_configs:
    # The DaemonSet posts these itself, with the agent's pod and a link. The rules could name only the node.
    - source_labels: [tailspan_node, alertname]
      regex: .+;Tailspan(SubagentFailed|RunFailed|RunStalled|AgentLooping)
      action: drop
