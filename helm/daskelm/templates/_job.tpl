{{- define "daskelm.jobSpec" -}}
{{- $job := .Values.job -}}
{{- range list $job.data $job.model $job.checkpoint $job.output -}}
{{- if and (hasPrefix "/data/" .) (not $.Values.storage.existingClaim) -}}
{{- fail (printf "The Job uses %s, but nothing is mounted at /data. Set storage.existingClaim." .) -}}
{{- end -}}
{{- end -}}
{{- $args := list -}}
{{- $extra := concat (eq .Values.device "cuda" | ternary (list "--device" "cuda") list) ($job.extraArgs | default list) -}}
{{- if eq $job.command "train" -}}
{{- /* A checkpoint belongs to one set of settings, so each set gets its own folder. */ -}}
{{- $settings := list $job.data $job.label ($extra | default $job.extraArgs) .Values.image.tag .Chart.AppVersion | toJson | sha256sum | trunc 8 -}}
{{- $checkpoint := $job.checkpoint | default (printf "%s.checkpoint-%s" $job.model $settings) -}}
{{- $args = list "train" $job.data "--label" $job.label "--output" $job.model "--checkpoint" $checkpoint -}}
{{- else -}}
{{- $args = list "predict" $job.model $job.data "--output" $job.output -}}
{{- end -}}
backoffLimit: {{ $job.backoffLimit }}
# An eviction is no fault of the Job's, and does not use up a retry.
podFailurePolicy:
  rules:
    - action: Ignore
      onPodConditions: [{type: DisruptionTarget, status: "True"}]
template:
  metadata:
    labels:
      {{- include "daskelm.selector" . | nindent 6 }}
      app.kubernetes.io/component: job
  spec:
    restartPolicy: Never
    {{- include "daskelm.pod" (dict "root" . "role" $job "name" "daskelm" "hasData" true) | nindent 4 }}
        command: [daskelm]
        args:
          {{- /* Kubernetes expands $(NAME) in arguments, unless the dollar is doubled. */}}
          {{- range concat $args (list "--scheduler" (include "daskelm.address" .) "--wait" "600") $extra }}
          - {{ include "daskelm.text" . | replace "$" "$$" | quote }}
          {{- end }}
{{- end -}}

{{/* A Job cannot be changed. Named after its spec, it is replaced by an upgrade that changes it, and kept otherwise. */}}
{{- define "daskelm.jobName" -}}
{{ include "daskelm.name" . }}-{{ .Values.job.command }}-{{ include "daskelm.jobSpec" . | fromYaml | toJson | sha256sum | trunc 8 }}
{{- end -}}
