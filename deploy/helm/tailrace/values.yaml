image:
  # Required: where you pushed the image built from deploy/Dockerfile.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# Required: a Secret whose key `token` is the admin's bearer token, of at least 16 characters.
adminTokenSecret: ""

tls:
  # Without TLS, tokens and rows cross the pod network in the clear.
  enabled: true
  # Required with TLS: a Secret with `tls.crt` and `tls.key`, for the name SERVICE.NAMESPACE.svc. A renewal needs no
  # restart.
  secret: ""
  # Its key that holds the authority, for `kubectl exec … tailrace`. Empty for one that the system trusts.
  caKey: ca.crt

# The budget for open transactions. Keep resources.limits.memory well above it.
memory: 256MiB
logFormat: json
logLevel: info

# The rest of the config file, as TOML: allow_host, client_ca, credentials, secrets, sources and captures.
config: ""

# Names of Secrets. Each key becomes the file /run/secrets/NAME/KEY, for `config` to name.
secrets: []

# Claims that hold Oracle's logs. Each is mounted read-only and becomes a log root.
#   - claim: erp-archive
#     mountPath: /u01/archive
redo: []
# Groups that may read those logs, such as Oracle's oinstall.
supplementalGroups: []

# One owner, and the rest standbys. More than 1 needs persistence.existingClaim.
replicas: 1

persistence:
  # Room for every capture's max_queue_bytes, 10 GiB by default, and for open transactions.
  # Kubernetes refuses an upgrade that changes size or storageClass: resize the claim itself.
  size: 20Gi
  # By default the cluster's.
  storageClass: ""
  # A claim to use instead. Pods on several nodes need ReadWriteMany, and locks that hold between nodes.
  # Where fsGroup has no effect, as on most NFS, its root must be writable by podSecurityContext.runAsUser.
  existingClaim: ""

service:
  type: ClusterIP
  port: 7521
  annotations: {}

podMonitor:
  # Needs the Prometheus operator.
  enabled: false
  labels: {}

resources:
  requests: { cpu: 500m, memory: 512Mi }
  limits: { memory: 1Gi }

# Null where the platform assigns them, as OpenShift does.
podSecurityContext:
  runAsUser: 7521
  runAsGroup: 7521
  fsGroup: 7521

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
