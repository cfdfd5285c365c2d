{{- define "daskelm.workerEnv" -}}
- {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
- {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
- {name: CPU_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: "1"}}}
- {name: MEMORY_LIMIT_MIB, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "daskelm.name" . }}-worker
  labels: {{- include "daskelm.labels" . | nindent 4 }}
spec:
  {{- if not .Values.worker.autoscaling.enabled }}
  replicas: {{ .Values.worker.replicas }}
  {{- end }}
  {{- $role := deepCopy .Values.worker }}
  {{- if eq .Values.device "cuda" }}
  {{- $_ := merge $role.resources.limits (dict "nvidia.com/gpu" 1) }}
  {{- end }}
  {{- if keys $role.resources.limits | join " " | contains "/" }}
  # A limit with a vendor's prefix is a device. There may be no spare one, so an old worker leaves before a new one comes.
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  {{- end }}
  selector:
    matchLabels:
      {{- include "daskelm.selector" . | nindent 6 }}
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        {{- include "daskelm.selector" . | nindent 8 }}
        app.kubernetes.io/component: worker
      annotations:
        checksum/settings: {{ include "daskelm.files" . | sha256sum }}
    spec:
      # Time to hand its results to the other workers.
      terminationGracePeriodSeconds: 120
      {{- $env := include "daskelm.workerEnv" . | fromYamlArray }}
      {{- include "daskelm.pod" (dict "root" . "role" $role "name" "worker" "hasData" true "env" $env) | nindent 6 }}
          command: [sh, /etc/dask/worker.sh]
          ports:
            - {name: http, containerPort: 8787}
            - {name: dask, containerPort: 8788}
            - {name: nanny, containerPort: 8789}
          lifecycle:
            preStop:
              exec: {command: [python, /etc/dask/retire.py]}
          {{- include "daskelm.probes" . | nindent 10 }}
