apiVersion: 1
providers:
  - name: BlockX
    type: file
    options:
      path: /etc/grafana/dashboards
