# Every copy of a service reports the same figure from the database, so these rules take the max, not the sum.
# The label `provider` holds a connector's name.
groups:
  - name: payonce
    rules:
      - alert: PayonceOldCase
        expr: max(payonce_oldest_case_seconds) > 4 * 3600
        labels: {severity: warning}
        annotations:
          summary: A case has waited over four hours for a person. Run `payonce cases list`.

      - alert: PayonceOldUnsentPayment
        expr: max by (status) (payonce_oldest_payment_seconds{status=~"funding|ready"}) > 600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A payment is stuck in {{ $labels.status }}. Run `payonce status` and `payonce providers list`.

      # The default schedule of queries ends in a case within an hour.
      - alert: PayonceOldUnansweredPayment
        expr: max by (status) (payonce_oldest_payment_seconds{status=~"submitting|pending|unknown"}) > 2 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A payment is still {{ $labels.status }} and has no case. Check recovery and the provider.

      # Copies may have different settings. A payment is stranded only if no copy can send it, so take the min.
      - alert: PayonceStrandedPayments
        expr: min by (provider) (payonce_stranded_payments) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Payments wait because the connector {{ $labels.provider }} was removed or changed. Run `payonce status`.

      - alert: PayonceWebhookSecretsUnreadable
        expr: max(payonce_webhook_unreadable_secrets) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Some merchants get no webhooks, because their secrets cannot be decrypted. See docs/webhooks.md.

      - alert: PayonceConsumerLag
        expr: sum by (topic) (payonce_consumer_lag) > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The readers of {{ $labels.topic }} are falling behind.

      - alert: PayonceConsumerStalled
        expr: max by (topic) (payonce_consumer_stalled_seconds) > 60
        labels: {severity: critical}
        annotations:
          summary: Records wait on {{ $labels.topic }} and are not being read. Run `payonce status`.

      # `increase` misses the first dead letter, because the series starts at 1. The second line catches it.
      - alert: PayonceDeadLetters
        expr: >-
          sum by (topic) (increase(payonce_dead_letters_total[15m])) > 0
          or sum by (topic) (payonce_dead_letters_total unless payonce_dead_letters_total offset 15m) > 0
        labels: {severity: warning}
        annotations:
          summary: Records on {{ $labels.topic }} were refused. Run `payonce dead-letters`.

      # Keep the threshold under 10 minutes. The monitor forgets older traffic, and then drops the series.
      - alert: PayonceCallbackSilence
        expr: max by (provider) (payonce_provider_callback_silence_seconds) > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: No callback has come from {{ $labels.provider }}. Check that it can reach PAYONCE_PUBLIC_URL.

      - alert: PayonceProviderDown
        expr: max by (provider) (payonce_provider_outage) == 1 or max by (provider) (payonce_provider_stopped) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Payments wait because {{ $labels.provider }} is paused or not answering.

      - alert: PayonceQueriesFailing
        expr: max by (provider) (payonce_provider_queries_failing) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.provider }} answers no status query, so quiet payments cannot be confirmed."

      - alert: PayonceReconciliationDifference
        expr: max(payonce_reconciliation_differences) > 0
        labels: {severity: critical}
        annotations:
          summary: The last reconciliation found differences. Run `payonce reconcile` to list them.

      # The time is 0 before the first run, so this also fires if nobody has scheduled it.
      - alert: PayonceReconciliationOverdue
        expr: time() - max(payonce_reconciliation_timestamp_seconds) > 26 * 3600
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Nothing has been reconciled for over a day. Run `payonce reconcile`.

      # The gauges above stop changing while Kafka or Postgres is away, so that needs an alert of its own.
      - alert: PayonceStoreOutage
        expr: sum(rate(payonce_outages_total[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A process cannot use Kafka or Postgres. Its log gives the cause.

      - alert: PayonceClockDifference
        expr: abs(payonce_clock_difference_seconds) > 5
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The clock of {{ $labels.instance }} differs from Postgres's. Correct it before the process restarts.

      - alert: PayonceProcessorMissing
        expr: absent(payonce_oldest_payment_seconds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No processor reports, so nothing is being paid.

      - alert: PayonceRecoveryMissing
        expr: absent(payonce_open_cases)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No copy of recovery reports, so nobody asks about quiet payments.

      # The console reports the figures that the two reconciliation alerts use.
      - alert: PayonceConsoleMissing
        expr: absent(payonce_reconciliation_timestamp_seconds)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No console reports, so the reconciliation alerts cannot fire. Start `payonce run console`.
