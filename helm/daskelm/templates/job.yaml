{{- if .Values.job.command }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "daskelm.jobName" . }}
  labels: {{- include "daskelm.labels" . | nindent 4 }}
spec: {{- include "daskelm.jobSpec" . | nindent 2 }}
{{- end }}
