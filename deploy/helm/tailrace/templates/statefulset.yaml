{{- $name := include "tailrace.name" . }}
{{- $hasStandbys := gt (int .Values.replicas) 1 }}
{{- if and $hasStandbys (not .Values.persistence.existingClaim) }}
{{- fail "Standbys share the owner's data directory. Set persistence.existingClaim, or replicas to 1" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "tailrace.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}-pods
  replicas: {{ .Values.replicas }}
  # A standby is never ready, so an ordered start or a rolling update would wait for it for ever.
  podManagementPolicy: Parallel
  updateStrategy:
    type: {{ ternary "OnDelete" "RollingUpdate" $hasStandbys }}
  selector:
    matchLabels: {{- include "tailrace.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "tailrace.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # The server reads its config file only at the start.
        checksum/config: {{ include "tailrace.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      # The variables of a Service called tailrace would share the settings' prefix.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
        # Otherwise every start would open the data directory's files to the group.
        fsGroupChangePolicy: OnRootMismatch
        {{- with .Values.podSecurityContext }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- with .Values.supplementalGroups }}
        supplementalGroups: {{ toJson . }}
        {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick .Values "affinity" "nodeSelector" "priorityClassName" "tolerations" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      containers:
        - name: tailrace
          {{- $repository := required "Set image.repository to where you pushed the image" .Values.image.repository }}
          image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --config, /run/tailrace/config/tailrace.toml]
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: TAILRACE_ADVERTISE
              value: {{ ternary "https" "http" .Values.tls.enabled }}://$(POD_NAME).{{ $name }}-pods.{{ .Release.Namespace }}.svc:7521
            # For `kubectl exec … tailrace`.
            - name: TAILRACE_ENDPOINT
              value: {{ include "tailrace.endpoint" . }}
            - name: TAILRACE_TOKEN_FILE
              value: /run/tailrace/admin/token
            {{- if and .Values.tls.enabled .Values.tls.caKey }}
            - name: TAILRACE_CA_CERT
              value: /run/tailrace/tls/{{ .Values.tls.caKey }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: grpc, containerPort: 7521 }
            - { name: metrics, containerPort: 7522 }
          readinessProbe:
            {{- if .Values.tls.enabled }}
            # The kubelet's gRPC probe does not speak TLS. This path gives the same answer.
            httpGet: { path: /readyz, port: metrics }
            {{- else }}
            grpc: { port: 7521 }
            {{- end }}
            periodSeconds: 2
            timeoutSeconds: 2
          # Not the gRPC probe, which would kill a standby, or an owner during its recovery, for being NOT_SERVING.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - { name: data, mountPath: /var/lib/tailrace }
            - { name: config, mountPath: /run/tailrace/config, readOnly: true }
            - { name: admin, mountPath: /run/tailrace/admin, readOnly: true }
            {{- if .Values.tls.enabled }}
            - { name: tls, mountPath: /run/tailrace/tls, readOnly: true }
            {{- end }}
            {{- range $index, $secret := .Values.secrets }}
            - { name: secret-{{ $index }}, mountPath: /run/secrets/{{ $secret }}, readOnly: true }
            {{- end }}
            {{- range $index, $mount := .Values.redo }}
            - { name: redo-{{ $index }}, mountPath: {{ quote $mount.mountPath }}, readOnly: true }
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- with .Values.persistence.existingClaim }}
        - name: data
          persistentVolumeClaim: { claimName: {{ quote . }} }
        {{- end }}
        - name: config
          configMap: { name: {{ $name }} }
        - name: admin
          secret:
            secretName: {{ required "Set adminTokenSecret to a Secret with the key `token`" .Values.adminTokenSecret | quote }}
            defaultMode: 0440
        {{- if .Values.tls.enabled }}
        - name: tls
          secret:
            secretName: {{ required "Set tls.secret to a TLS Secret, or tls.enabled to false" .Values.tls.secret | quote }}
            defaultMode: 0440
        {{- end }}
        {{- range $index, $secret := .Values.secrets }}
        - name: secret-{{ $index }}
          secret: { secretName: {{ quote $secret }}, defaultMode: 0440 }
        {{- end }}
        {{- range $index, $mount := .Values.redo }}
        # Read-only here too, or the kubelet would give the database's files to fsGroup.
        - name: redo-{{ $index }}
          persistentVolumeClaim: { claimName: {{ quote $mount.claim }}, readOnly: true }
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  {{- if not .Values.persistence.existingClaim }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ .Values.persistence.size }} }
  {{- end }}
