{{/* Truncated to leave room for the longest suffix, and for the prefix that KEDA adds to its autoscalers. */}}
{{- define "blockx.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "blockx.labels" -}}
app.kubernetes.io/name: blockx
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Pod spec fields common to all pods. */}}
{{- define "blockx.pod" -}}
terminationGracePeriodSeconds: {{ add .Values.shutdownGraceSeconds 20 }}
# Service link variables could collide with BLOCKX_* settings.
enableServiceLinks: false
automountServiceAccountToken: false
{{- with .Values.serviceAccountName }}
serviceAccountName: {{ . | quote }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "blockx.secret" -}}
- name: {{ .key }}
  valueFrom:
    secretKeyRef:
      name: {{ required "set existingSecret" .Values.existingSecret | quote }}
      key: {{ .key }}
      optional: {{ hasPrefix "AWS_" .key }}
{{- end }}

{{/* Fields common to all containers. `env` is last, so that the including template can append variables. */}}
{{- define "blockx.container" -}}
image: "{{ required "set image.repository" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: home, mountPath: /var/lib/blockx}
  - {name: tmp, mountPath: /tmp}
env:
  - name: BLOCKX_STORE
    value: {{ required "set store to s3://bucket/prefix" .Values.store | quote }}
  - name: BLOCKX_SHUTDOWN_GRACE_MS
    value: {{ mul .Values.shutdownGraceSeconds 1000 | quote }}
  {{- range list "BLOCKX_TOKEN" "BLOCKX_AMQP_URL" "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
  {{- include "blockx.secret" (dict "key" . "Values" $.Values) | nindent 2 }}
  {{- end }}
  {{- range $name, $value := .Values.env }}
  {{- if eq $name "BLOCKX_SHUTDOWN_GRACE_MS" }}{{ fail "set shutdownGraceSeconds instead of env.BLOCKX_SHUTDOWN_GRACE_MS; terminationGracePeriodSeconds is derived from it" }}{{ end }}
  - name: {{ $name }}
    {{- /* Helm reads numbers as floats, and would render a large number in scientific notation. */}}
    value: {{ kindIs "float64" $value | ternary (toJson $value) $value | quote }}
  {{- end }}
{{- end }}
