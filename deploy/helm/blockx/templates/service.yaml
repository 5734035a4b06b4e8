apiVersion: v1
kind: Service
metadata:
  name: {{ include "blockx.name" . }}-scheduler
  labels: {{- include "blockx.labels" . | nindent 4 }}
spec:
  selector: {{- include "blockx.labels" . | nindent 4 }}
    app.kubernetes.io/component: scheduler
  ports:
    - {name: http, port: 8470, targetPort: http}
