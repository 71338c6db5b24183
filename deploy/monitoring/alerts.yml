# Alerts for Prometheus, which scrapes /metrics at the admin address. The first expects the job to be
# named weirgate.

groups:
  - name: weirgate
    rules:
      - alert: WeirgateDown
        expr: up{job="weirgate"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not respond."

      - alert: WeirgateStoreFailing
        expr: weirgate_store_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Redis is down or full, so on_store_failure applies. Run weirgate check --connect."

      - alert: WeirgateStoreLostData
        expr: weirgate_store_data_lost == 1
        labels: { severity: critical }
        annotations:
          summary: "Redis has lost data, so counters have started again. The status page has the details."

      - alert: WeirgateStoreSlow
        expr: sum without (cause) (rate(weirgate_store_failures_total{cause=~"late|overloaded"}[5m])) > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Redis replies too late, so some requests are decided without it."

      - alert: WeirgateRecordsStale
        expr: weirgate_registry_up == 0 and weirgate_store_up == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Changes of bans and overrides do not reach {{ $labels.instance }}."

      - alert: WeirgateStateFileFailing
        expr: weirgate_state_file_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The state file cannot be written, so a restart would lose use and bans."

      - alert: WeirgateUsageUnwritten
        expr: weirgate_usage_up == 0 and weirgate_store_up == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot write the usage record. Its log has the cause."

      - alert: WeirgateWebhooksWaiting
        expr: max by (job) (weirgate_webhooks_waiting) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Webhooks have not been delivered for half an hour."

      - alert: WeirgateRulesStale
        expr: weirgate_reload_failed == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The rules have an error, so older ones are in force, and a restart would fail."

      - alert: WeirgateEvicting
        expr: rate(weirgate_evictions_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Keys are dropped while they matter. Raise max_keys or max_bytes."

      - alert: WeirgateKeySetFailing
        expr: weirgate_jwks_up == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The key set cannot be fetched, so tokens of new keys count by address."

      - alert: WeirgateRefusingMost
        expr: |
          sum by (job, rule) (rate(weirgate_decisions_total{outcome="refused"}[5m]))
            / sum by (job, rule) (rate(weirgate_decisions_total[5m])) > 0.5
          and sum by (job, rule) (rate(weirgate_decisions_total{outcome="refused"}[5m])) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.rule }} refuses most requests: a flood, or all clients count as one."

      - alert: WeirgateUpstreamFailing
        expr: |
          rate(weirgate_upstream_failures_total[5m])
            / sum without (class) (rate(weirgate_requests_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The application fails over 5% of the requests at {{ $labels.instance }}."

      - alert: WeirgateEnvoyUnlimited
        expr: |
          rate(weirgate_envoy_unmatched_calls_total{cause="domain"}[5m]) > 0
          or rate(weirgate_envoy_calls_total{result="invalid"}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Envoy's calls are invalid or name an unknown domain, so their requests pass."

      - alert: WeirgateAccessLogDropping
        expr: rate(weirgate_access_log_lines_dropped_total[5m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The access log of {{ $labels.instance }} is losing lines."
