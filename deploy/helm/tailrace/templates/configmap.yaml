apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tailrace.name" . }}
  labels: {{- include "tailrace.labels" . | nindent 4 }}
data:
  tailrace.toml: | {{- include "tailrace.config" . | nindent 4 }}
