apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "blockx.name" . }}-ledger
  labels: {{- include "blockx.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.scheduler.volume.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.scheduler.volume.size }}
