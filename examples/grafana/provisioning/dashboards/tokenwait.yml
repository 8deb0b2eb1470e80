apiVersion: 1
providers:
  - name: tokenwait
    type: file
    options:
      path: /var/lib/grafana/dashboards
