replicas: 2

vllm:
  image: vllm/vllm-openai:v0.35.0
  # Of `vllm serve`. The chart adds the flags that give the proxy exact timings.
  args: [Qwen/Qwen3-0.6B]
  env: []
  resources:
    limits: { nvidia.com/gpu: 1 }

proxy:
  # Required: your build of the repository's Dockerfile.
  image: ""
  # The longest reply that a rollout waits for. The pod's grace period follows from it.
  drainSeconds: 300
  # Without one, slow requests are printed to the log.
  otlpEndpoint: ""
  # More settings, as in { name: TOKENWAIT_TENANT_HEADER, value: x-tenant }.
  env: []
  # No CPU limit: throttling would delay tokens. The memory limit leaves room for --max-held-bodies.
  resources:
    requests: { cpu: 500m, memory: 256Mi }
    limits: { memory: 2Gi }

# A Secret of yours with the key `fleet-key`. Without one the chart makes a random key, and keeps it across upgrades.
# Give one where the chart is rendered with no cluster at hand, as by Argo CD: each rendering would make a new key.
fleetKeySecret: ""
# A Secret of yours with the key `admin-token`. Without one, any pod can read the admin port.
adminTokenSecret: ""

# The pods of dcgm-exporter, here as the GPU Operator makes them. With an empty namespace there are no GPU readings.
gpuExporter:
  namespace: gpu-operator
  # dcgm-exporter's own chart has app.kubernetes.io/name and dcgm-exporter.
  podLabel: { name: app, value: nvidia-dcgm-exporter }

# A PodMonitor and a PrometheusRule, which need the Prometheus Operator.
prometheus:
  enabled: true
  # Those by which your Prometheus selects them, as in { release: kube-prometheus-stack }.
  labels: {}

# A ConfigMap with the dashboard, for the sidecar of Grafana's chart.
dashboard:
  enabled: true
  labels: { grafana_dashboard: "1" }

nodeSelector: {}
tolerations: []
