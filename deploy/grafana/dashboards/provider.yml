apiVersion: 1
providers:
  - {name: Tensormill, type: file, options: {path: /etc/grafana/provisioning/dashboards}}
