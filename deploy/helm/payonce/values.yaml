image:
  repository: payonce # build deploy/Dockerfile, and push it to your own registry
  tag: "" # the chart's appVersion
  pullSecrets: []

# For every process and the migration. Nothing secret belongs here. See docs/settings.md.
settings:
  PAYONCE_KAFKA__BOOTSTRAP_SERVERS: ""

# What a process has unless its own entry, below, says otherwise.
defaults:
  imageTag: "" # set it on one process to upgrade that one alone
  replicas: 2
  settings: {}
  # Names of Secrets that you make, whose keys are settings. They are mounted as files.
  secrets: []
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  # A stopping processor finishes its calls, so keep this 15 seconds above PAYONCE_LEASE_SECONDS.
  terminationGracePeriodSeconds: 50
  # Above `replicas`, this scales on consumer lag. It needs the custom metrics API: see docs/deployment.md.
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
