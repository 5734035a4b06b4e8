{{- range $profile, $worker := .Values.workers }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "blockx.name" $ }}-{{ $profile }}-worker
  labels: {{- include "blockx.labels" $ | nindent 4 }}
spec:
  {{- if not $.Values.autoscaling.enabled }}
  replicas: {{ $worker.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "blockx.labels" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $profile }}-worker
  template:
    metadata:
      labels: {{- include "blockx.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $profile }}-worker
    spec:
      {{- include "blockx.pod" $ | nindent 6 }}
      nodeSelector: {{ toJson $worker.nodeSelector }}
      tolerations: {{ toJson $worker.tolerations }}
      containers:
        - name: worker
          args: [worker, --profile, {{ $profile }}]
          resources: {{ toJson $worker.resources }}
          {{- include "blockx.container" $ | nindent 10 }}
            - name: BLOCKX_URL
              value: http://{{ include "blockx.name" $ }}-scheduler:8470
            - name: BLOCKX_EXECUTORS
              value: {{ $worker.executors | quote }}
            {{- include "blockx.secret" (dict "key" "BLOCKX_REDIS_URL" "Values" $.Values) | nindent 12 }}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
{{- end }}
