{{- if and .Values.tls.enabled (not .Values.tls.existingSecret) }}
{{- $name := include "daskelm.tlsSecret" . }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $name }}
  labels: {{- include "daskelm.labels" . | nindent 4 }}
data:
  {{- /* New certificates would lock out running pods and every client that has a copy. */}}
  {{- with (lookup "v1" "Secret" .Release.Namespace $name).data }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  {{- $authority := genCA "daskelm authority" 3650 }}
  {{- $certificate := genSignedCert "daskelm" nil (list (printf "%s-scheduler" (include "daskelm.name" $))) 3650 $authority }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $certificate.Cert }}
  tls.key: {{ b64enc $certificate.Key }}
  {{- end }}
{{- end }}
