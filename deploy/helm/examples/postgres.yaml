# One server for a PostgreSQL source, without TLS.
image: { repository: example.com/tailrace }
adminTokenSecret: admin
tls: { enabled: false }
secrets: [shop]
config: |
  allow_host = "db.example.com"

  [secrets.shop]
  host = "db.example.com"
  file = "/run/secrets/shop/password"

  [sources.shop]
  postgres = "postgres://tailrace@db.example.com/shop"
  password_secret = "shop"

  [captures.shop]
  rules = [{ schema = "public" }]
