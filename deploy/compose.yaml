# PostgreSQL with two databases, and Tailrace keeping `replica` equal to `shop`:
#
#   docker compose -f deploy/compose.yaml up --build --detach
name: tailrace

x-tailrace: &tailrace
  image: ${TAILRACE_IMAGE:-tailrace:local}
  # The image is built here. One of that name in a registry would be a stranger's.
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # Makes the passwords and tokens on the first start. Each service's volume gets only those that it needs.
  setup:
    <<: *tailrace
    build: { context: .., dockerfile: deploy/Dockerfile }
    user: "0:0"
    network_mode: none
    entrypoint: [sh, /setup.sh]
    healthcheck: { disable: true }
    volumes:
      - ./compose/setup.sh:/setup.sh:ro,z
      - postgres-secrets:/secrets/postgres
      - server-secrets:/secrets/server
      - apply-secrets:/secrets/apply

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:18}
    # The limit is above the threshold of TailraceSlotHoldsWal, so that the alert comes before the slot is lost.
    command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=20GB]
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD_FILE: /run/secrets/superuser-password
    volumes:
      - ./compose/init.sql:/docker-entrypoint-initdb.d/init.sql:ro,z
      - postgres-secrets:/run/secrets:ro
      - postgres-data:/var/lib/postgresql
    healthcheck:
      # Over TCP, which is off until init.sql has run.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postgres]
      interval: 2s
      retries: 60
    depends_on:
      setup: { condition: service_completed_successfully }
    restart: unless-stopped

  server:
    <<: *tailrace
    environment:
      # For `docker compose exec server tailrace …`.
      TAILRACE_TOKEN_FILE: /run/secrets/admin-token
    volumes:
      - ./compose/tailrace.toml:/etc/tailrace.toml:ro,z
      - server-secrets:/run/secrets:ro
      - server-data:/var/lib/tailrace
    ports:
      - 127.0.0.1:7521:7521
      - 127.0.0.1:7522:7522
    healthcheck:
      test: [CMD, tailrace, health]
      interval: 2s
      retries: 60
    depends_on:
      postgres: { condition: service_healthy }
    restart: unless-stopped

  apply:
    <<: *tailrace
    command: [apply, shop, --password-file, /run/secrets/replica-password]
    environment:
      TAILRACE_APPLY_TO: postgres://replicator@postgres/replica
      TAILRACE_ENDPOINT: server:7521
      TAILRACE_TOKEN_FILE: /run/secrets/apply-token
    volumes:
      - apply-secrets:/run/secrets:ro
    # It listens on no port, and ends when it cannot go on.
    healthcheck: { disable: true }
    depends_on:
      server: { condition: service_healthy }
    restart: unless-stopped

volumes:
  apply-secrets:
  postgres-data:
  postgres-secrets:
  server-data:
  server-secrets:
