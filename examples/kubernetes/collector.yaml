# Collectors for the sidecars. They keep no state, so any of them can take any span. Their configuration comes from:
#   kubectl create configmap otel-collector --from-file=otel-collector-config.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: otel-collector
spec:
  replicas: 2
  selector:
    matchLabels: { app: otel-collector }
  template:
    metadata:
      labels: { app: otel-collector }
    spec:
      containers:
        - name: collector
          image: otel/opentelemetry-collector-contrib:0.165.0
          args: [--config, /etc/collector/otel-collector-config.yaml]
          env:
            - { name: COLLECTOR_HTTP_ADDRESS, value: "0.0.0.0:4318" }
            - { name: COLLECTOR_GRPC_ADDRESS, value: "0.0.0.0:4317" }
            - { name: COLLECTOR_HEALTH_ADDRESS, value: "0.0.0.0:13133" }
            # Your store's OTLP/HTTP receiver: Jaeger's, or Tempo's.
            - { name: JAEGER_OTLP_URL, value: "http://jaeger:4318" }
          readinessProbe:
            httpGet: { path: /, port: 13133 }
          lifecycle:
            preStop:
              sleep: { seconds: 10 }
          resources:
            requests: { cpu: 200m, memory: 256Mi }
            limits: { memory: 768Mi }
          volumeMounts:
            - { name: config, mountPath: /etc/collector, readOnly: true }
      volumes:
        - name: config
          configMap: { name: otel-collector }
---
apiVersion: v1
kind: Service
metadata:
  name: otel-collector
spec:
  selector: { app: otel-collector }
  ports:
    - { name: otlp-http, port: 4318 }
    - { name: otlp-grpc, port: 4317 }
