# For `promtool test rules`. Each alert is seen both quiet and firing.
rule_files: [alerts.yaml]

tests:
  - interval: 1m
    input_series:
      - {series: 'payonce_oldest_case_seconds', values: 13800+60x20}
    alert_rule_test:
      - {alertname: PayonceOldCase, eval_time: 9m}
      - alertname: PayonceOldCase
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A case has waited over four hours for a person. Run `payonce cases list`.

  - interval: 1m
    input_series:
      - {series: 'payonce_oldest_payment_seconds{status="ready"}', values: 0+60x30}
      - {series: 'payonce_oldest_payment_seconds{status="scheduled"}', values: 90000+60x30}
    alert_rule_test:
      - {alertname: PayonceOldUnsentPayment, eval_time: 15m}
      - alertname: PayonceOldUnsentPayment
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical, status: ready}
            exp_annotations:
              summary: A payment is stuck in ready. Run `payonce status` and `payonce providers list`.

  - interval: 1m
    input_series:
      - {series: 'payonce_oldest_payment_seconds{status="unknown"}', values: 7000+60x30}
      - {series: 'payonce_oldest_payment_seconds{status="escalated"}', values: 90000+60x30}
    alert_rule_test:
      - {alertname: PayonceOldUnansweredPayment, eval_time: 15m}
      - alertname: PayonceOldUnansweredPayment
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, status: unknown}
            exp_annotations:
              summary: A payment is still unknown and has no case. Check recovery and the provider.

  - interval: 1m
    input_series:
      - {series: 'payonce_consumer_stalled_seconds{topic="payment-requested"}', values: 0 12 0 30 90}
    alert_rule_test:
      - {alertname: PayonceConsumerStalled, eval_time: 3m}
      - alertname: PayonceConsumerStalled
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, topic: payment-requested}
            exp_annotations:
              summary: Records wait on payment-requested and are not being read. Run `payonce status`.

  - interval: 1m
    input_series:
      - {series: 'payonce_consumer_lag{topic="payment-requested",instance="a"}', values: 6000+0x20}
      - {series: 'payonce_consumer_lag{topic="payment-requested",instance="b"}', values: 6000+0x20}
    alert_rule_test:
      - {alertname: PayonceConsumerLag, eval_time: 9m}
      - alertname: PayonceConsumerLag
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, topic: payment-requested}
            exp_annotations:
              summary: The readers of payment-requested are falling behind.

  - interval: 1m
    input_series:
      - {series: 'payonce_dead_letters_total{topic="payment-requested"}', values: _x5 1+0x40}
    alert_rule_test:
      - {alertname: PayonceDeadLetters, eval_time: 30m}
      - alertname: PayonceDeadLetters
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, topic: payment-requested}
            exp_annotations:
              summary: Records on payment-requested were refused. Run `payonce dead-letters`.

  - interval: 1m
    input_series:
      - {series: 'payonce_dead_letters_total{topic="payment-requested"}', values: 1+0x30 2+0x10}
    alert_rule_test:
      - {alertname: PayonceDeadLetters, eval_time: 29m}
      - alertname: PayonceDeadLetters
        eval_time: 33m
        exp_alerts:
          - exp_labels: {severity: warning, topic: payment-requested}
            exp_annotations:
              summary: Records on payment-requested were refused. Run `payonce dead-letters`.

  - interval: 1m
    input_series:
      - {series: 'payonce_provider_callback_silence_seconds{provider="mpesa"}', values: 0+60x9}
      - {series: 'payonce_provider_callback_silence_seconds{provider="increase"}', values: 10+0x9}
    alert_rule_test:
      - {alertname: PayonceCallbackSilence, eval_time: 5m}
      - alertname: PayonceCallbackSilence
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, provider: mpesa}
            exp_annotations:
              summary: No callback has come from mpesa. Check that it can reach PAYONCE_PUBLIC_URL.

  - interval: 1m
    input_series:
      - {series: 'payonce_provider_outage{provider="mpesa"}', values: 0+0x9}
      - {series: 'payonce_provider_stopped{provider="mpesa"}', values: 1+0x9}
    alert_rule_test:
      - {alertname: PayonceProviderDown, eval_time: 4m}
      - alertname: PayonceProviderDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, provider: mpesa}
            exp_annotations:
              summary: Payments wait because mpesa is paused or not answering.

  - interval: 1m
    input_series:
      - {series: 'payonce_provider_outage{provider="mpesa"}', values: 1+0x9}
    alert_rule_test:
      - {alertname: PayonceProviderDown, eval_time: 4m}
      - alertname: PayonceProviderDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, provider: mpesa}
            exp_annotations:
              summary: Payments wait because mpesa is paused or not answering.

  - interval: 1m
    input_series:
      - {series: 'payonce_provider_queries_failing{provider="increase"}', values: 1+0x9}
    alert_rule_test:
      - {alertname: PayonceQueriesFailing, eval_time: 4m}
      - alertname: PayonceQueriesFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, provider: increase}
            exp_annotations:
              summary: increase answers no status query, so quiet payments cannot be confirmed.

  - interval: 1m
    input_series:
      - {series: 'payonce_reconciliation_differences', values: 0 0 3 3}
    alert_rule_test:
      - {alertname: PayonceReconciliationDifference, eval_time: 1m}
      - alertname: PayonceReconciliationDifference
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The last reconciliation found differences. Run `payonce reconcile` to list them.

  - interval: 1m
    input_series:
      - {series: 'payonce_reconciliation_timestamp_seconds', values: 3600+0x1800}
    alert_rule_test:
      - {alertname: PayonceReconciliationOverdue, eval_time: 27h}
      - alertname: PayonceReconciliationOverdue
        eval_time: 29h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Nothing has been reconciled for over a day. Run `payonce reconcile`.

  - interval: 1m
    input_series:
      - {series: 'payonce_outages_total{loop="publisher"}', values: 0 3+0x10 60+60x10}
    alert_rule_test:
      - {alertname: PayonceStoreOutage, eval_time: 10m}
      - alertname: PayonceStoreOutage
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A process cannot use Kafka or Postgres. Its log gives the cause.

  - interval: 1m
    input_series:
      - {series: 'payonce_oldest_payment_seconds{status="ready"}', values: 0+0x10 stale}
    alert_rule_test:
      - {alertname: PayonceProcessorMissing, eval_time: 10m}
      - alertname: PayonceProcessorMissing
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No processor reports, so nothing is being paid.

  - interval: 1m
    input_series:
      - {series: 'payonce_clock_difference_seconds{instance="a"}', values: 0+0x5 -3600+0x10}
      - {series: 'payonce_clock_difference_seconds{instance="b"}', values: 1+0x16}
    alert_rule_test:
      - {alertname: PayonceClockDifference, eval_time: 5m}
      - alertname: PayonceClockDifference
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The clock of a differs from Postgres's. Correct it before the process restarts.

  - interval: 1m
    input_series:
      - {series: 'payonce_open_cases', values: 0+0x10 stale}
    alert_rule_test:
      - {alertname: PayonceRecoveryMissing, eval_time: 10m}
      - alertname: PayonceRecoveryMissing
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No copy of recovery reports, so nobody asks about quiet payments.

  - interval: 1m
    input_series:
      - {series: 'payonce_reconciliation_timestamp_seconds', values: 0+0x10 stale}
    alert_rule_test:
      - {alertname: PayonceConsoleMissing, eval_time: 10m}
      - alertname: PayonceConsoleMissing
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No console reports, so the reconciliation alerts cannot fire. Start `payonce run console`.

  # Copy b can send the payments of `bank`, so only `wages` is stranded.
  - interval: 1m
    input_series:
      - {series: 'payonce_stranded_payments{provider="wages",instance="a"}', values: 3+0x9}
      - {series: 'payonce_stranded_payments{provider="wages",instance="b"}', values: 3+0x9}
      - {series: 'payonce_stranded_payments{provider="bank",instance="a"}', values: 7+0x9}
      - {series: 'payonce_stranded_payments{provider="bank",instance="b"}', values: 0+0x9}
    alert_rule_test:
      - {alertname: PayonceStrandedPayments, eval_time: 4m}
      - alertname: PayonceStrandedPayments
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, provider: wages}
            exp_annotations:
              summary: Payments wait because the connector wages was removed or changed. Run `payonce status`.

  - interval: 1m
    input_series:
      - {series: 'payonce_webhook_unreadable_secrets{instance="a"}', values: 2+0x9}
    alert_rule_test:
      - {alertname: PayonceWebhookSecretsUnreadable, eval_time: 4m}
      - alertname: PayonceWebhookSecretsUnreadable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Some merchants get no webhooks, because their secrets cannot be decrypted. See docs/webhooks.md.
