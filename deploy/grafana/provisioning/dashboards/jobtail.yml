apiVersion: 1
providers:
  - name: jobtail
    folder: jobtail
    type: file
    options:
      path: /var/lib/grafana/dashboards/jobtail
