# Leads to the owner, since a standby is not ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tailrace.name" . }}
  labels: {{- include "tailrace.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "tailrace.selector" . | nindent 4 }}
  ports:
    - { name: grpc, port: {{ .Values.service.port }}, targetPort: grpc }
---
# Names every pod, standbys included. The metrics port is only here, so that a load balancer never exposes it.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tailrace.name" . }}-pods
  labels: {{- include "tailrace.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "tailrace.selector" . | nindent 4 }}
  ports:
    - { name: grpc, port: 7521, targetPort: grpc }
    - { name: metrics, port: 7522, targetPort: metrics }
