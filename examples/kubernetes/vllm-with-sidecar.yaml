# vLLM with a proxy beside each replica. Clients use http://vllm:8000, as they would without it.
# Needs Kubernetes 1.30. Push the image of the repository's Dockerfile, and name it below.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
spec:
  replicas: 2
  selector:
    matchLabels: { app: vllm }
  template:
    metadata:
      labels: { app: vllm }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8081"
    spec:
      # A Service named vllm or tokenwait would set VLLM_PORT or TOKENWAIT_PORT to tcp://…, and both are settings.
      enableServiceLinks: false
      # The proxy's preStop and drain timeout, and 50 s to export the last spans and stop vLLM.
      terminationGracePeriodSeconds: 360
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.35.0
          args:
            - Qwen/Qwen3-0.6B
            - --enable-per-request-metrics
            - --enable-prompt-tokens-details
            - --otlp-traces-endpoint=http://127.0.0.1:8081/v1/traces
          env:
            - { name: OTEL_EXPORTER_OTLP_TRACES_PROTOCOL, value: http/protobuf }
            - { name: OTEL_SERVICE_NAME, value: vllm }
            - { name: OTEL_BSP_SCHEDULE_DELAY, value: "500" }
          startupProbe:
            httpGet: { path: /health, port: 8000 }
            periodSeconds: 10
            failureThreshold: 180
          readinessProbe:
            httpGet: { path: /health, port: 8000 }
            timeoutSeconds: 5
          lifecycle:
            # Containers are stopped together. vLLM must outlive the drain, which ends when the admin port closes.
            preStop:
              exec:
                command:
                  [sh, -c, "while curl -s --noproxy '*' -o /dev/null http://127.0.0.1:8081/healthz; do sleep 1; done"]
          resources:
            limits: { nvidia.com/gpu: 1 }
          volumeMounts:
            - { name: shm, mountPath: /dev/shm }

        - name: tokenwait
          image: registry.example.com/tokenwait:0.1.0
          args: [proxy]
          env:
            - { name: POD, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
            - { name: NODE_IP, valueFrom: { fieldRef: { fieldPath: status.hostIP } } }
            - { name: TOKENWAIT_UPSTREAM, value: "http://127.0.0.1:8000" }
            - { name: TOKENWAIT_REPLICA, value: $(POD) }
            - { name: TOKENWAIT_PORT, value: "8080" }
            - { name: TOKENWAIT_ADMIN_PORT, value: "8081" }
            - { name: TOKENWAIT_DRAIN_TIMEOUT, value: 300s }
            - { name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://otel-collector:4318" }
            # These two need dcgm-exporter on the node's port 9400, with pod labels (-k). Without it, remove them.
            - { name: TOKENWAIT_GPU_METRICS, value: "http://$(NODE_IP):9400/metrics" }
            - { name: TOKENWAIT_GPUS, value: "namespace=$(NAMESPACE),pod=$(POD)" }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: admin, containerPort: 8081 }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # The proxy stops listening at SIGTERM. This gives the Service time to stop sending first.
            preStop:
              sleep: { seconds: 10 }
          # No CPU limit: throttling would delay tokens. The memory limit leaves room for --max-held-bodies.
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            limits: { memory: 2Gi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
      volumes:
        - name: shm
          emptyDir: { medium: Memory }
---
apiVersion: v1
kind: Service
metadata:
  name: vllm
spec:
  selector: { app: vllm }
  ports:
    - { name: http, port: 8000, targetPort: http }
