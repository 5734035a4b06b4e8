{{- if .Values.autoscaling.enabled }}
{{- $name := include "blockx.name" . }}
{{- $selector := .Values.autoscaling.selector | default (printf "namespace=%q,job=\"%s-scheduler\"" .Release.Namespace $name) }}
{{- range $profile, $worker := .Values.workers }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $name }}-{{ $profile }}-worker
  labels: {{- include "blockx.labels" $ | nindent 4 }}
spec:
  scaleTargetRef:
    name: {{ $name }}-{{ $profile }}-worker
  minReplicaCount: {{ $worker.minReplicas }}
  maxReplicaCount: {{ $worker.maxReplicas }}
  pollingInterval: {{ $.Values.autoscaling.pollingSeconds }}
  cooldownPeriod: {{ $.Values.autoscaling.cooldownSeconds }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "set autoscaling.prometheusUrl" $.Values.autoscaling.prometheusUrl | quote }}
        query: {{ printf "max(blockx_backlog{lane=%q,%s})" $profile $selector | quote }}
        threshold: {{ $worker.backlogPerWorker | quote }}
        activationThreshold: "0"
        # A scheduler that cannot be scraped is an error, not an empty backlog.
        ignoreNullValues: "false"
{{- end }}
{{- end }}
