# For the Compose file. Elsewhere, load alerts.yaml into your own Prometheus.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: payonce
    static_configs:
      - targets:
          - ingest:8080
          - processor:8080
          - recovery:8080
          - console:8080
          - ledger:8080
          - webhooks:8080
          - monitor:8080
