{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "tailrace.name" . }}
  labels: {{- merge (include "tailrace.labels" . | fromYaml) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "tailrace.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
