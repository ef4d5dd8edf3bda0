# Skip this file if Grafana already has your Prometheus: the dashboards let you pick the datasource.
apiVersion: 1
datasources:
  - name: Prometheus for jobtail
    uid: jobtail-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      timeInterval: 15s
