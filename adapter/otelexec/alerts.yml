# Prometheus alerts on otelexec's metrics, as OpenTelemetry's Prometheus exporter
# names them. Every process that shares a ledger reports the same counts, so the
# rules take their maximum. docs/operations.md says what to do about each.
groups:
  - name: execlayer
    rules:
      - alert: ExeclayerLedgerDown
        expr: execlayer_ledger_up == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} cannot use its ledger, so it refuses every write."

      - alert: ExeclayerNotReporting
        expr: absent(execlayer_ledger_up)
        for: 5m
        labels: { severity: page }
        annotations:
          summary: No process reports on the ledger, so the other alerts cannot fire.

      - alert: ExeclayerWorkIsLate
        expr: max by (job, gen_ai_tool_name) (execlayer_work_oldest_age_seconds) > 300
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "Work for {{ $labels.gen_ai_tool_name }} has been due for over 5 minutes."

      - alert: ExeclayerNeedsAPerson
        expr: max by (job, gen_ai_tool_name, execlayer_flag) (execlayer_flagged) > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "Intents of {{ $labels.gen_ai_tool_name }} are flagged {{ $labels.execlayer_flag }}. Run execlayer list."

      - alert: ExeclayerApprovalIsWaiting
        expr: max by (job, gen_ai_tool_name) (execlayer_approvals_oldest_age_seconds) > 4 * 3600
        labels: { severity: ticket }
        annotations:
          summary: "A call of {{ $labels.gen_ai_tool_name }} has awaited approval for over 4 hours."

      - alert: ExeclayerLookupMissesEffects
        expr: sum by (job, gen_ai_tool_name) (increase(execlayer_rechecks_missed_total[1h])) > 0
        labels: { severity: ticket }
        annotations:
          summary: "The lookup of {{ $labels.gen_ai_tool_name }} did not find a known success, so its 'not found' cannot be trusted."
