# A second --config, after otel-collector-config.yaml. It sends every span to Tempo as well.
exporters:
  otlp_http/tempo:
    endpoint: ${env:TEMPO_OTLP_URL}
service:
  pipelines:
    traces:
      exporters: [otlp_http, otlp_http/tempo]
