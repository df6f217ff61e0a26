image:
  repository: payonce # build deploy/Dockerfile, and push it to your own registry
  tag: "" # the chart's appVersion
  pullSecrets: []

# For every process and the migration. See docs/settings.md. Put each connector's settings here, such as its
# BASE_URL and its account number, because the console needs them too. Put secrets only in Secrets.
settings:
  PAYONCE_KAFKA__BOOTSTRAP_SERVERS: ""

# The defaults for every process. An entry under `processes` overrides them.
defaults:
  imageTag: "" # set it on one process to upgrade that one alone
  replicas: 2
  settings: {}
  # The names of Secrets that you create. Each key is the name of a setting, and is mounted as a file.
  secrets: []
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  # A stopping processor finishes its calls, so keep this 15 seconds above PAYONCE_LEASE_SECONDS.
  terminationGracePeriodSeconds: 50
  # Set this above `replicas` to scale on consumer lag. It needs the custom metrics API: see docs/deployment.md.
  # Copies beyond PAYONCE_KAFKA__PARTITIONS get no partition.
  maxReplicas: 0
  lagPerReplica: 5000
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

processes:
  ingest:
    secrets: [payonce-ingest, payonce-callbacks]
  processor:
    secrets: [payonce-processor, payonce-callbacks, payonce-providers]
  recovery:
    secrets: [payonce-recovery, payonce-callbacks, payonce-providers]
  console:
    secrets: [payonce-console] # it needs no provider's secret
  ledger:
    secrets: [payonce-ledger]
  webhooks:
    secrets: [payonce-webhooks]
  monitor:
    replicas: 1
    secrets: [payonce-monitor]

# Runs before each install and upgrade, as the database's owner.
migration:
  enabled: true
  secrets: [payonce-migrate]

# Publishes the merchant API and the providers' callbacks, and nothing else.
ingress:
  host: ""
  className: ""
  tlsSecret: payonce-tls
  annotations: {}

# Publishes the console's pages, if you set a host. Choose a class that only your staff can reach.
# To upload statements, raise the controller's limit on the size of a request.
consoleIngress:
  host: ""
  className: ""
  tlsSecret: payonce-console-tls
  annotations: {}
