# Jaeger for the tests. Without a file it would take fixed ports, and trace its own queries.
receivers:
  otlp:
    protocols:
      http: { endpoint: "127.0.0.1:${env:JAEGER_OTLP_PORT}" }
exporters:
  jaeger_storage_exporter: { trace_storage: memory }
extensions:
  jaeger_storage:
    backends:
      memory: { memory: { max_traces: 100000 } }
  jaeger_query:
    storage: { traces: memory }
    enable_tracing: false
    http: { endpoint: "127.0.0.1:${env:JAEGER_QUERY_PORT}" }
    grpc: { endpoint: "127.0.0.1:0" }
service:
  extensions: [jaeger_storage, jaeger_query]
  telemetry: { metrics: { level: none } }
  pipelines:
    traces: { receivers: [otlp], exporters: [jaeger_storage_exporter] }
