apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "daskelm.name" . }}-scheduler
  labels: {{- include "daskelm.labels" . | nindent 4 }}
spec:
  replicas: 1
  # Two schedulers behind one Service would split the workers between them.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "daskelm.selector" . | nindent 6 }}
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels:
        {{- include "daskelm.selector" . | nindent 8 }}
        app.kubernetes.io/component: scheduler
      annotations:
        checksum/settings: {{ include "daskelm.files" . | sha256sum }}
    spec:
      {{- include "daskelm.pod" (dict "root" . "role" .Values.scheduler "name" "scheduler" "hasData" false) | nindent 6 }}
          command: [dask, scheduler]
          args: [--protocol, {{ ternary "tls" "tcp" .Values.tls.enabled }}, --port, "8786", --dashboard-address, ":8787"]
          ports:
            - {name: dask, containerPort: 8786}
            - {name: http, containerPort: 8787}
          {{- include "daskelm.probes" . | nindent 10 }}
