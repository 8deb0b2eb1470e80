{{- $preStopSeconds := 10 }}
{{- /* After the drain: the proxy's last export, and then vLLM's own exit. */}}
{{- $exitSeconds := 50 }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  labels: {{ include "tokenwait.labels" . }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{ include "tokenwait.labels" . }}
  template:
    metadata:
      labels: {{ include "tokenwait.labels" . }}
    spec:
      # A Service named vllm would set VLLM_PORT to tcp://…, which vLLM reads as a setting.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add $preStopSeconds .Values.proxy.drainSeconds $exitSeconds }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      # vLLM must outlive the proxy's drain. Kubernetes stops a native sidecar only after the pod's other containers have
      # exited, so vLLM is declared as one. https://kubernetes.io/docs/concepts/workloads/pods/sidecar-containers/
      initContainers:
        - name: vllm
          restartPolicy: Always
          image: {{ quote .Values.vllm.image }}
          args:
            {{- range .Values.vllm.args }}
            - {{ quote . }}
            {{- end }}
            - --enable-per-request-metrics
            - --enable-prompt-tokens-details
            - --disable-access-log-for-endpoints=/health,/metrics,/metrics/
            - --otlp-traces-endpoint=http://127.0.0.1:8081/v1/traces
          env:
            - { name: OTEL_EXPORTER_OTLP_TRACES_PROTOCOL, value: http/protobuf }
            - { name: OTEL_SERVICE_NAME, value: vllm }
            - { name: OTEL_BSP_SCHEDULE_DELAY, value: "500" }
            {{- if .Values.adminTokenSecret }}
            - {{ include "tokenwait.adminToken" . }}
            - { name: OTEL_EXPORTER_OTLP_TRACES_HEADERS, value: "authorization=Bearer%20$(TOKENWAIT_ADMIN_TOKEN)" }
            {{- end }}
            {{- range .Values.vllm.env }}
            - {{ toJson . }}
            {{- end }}
          startupProbe:
            httpGet: { path: /health, port: 8000 }
            periodSeconds: 10
            failureThreshold: 180
          readinessProbe:
            httpGet: { path: /health, port: 8000 }
            timeoutSeconds: 5
          resources: {{ toJson .Values.vllm.resources }}
          volumeMounts:
            - { name: shm, mountPath: /dev/shm }
      containers:
        - name: tokenwait
          image: {{ required "Set proxy.image to your build of tokenwait's Dockerfile." .Values.proxy.image | quote }}
          args: [proxy]
          # No flags, so that `tokenwait check` in this container has the same settings.
          env:
            - { name: POD, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: TOKENWAIT_UPSTREAM, value: "http://127.0.0.1:8000" }
            - { name: TOKENWAIT_REPLICA, value: $(POD) }
            - { name: TOKENWAIT_PORT, value: "8080" }
            - { name: TOKENWAIT_ADMIN_PORT, value: "8081" }
            - { name: TOKENWAIT_DRAIN_TIMEOUT, value: {{ int .Values.proxy.drainSeconds }}s }
            - name: TOKENWAIT_FLEET_KEY
              valueFrom: { secretKeyRef: { name: {{ include "tokenwait.fleetKeySecret" . | quote }}, key: fleet-key } }
            {{- if .Values.adminTokenSecret }}
            - {{ include "tokenwait.adminToken" . }}
            {{- end }}
            {{- with .Values.proxy.otlpEndpoint }}
            - { name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote . }} }
            {{- end }}
            {{- with .Values.gpuExporter.namespace }}
            - { name: TOKENWAIT_GPU_METRICS, value: "http://{{ include "tokenwait.gpuService" $ }}.{{ . }}.svc:9400/metrics" }
            - { name: TOKENWAIT_GPUS, value: "namespace={{ $.Release.Namespace }},pod=$(POD)" }
            {{- end }}
            {{- range .Values.proxy.env }}
            - {{ toJson . }}
            {{- end }}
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
            # The proxy stops listening soon after SIGTERM. This gives the Service time to stop sending first.
            preStop:
              sleep: { seconds: {{ $preStopSeconds }} }
          resources: {{ toJson .Values.proxy.resources }}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
      volumes:
        - name: shm
          emptyDir: { medium: Memory }
