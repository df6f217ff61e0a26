apiVersion: 1
providers:
  - {name: payonce, type: file, options: {path: /etc/grafana/dashboards}}
