{{- if not .Values.fleetKeySecret }}
{{- $name := include "tokenwait.fleetKeySecret" . }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{ include "tokenwait.labels" . }}
data:
  {{- /* Fingerprints can be compared only under one key, so an upgrade keeps the key that is there. */}}
  fleet-key: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "fleet-key" (randAlphaNum 43 | b64enc) | quote }}
{{- end }}
