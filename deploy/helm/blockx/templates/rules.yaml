{{- if .Values.monitoring.rules }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "blockx.name" . }}
  labels: {{ merge (include "blockx.labels" . | fromYaml) .Values.monitoring.labels | toJson }}
spec: {{- .Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}
