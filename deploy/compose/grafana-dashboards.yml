apiVersion: 1
providers:
  - name: ttftproxy
    type: file
    options: {path: /etc/dashboards}
