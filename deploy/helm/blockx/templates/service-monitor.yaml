{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "blockx.name" . }}-scheduler
  labels: {{ merge (include "blockx.labels" . | fromYaml) .Values.monitoring.labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "blockx.labels" . | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics, interval: 10s}
{{- end }}
