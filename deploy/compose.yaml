# The whole system on one host. Copy example.env to .env and fill it in. See docs/deployment.md.
# Kafka here is one broker with no authentication, which only these containers can reach.
name: payonce

x-shared: &shared
  PAYONCE_KAFKA__BOOTSTRAP_SERVERS: kafka:9092
  PAYONCE_TIME_ZONE: ${PAYONCE_TIME_ZONE:-UTC}
  PAYONCE_PUBLIC_URL: ${PAYONCE_PUBLIC_URL:-}

# Connectors' settings come in three groups, so that each process gets only the secrets that it needs.
# The files in builtin/ take the built-in connectors' settings from .env. Put the settings of any other
# connector in the .env.* files. Those are optional, and they win.
x-connectors: # nothing secret
  - &builtin-connectors builtin/connectors.env
  - &connectors {path: .env.connectors, required: false}
x-callbacks: # the secrets that authenticate a callback
  - &builtin-callbacks builtin/callbacks.env
  - &callbacks {path: .env.callbacks, required: false}
x-all-groups: &all-groups # with the credentials that can call a provider
  - *builtin-connectors
  - *builtin-callbacks
  - builtin/credentials.env
  - *connectors
  - *callbacks
  - {path: .env.credentials, required: false}

x-image: &image
  image: payonce
  env_file: [*builtin-connectors, *connectors]
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-process: &process
  <<: *image
  restart: unless-stopped
  stop_grace_period: 45s # a stopping processor finishes its calls, which can take a whole lease
  depends_on:
    migrate: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as http; http.urlopen('http://127.0.0.1:8080/readyz')"]
    interval: 10s
    start_period: 60s

services:
  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # There is no second broker, so flush each record. Otherwise a power cut could lose acknowledged ones.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:9092"]
      interval: 30s
      start_period: 90s

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${SUPERUSER_PASSWORD:?}
      OWNER_PASSWORD: ${OWNER_PASSWORD:?}
    volumes:
      - postgres:/var/lib/postgresql
      - ./owner.sql:/docker-entrypoint-initdb.d/owner.sql:ro
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1] # over TCP, because the socket answers before setup ends
      interval: 5s
      start_period: 60s

  migrate:
    <<: *image
    build: {context: .., dockerfile: deploy/Dockerfile}
    pull_policy: build
    command: [migrate]
    environment:
      <<: *shared
      PAYONCE_DATABASE_URL: postgresql://payonce@postgres/payonce
      PGPASSWORD: ${OWNER_PASSWORD:?}
      PAYONCE_ROLE_PASSWORDS__INGEST: ${INGEST_PASSWORD:?}
      PAYONCE_ROLE_PASSWORDS__PROCESSOR: ${PROCESSOR_PASSWORD:?}
      PAYONCE_ROLE_PASSWORDS__RECOVERY: ${RECOVERY_PASSWORD:?}
      PAYONCE_ROLE_PASSWORDS__LEDGER: ${LEDGER_PASSWORD:?}
      PAYONCE_ROLE_PASSWORDS__CONSOLE: ${CONSOLE_PASSWORD:?}
    depends_on:
      kafka: {condition: service_healthy}
      postgres: {condition: service_healthy}

  ingest:
    <<: *process
    command: [run, ingest]
    ports: ["127.0.0.1:8080:8080"]
    env_file: [*builtin-connectors, *builtin-callbacks, *connectors, *callbacks]
    environment:
      <<: *shared
      PAYONCE_DATABASE_URL: postgresql://payonce_ingest@postgres/payonce
      PGPASSWORD: ${INGEST_PASSWORD:?}
      PAYONCE_WEBHOOKS__ENCRYPTION_KEY: ${PAYONCE_WEBHOOKS__ENCRYPTION_KEY:-}

  webhooks:
    <<: *process
    command: [run, webhooks]
    environment:
      <<: *shared
      PAYONCE_DATABASE_URL: postgresql://payonce_ingest@postgres/payonce
      PGPASSWORD: ${INGEST_PASSWORD:?}
      PAYONCE_WEBHOOKS__ENCRYPTION_KEY: ${PAYONCE_WEBHOOKS__ENCRYPTION_KEY:-}

  processor:
    <<: *process
    command: [run, processor]
    env_file: *all-groups
    environment:
      <<: *shared
      PAYONCE_DATABASE_URL: postgresql://payonce_processor@postgres/payonce
      PGPASSWORD: ${PROCESSOR_PASSWORD:?}

  recovery:
    <<: *process
    command: [run, recovery]
    ports: ["127.0.0.1:8081:8080"]
    env_file: *all-groups
    environment:
      <<: *shared
      PAYONCE_DATABASE_URL: postgresql://payonce_recovery@postgres/payonce
      PGPASSWORD: ${RECOVERY_PASSWORD:?}
      PAYONCE_CONSOLE_URL: ${PAYONCE_CONSOLE_URL:-}

  console:
    <<: *process
    command: [run, console]
    ports: ["127.0.0.1:8083:8080"]
    environment:
      <<: *shared
      PAYONCE_DATABASE_URL: postgresql://payonce_console@postgres/payonce
      PGPASSWORD: ${CONSOLE_PASSWORD:?}

  ledger:
    <<: *process
    command: [run, ledger]
    ports: ["127.0.0.1:8082:8080"]
    environment:
      <<: *shared
      PAYONCE_DATABASE_URL: postgresql://payonce_ledger@postgres/payonce
      PGPASSWORD: ${LEDGER_PASSWORD:?}

  monitor:
    <<: *process
    command: [run, monitor]
    environment: *shared

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [charts]
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [charts]
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?}
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/payonce.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/payonce.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/payonce.json:ro

volumes:
  kafka:
  postgres:
  prometheus:
