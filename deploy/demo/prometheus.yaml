global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [rules.yaml]

scrape_configs:
  - job_name: tailspan
    static_configs:
      - targets: [tailspan:9464]

alerting:
  alertmanagers:
    - static_configs:
        - targets: [alertmanager:9093]
