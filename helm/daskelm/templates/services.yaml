{{- range list (list "scheduler" "dask" 8786) (list "dashboard" "http" 8787) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "daskelm.name" $ }}-{{ index . 0 }}
  labels: {{- include "daskelm.labels" $ | nindent 4 }}
spec:
  type: ClusterIP
  selector:
    {{- include "daskelm.selector" $ | nindent 4 }}
    app.kubernetes.io/component: scheduler
  ports:
    - {name: {{ index . 1 }}, port: {{ index . 2 }}, targetPort: {{ index . 1 }}}
{{- end }}
