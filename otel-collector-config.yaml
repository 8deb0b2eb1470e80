# Takes spans from tokenwait and passes them to Jaeger: otelcol --config otel-collector-config.yaml
# Each address has an environment variable, and stays on loopback unless that is set.
receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:COLLECTOR_HTTP_ADDRESS:-127.0.0.1:4318}
      # tokenwait sends HTTP by default. This is for the applications whose spans are in the same traces.
      grpc:
        endpoint: ${env:COLLECTOR_GRPC_ADDRESS:-127.0.0.1:4317}

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 512
  batch:
    timeout: 200ms

exporters:
  otlp_http:
    # Jaeger's OTLP/HTTP receiver. On one host it cannot keep its usual 4318, which the Collector has.
    endpoint: ${env:JAEGER_OTLP_URL:-http://127.0.0.1:14318}

extensions:
  health_check:
    endpoint: ${env:COLLECTOR_HEALTH_ADDRESS:-127.0.0.1:13133}

service:
  extensions: [health_check]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlp_http]
