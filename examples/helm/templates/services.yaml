# For clients, on the port that vLLM would have.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{ include "tokenwait.labels" . }}
spec:
  selector: {{ include "tokenwait.labels" . }}
  ports:
    - { name: http, port: 8000, targetPort: http }
---
# Its name has an address for each pod, so `tokenwait explain` reads every proxy.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-fleet
  labels: {{ include "tokenwait.labels" . }}
spec:
  clusterIP: None
  # In an incident, the pod that is not ready is the one to look at.
  publishNotReadyAddresses: true
  selector: {{ include "tokenwait.labels" . }}
  ports:
    - { name: admin, port: 8081, targetPort: admin }
{{- if .Values.gpuExporter.namespace }}
---
# dcgm-exporter opens no port on its node, and its own Service leads to any node's exporter. This one stays on the node.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tokenwait.gpuService" . }}
  namespace: {{ quote .Values.gpuExporter.namespace }}
  labels: {{ include "tokenwait.labels" . }}
spec:
  internalTrafficPolicy: Local
  selector: { {{ quote .Values.gpuExporter.podLabel.name }}: {{ quote .Values.gpuExporter.podLabel.value }} }
  ports:
    - { name: metrics, port: 9400 }
{{- end }}
