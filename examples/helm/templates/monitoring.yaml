{{- if .Values.prometheus.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson .Values.prometheus.labels }}
spec:
  selector:
    matchLabels: {{ include "tokenwait.labels" . }}
  podMetricsEndpoints:
    - port: admin
      # The shortest window of the rules is a minute.
      interval: 15s
      {{- with .Values.adminTokenSecret }}
      authorization:
        credentials: { name: {{ quote . }}, key: admin-token }
      {{- end }}
      relabelings:
        # While vLLM loads its model the pod is Pending, and the proxy has not started. That is no outage.
        - { action: keep, sourceLabels: [__meta_kubernetes_pod_phase], regex: Running }
        # The alert TokenwaitDown selects by this.
        - { action: replace, targetLabel: job, replacement: tokenwait }
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson .Values.prometheus.labels }}
spec:
  {{- .Files.Get "files/rules.yml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  labels: {{ toJson .Values.dashboard.labels }}
data:
  tokenwait.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
