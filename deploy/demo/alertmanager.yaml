route:
  receiver: team
  group_by: [alertname, agent_type]
  group_wait: 1s

receivers:
  # Alerts show in Alertmanager's UI. To be told, add slack_configs, webhook_configs or the like.
  - name: team
