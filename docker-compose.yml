# The whole stack. docs/deployment.md has the details.
#   docker compose up                                         a simulated engine and its traffic (.env picks `sim`)
#   docker compose --profile gpu up                           real vLLM and dcgm-exporter in their place
#   TEMPO=1 docker compose --profile sim --profile tempo up   with Tempo as well; likewise with gpu
# Nothing here has a secret password, so ports are published on loopback only.
x-proxy: &proxy
  build: .
  command: [proxy]
  read_only: true
  ports:
    - 127.0.0.1:8080:8080
    - 127.0.0.1:8081:8081
  healthcheck:
    test: [CMD, node, -e, "fetch('http://127.0.0.1:8081/readyz').then((r) => process.exit(r.ok ? 0 : 1))"]
    interval: 10s
  # The drain timeout, and time to export the last spans.
  stop_grace_period: 80s

x-proxy-environment: &proxy-environment
  TOKENWAIT_PORT: "8080"
  TOKENWAIT_ADMIN_PORT: "8081"
  # The name by which Prometheus and vLLM reach the admin port.
  TOKENWAIT_ADMIN_ALLOW_HOST: proxy
  TOKENWAIT_DRAIN_TIMEOUT: 60s
  TOKENWAIT_TENANT_HEADER: x-tenant
  TOKENWAIT_TRACE_URL: http://localhost:16686
  OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318

services:
  sim:
    profiles: [sim]
    build: .
    command: [sim]
    read_only: true
    environment:
      TOKENWAIT_PORT: "8000"
      TOKENWAIT_PROXY: http://proxy:8080

  proxy:
    <<: *proxy
    profiles: [sim]
    environment:
      <<: *proxy-environment
      TOKENWAIT_UPSTREAM: http://sim:8000
      TOKENWAIT_GPU_METRICS: http://sim:8000/gpu/metrics
      TOKENWAIT_REPLICA: simulated
    depends_on: [sim, collector]

  vllm:
    profiles: [gpu]
    image: vllm/vllm-openai:v0.35.0
    command:
      - ${MODEL:-Qwen/Qwen3-0.6B}
      - --enable-per-request-metrics
      - --enable-prompt-tokens-details
      - --disable-access-log-for-endpoints=/metrics,/metrics/
      - --otlp-traces-endpoint=http://proxy:8081/v1/traces
    environment:
      HF_TOKEN:
      OTEL_EXPORTER_OTLP_TRACES_PROTOCOL: http/protobuf
      OTEL_SERVICE_NAME: vllm
      OTEL_BSP_SCHEDULE_DELAY: "500"
    volumes:
      - models:/root/.cache/huggingface
    shm_size: 8gb
    deploy: &one-gpu
      resources:
        reservations:
          devices:
            - { driver: nvidia, device_ids: ["${GPU:-0}"], capabilities: [gpu] }

  dcgm-exporter:
    profiles: [gpu]
    image: nvidia/dcgm-exporter:4.6.1-4.8.4-distroless
    environment:
      DCGM_EXPORTER_INTERVAL: "1000"
      DCGM_EXPORTER_COLLECTORS: /etc/dcgm-exporter/tokenwait.csv
    volumes:
      - ./examples/dcgm/counters.csv:/etc/dcgm-exporter/tokenwait.csv:ro
    cap_add: [SYS_ADMIN] # for the PROF_ series
    deploy: *one-gpu

  # It takes the name and the ports of `proxy`, so the two profiles cannot run together.
  gpu-proxy:
    <<: *proxy
    profiles: [gpu]
    environment:
      <<: *proxy-environment
      TOKENWAIT_UPSTREAM: http://vllm:8000
      TOKENWAIT_GPU_METRICS: http://dcgm-exporter:9400/metrics
      TOKENWAIT_REPLICA: vllm
    networks:
      default:
        aliases: [proxy]
    depends_on: [vllm, dcgm-exporter, collector]

  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    # A profile cannot change another service, hence the variable.
    command: --config /etc/otel-collector-config.yaml ${TEMPO:+--config /etc/also-to-tempo.yaml}
    volumes:
      - ./otel-collector-config.yaml:/etc/otel-collector-config.yaml:ro
      - ./examples/tempo/collector.yaml:/etc/also-to-tempo.yaml:ro
    environment:
      # A published port does not reach the container's own loopback.
      COLLECTOR_HTTP_ADDRESS: 0.0.0.0:4318
      COLLECTOR_GRPC_ADDRESS: 0.0.0.0:4317
      COLLECTOR_HEALTH_ADDRESS: 0.0.0.0:13133
      JAEGER_OTLP_URL: http://jaeger:4318
      TEMPO_OTLP_URL: http://tempo:4318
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

  tempo:
    profiles: [tempo]
    image: grafana/tempo:3.1.1
    command: [-config.file=/etc/tempo.yaml]
    volumes:
      - ./examples/tempo/tempo.yaml:/etc/tempo.yaml:ro
    ports:
      - 127.0.0.1:3200:3200

  prometheus:
    image: prom/prometheus:v3.16.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=0.0.0.0:9090
      - --enable-feature=exemplar-storage
    volumes:
      - ./examples/prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./examples/prometheus/rules.yml:/etc/prometheus/rules.yml:ro
    ports:
      - 127.0.0.1:9090:9090

  grafana:
    image: grafana/grafana:13.3.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/tokenwait.json
    volumes:
      - ./examples/grafana/dashboards:/var/lib/grafana/dashboards:ro
      - ./examples/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./examples/grafana/provisioning/datasources/tokenwait.yml:/etc/grafana/provisioning/datasources/tokenwait.yml:ro
      # Grafana passes over a file that does not end in .yml.
      - ./examples/tempo/grafana.yml:/etc/grafana/provisioning/datasources/tempo${TEMPO:+.yml}:ro
    ports:
      - 127.0.0.1:3000:3000
    depends_on: [prometheus, jaeger]

volumes:
  models:
