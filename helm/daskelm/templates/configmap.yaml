apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "daskelm.name" . }}
  labels: {{- include "daskelm.labels" . | nindent 4 }}
data: {{- include "daskelm.files" . | nindent 2 }}
