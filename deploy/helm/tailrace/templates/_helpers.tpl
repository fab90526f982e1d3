{{/* At most 52 characters, since a StatefulSet's name and a hash go into one label. */}}
{{- define "tailrace.name" -}}
{{- $name := ternary .Release.Name (printf "%s-tailrace" .Release.Name) (contains "tailrace" .Release.Name) -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "tailrace.selector" -}}
app.kubernetes.io/name: tailrace
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "tailrace.labels" -}}
{{ include "tailrace.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end -}}

{{- define "tailrace.endpoint" -}}
{{ ternary "https" "http" .Values.tls.enabled }}://{{ include "tailrace.name" . }}.{{ .Release.Namespace }}.svc:{{ .Values.service.port }}
{{- end -}}

{{/* Only top-level keys, so that .Values.config can begin with more of them. */}}
{{- define "tailrace.config" -}}
data = "/var/lib/tailrace/data"
listen = "0.0.0.0:7521"
metrics_listen = "0.0.0.0:7522"
standby = true
memory = {{ toJson .Values.memory }}
log_format = {{ toJson .Values.logFormat }}
log_level = {{ toJson .Values.logLevel }}
admin_token_file = "/run/tailrace/admin/token"
{{- if .Values.tls.enabled }}
tls_cert = "/run/tailrace/tls/tls.crt"
tls_key = "/run/tailrace/tls/tls.key"
{{- else }}
insecure = true
{{- end }}
{{- with .Values.redo }}
log_root = [{{ range $index, $mount := . }}{{ if $index }}, {{ end }}{{ toJson $mount.mountPath }}{{ end }}]
{{- end }}
{{ .Values.config }}
{{- end -}}
