image:
  repository: registry.example.com/payonce

settings:
  PAYONCE_KAFKA__BOOTSTRAP_SERVERS: kafka.example.com:9093
  PAYONCE_KAFKA__SECURITY_PROTOCOL: SASL_SSL
  PAYONCE_KAFKA__SASL_MECHANISM: SCRAM-SHA-512
  PAYONCE_KAFKA__PREFIX: payments.
  PAYONCE_PUBLIC_URL: https://pay.example.com
  PAYONCE_CONSOLE_URL: https://console.internal.example.com
  PAYONCE_TIME_ZONE: Africa/Nairobi
  PAYONCE_RECOVERY_SCHEDULE_SECONDS: [30, 60, 300, 1800]
  PAYONCE_INCREASE__BASE_URL: https://sandbox.increase.com
  PAYONCE_INCREASE__REQUESTS_PER_SECOND: 20
  # A further connector. Its secrets go in the Secrets payonce-callbacks and payonce-providers.
  PAYONCE_CONNECTORS: [wages]
  PAYONCE_WAGES__PROVIDER: mpesa
  PAYONCE_WAGES__BASE_URL: https://sandbox.safaricom.co.ke
  PAYONCE_WAGES__KINDS: [payout]
  PAYONCE_WAGES__SHORTCODE: "600200"

processes:
  processor:
    maxReplicas: 4
  ledger:
    maxReplicas: 4

ingress:
  host: pay.example.com

consoleIngress:
  host: console.internal.example.com
  className: internal
