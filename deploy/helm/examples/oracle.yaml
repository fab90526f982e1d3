# An owner and a standby for an Oracle source, with TLS and a subscriber's token.
image: { repository: example.com/tailrace, pullSecrets: [registry] }
adminTokenSecret: admin
tls: { secret: tls }
replicas: 2
persistence: { existingClaim: shared }
redo:
  - { claim: archive, mountPath: /u01/archive }
  - { claim: online, mountPath: /u01/oradata }
supplementalGroups: [54321]
nodeSelector: { kubernetes.io/os: linux }
podLabels: { team: data }
secrets: [warehouse]
config: |
  [credentials.warehouse]
  role = "subscriber"
  capture = "orders"
  subscriber = "warehouse"
  token_file = "/run/secrets/warehouse/token"
