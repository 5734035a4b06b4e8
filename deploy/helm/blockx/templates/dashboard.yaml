{{- if .Values.monitoring.dashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "blockx.name" . }}-dashboard
  labels: {{- include "blockx.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  blockx.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
