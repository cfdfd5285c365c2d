{{/*
Short enough for the longest suffix, that of the Job, within 63 characters. Unlike a release's name, a Service's has no
dot and starts with a letter. A name that had to be changed ends in a hash, which keeps two releases apart.
*/}}
{{- define "daskelm.name" -}}
{{- $name := ternary .Release.Name (printf "%s-daskelm" .Release.Name) (contains "daskelm" .Release.Name) -}}
{{- $legal := regexReplaceAll "^([0-9])" (replace "." "-" $name) "r${1}" -}}
{{- if or (gt (len $name) 40) (ne $legal $name) -}}
{{- printf "%s-%s" (trunc 33 $legal | trimSuffix "-") (sha256sum $name | trunc 6) -}}
{{- else -}}
{{- $name -}}
{{- end -}}
{{- end -}}

{{- define "daskelm.selector" -}}
app.kubernetes.io/name: daskelm
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "daskelm.labels" -}}
{{ include "daskelm.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{- define "daskelm.address" -}}
{{ ternary "tls" "tcp" .Values.tls.enabled }}://{{ include "daskelm.name" . }}-scheduler:8786
{{- end -}}

{{- define "daskelm.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" (include "daskelm.name" .)) }}
{{- end -}}

{{/* The ConfigMap's files. Dask reads dask.yaml from /etc/dask. */}}
{{- define "daskelm.files" -}}
dask.yaml: |
  distributed:
    {{- if .Values.tls.enabled }}
    comm:
      require-encryption: true
      default-scheme: tls
      tls:
        ca-file: /etc/daskelm-tls/ca.crt
        {{- range list "scheduler" "worker" "client" }}
        {{ . }}: {cert: /etc/daskelm-tls/tls.crt, key: /etc/daskelm-tls/tls.key}
        {{- end }}
    {{- range list "scheduler" "worker" }}
    {{ . }}:
      # With OpenSSL 3.4 and later, one broken connection would otherwise break all of the process's others.
      preload:
        - |
          import contextlib
          with contextlib.suppress(ImportError):
              from daskelm._clusters.openssl import isolate_tls_errors
              isolate_tls_errors()
    {{- end }}
    {{- end }}
    nanny:
      # With Dask's own malloc settings every array above 128 KB is mapped and zeroed afresh.
      pre-spawn-environ: {MALLOC_TRIM_THRESHOLD_: 134217728, MALLOC_MMAP_THRESHOLD_: 33554432}
{{ (.Files.Glob "files/*.{sh,py}").AsConfig }}
{{- end -}}

{{/*
A pod's spec up to and including the settings that every container shares. The caller goes on with its container.
Takes root; role, the values of the scheduler, the workers or the Job; name; hasData; and optionally env.
*/}}
{{- define "daskelm.pod" -}}
{{- $values := .root.Values -}}
{{- $claim := and .hasData $values.storage.existingClaim -}}
automountServiceAccountToken: false
# Dask would take the variables of a Service named dask-* for its settings.
enableServiceLinks: false
{{- with $values.serviceAccountName }}
serviceAccountName: {{ quote . }}
{{- end }}
{{- with $values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .role.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .role.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- $restricted := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") "fsGroupChangePolicy" "OnRootMismatch" }}
securityContext: {{- mergeOverwrite $restricted ($values.podSecurityContext | default dict) | toYaml | nindent 2 }}
volumes:
  - name: scratch
    emptyDir: {}
  - name: settings
    configMap: {name: {{ include "daskelm.name" .root }}}
  {{- if $values.tls.enabled }}
  - name: tls
    secret: {secretName: {{ include "daskelm.tlsSecret" .root | quote }}, defaultMode: 288} # 0440
  {{- end }}
  {{- with $claim }}
  - name: data
    persistentVolumeClaim: {claimName: {{ quote . }}}
  {{- end }}
containers:
  - name: {{ .name }}
    image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default .root.Chart.AppVersion | include "daskelm.text") | quote }}
    imagePullPolicy: {{ $values.image.pullPolicy }}
    terminationMessagePolicy: FallbackToLogsOnError
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    resources: {{- toYaml .role.resources | nindent 6 }}
    volumeMounts:
      - {name: scratch, mountPath: /tmp}
      - {name: settings, mountPath: /etc/dask, readOnly: true}
      {{- if $values.tls.enabled }}
      - {name: tls, mountPath: /etc/daskelm-tls, readOnly: true}
      {{- end }}
      {{- if $claim }}
      - {name: data, mountPath: /data}
      {{- end }}
    {{- with and .hasData $values.storage.s3Secret }}
    envFrom:
      - secretRef: {name: {{ quote . }}}
    {{- end }}
    env:
      - {name: HOME, value: /tmp}
      - {name: DASK_SCHEDULER_ADDRESS, value: {{ include "daskelm.address" .root | quote }}}
      {{- with concat (.env | default list) $values.env }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
{{- end -}}

{{/* Helm reads every number as a float, and would print 2000000 as 2e+06. */}}
{{- define "daskelm.text" -}}
{{- if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end -}}
{{- end -}}

{{/* Patient, because a busy process answers late, and a restart loses its work. */}}
{{- define "daskelm.probes" -}}
startupProbe:
  httpGet: {path: /health, port: http}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 150
readinessProbe:
  httpGet: {path: /health, port: http}
  timeoutSeconds: 10
  failureThreshold: 6
livenessProbe:
  httpGet: {path: /health, port: http}
  periodSeconds: 30
  timeoutSeconds: 20
  failureThreshold: 10
{{- end -}}
