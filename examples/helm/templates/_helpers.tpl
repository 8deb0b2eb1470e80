{{- define "tokenwait.labels" -}}
{ app.kubernetes.io/name: tokenwait, app.kubernetes.io/instance: {{ quote .Release.Name }} }
{{- end }}

{{- define "tokenwait.fleetKeySecret" -}}
{{ .Values.fleetKeySecret | default (printf "%s-fleet-key" .Release.Name) }}
{{- end }}

{{- /* It is in the exporter's namespace, which releases of several namespaces share. */}}
{{- define "tokenwait.gpuService" -}}
{{ printf "%s-%s-gpu" .Release.Name .Release.Namespace | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "tokenwait.adminToken" -}}
{ name: TOKENWAIT_ADMIN_TOKEN, valueFrom: { secretKeyRef: { name: {{ quote .Values.adminTokenSecret }}, key: admin-token } } }
{{- end }}
