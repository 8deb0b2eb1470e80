# A Collector and Jaeger for a proxy on this host:
#   docker compose up -d
#   tokenwait proxy --upstream localhost:8000 --otlp-endpoint http://localhost:4318
# Traces appear at http://localhost:16686. Nothing here has a password, so ports are published on loopback only.
services:
  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: ["--config", "/etc/otel-collector-config.yaml"]
    volumes:
      - ./otel-collector-config.yaml:/etc/otel-collector-config.yaml:ro
    environment:
      # A published port does not reach the container's own loopback.
      COLLECTOR_HTTP_ADDRESS: 0.0.0.0:4318
      COLLECTOR_GRPC_ADDRESS: 0.0.0.0:4317
      COLLECTOR_HEALTH_ADDRESS: 0.0.0.0:13133
      JAEGER_OTLP_URL: http://jaeger:4318
    ports:
      - 127.0.0.1:4318:4318
      - 127.0.0.1:4317:4317
      - 127.0.0.1:13133:13133
    depends_on: [jaeger]

  # Keeps traces in memory, so a restart empties it.
  jaeger:
    image: jaegertracing/jaeger:2.12.0
    ports:
      - 127.0.0.1:16686:16686
