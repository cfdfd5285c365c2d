{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "daskelm.name" . }}
  labels: {{- include "daskelm.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "daskelm.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "daskelm.selector" . | nindent 14 }}
    {{- /* A rule with no peers would admit everyone. */}}
    {{- with .Values.networkPolicy.clients }}
    - from: {{- toYaml . | nindent 8 }}
      ports: [{port: 8786}]
    {{- end }}
    {{- with .Values.networkPolicy.viewers }}
    - from: {{- toYaml . | nindent 8 }}
      ports: [{port: 8787}]
    {{- end }}
{{- end }}
