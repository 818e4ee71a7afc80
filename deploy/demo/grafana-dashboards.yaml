apiVersion: 1

providers:
  - name: tailspan
    type: file
    options:
      path: /etc/grafana/dashboards
