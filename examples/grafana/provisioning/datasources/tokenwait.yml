apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      timeInterval: 5s # the scrape interval
      exemplarTraceIdDestinations:
        - name: trace_id
          datasourceUid: jaeger
        - name: trace_id
          # The browser opens this one. `$$` keeps Grafana from reading it as an environment variable.
          url: http://localhost:16686/trace/$${__value.raw}
          urlDisplayLabel: Open in Jaeger

  - name: Jaeger
    uid: jaeger
    type: jaeger
    access: proxy
    url: http://jaeger:16686
