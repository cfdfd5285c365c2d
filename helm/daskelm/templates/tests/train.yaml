apiVersion: v1
kind: Pod
metadata:
  name: {{ include "daskelm.name" . }}-test
  labels:
    {{- include "daskelm.labels" . | nindent 4 }}
    app.kubernetes.io/component: test
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  {{- include "daskelm.pod" (dict "root" . "role" .Values.job "name" "test" "hasData" false) | nindent 2 }}
      command: [daskelm, demo, --scheduler, {{ include "daskelm.address" . | quote }}, --wait, "120"]
