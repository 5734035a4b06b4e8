apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "blockx.name" . }}-scheduler
  labels: {{- include "blockx.labels" . | nindent 4 }}
spec:
  # Only one scheduler at a time may open the ledger.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "blockx.labels" . | nindent 6 }}
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels: {{- include "blockx.labels" . | nindent 8 }}
        app.kubernetes.io/component: scheduler
    spec:
      {{- include "blockx.pod" . | nindent 6 }}
      nodeSelector: {{ toJson .Values.scheduler.nodeSelector }}
      tolerations: {{ toJson .Values.scheduler.tolerations }}
      {{- if .Values.scheduler.restore }}
      initContainers:
        - name: restore
          command: [sh, -c, 'test -e "$BLOCKX_HOME/ledger.sqlite" || blockx restore']
          {{- include "blockx.container" . | nindent 10 }}
      {{- end }}
      containers:
        - name: scheduler
          args: [scheduler, --listen, "0.0.0.0:8470"]
          ports:
            - {name: http, containerPort: 8470}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.scheduler.resources }}
          {{- include "blockx.container" . | nindent 10 }}
      volumes:
        - name: home
          persistentVolumeClaim:
            claimName: {{ include "blockx.name" . }}-ledger
        - {name: tmp, emptyDir: {}}
