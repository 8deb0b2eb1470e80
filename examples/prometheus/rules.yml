# Test with: promtool test rules rules.test.yml
groups:
  - name: tokenwait-requests
    rules:
      # Abandoned waits are only lower bounds, so they may raise the percentile but never lower it.
      - record: replica:tokenwait_ttft_seconds:p99_5m
        expr: |
          histogram_quantile(0.99, sum by (replica, le) (rate(tokenwait_ttft_seconds_bucket{first_token="true"}[5m])))
          > histogram_quantile(0.99, sum by (replica, le) (rate(tokenwait_ttft_seconds_bucket[5m])))
          or histogram_quantile(0.99, sum by (replica, le) (rate(tokenwait_ttft_seconds_bucket[5m]))) > 0

      - record: replica_cause:tokenwait_slow_requests:increase5m
        expr: sum by (replica, cause) (increase(tokenwait_slow_requests_total[5m]))

      - record: replica_cause_holder:tokenwait_slow_requests_waiting:sum5m
        expr: sum by (replica, cause, holder) (sum_over_time(tokenwait_slow_requests_waiting[5m]))

      # The share of requests that miss their own TTFT target. Each counts while it still waits. The least denominator
      # keeps a few slow requests on a quiet replica from passing for an incident.
      - record: replica:tokenwait_slow_requests:ratio1m
        expr: |
          clamp_max(sum by (replica) (increase(tokenwait_slow_requests_total[1m]))
          / clamp_min(sum by (replica) (increase(tokenwait_requests_sent_total[1m])), 10), 1)
      - record: replica:tokenwait_slow_requests:ratio5m
        expr: |
          clamp_max(sum by (replica) (increase(tokenwait_slow_requests_total[5m]))
          / clamp_min(sum by (replica) (increase(tokenwait_requests_sent_total[5m])), 50), 1)
      - record: replica:tokenwait_slow_requests:ratio1h
        expr: |
          clamp_max(sum by (replica) (increase(tokenwait_slow_requests_total[1h]))
          / clamp_min(sum by (replica) (increase(tokenwait_requests_sent_total[1h])), 500), 1)

      # The objective is that 99% meet the target, so the error budget is 1%. Each alert needs a burn rate over two
      # windows: the long one shows that it matters, and the short one that it still goes on.
      - alert: TokenwaitTtftBudgetBurning # at 14.4 times the budget
        expr: replica:tokenwait_slow_requests:ratio5m > 0.144 and replica:tokenwait_slow_requests:ratio1m > 0.144
        labels: { severity: critical }
        annotations:
          summary: &slow-requests >-
            {{ $value | humanizePercentage }} of requests to {{ or $labels.replica "the proxy" }} miss the TTFT target.
            {{- range printf "topk(1, replica_cause:tokenwait_slow_requests:increase5m{replica=%q})" $labels.replica | query }}
            The commonest cause is {{ .Labels.cause }}.
            {{- range printf "topk(1, replica_cause_holder:tokenwait_slow_requests_waiting:sum5m{replica=%q, cause=%q} > 0)" $labels.replica .Labels.cause | query }}
            {{- with .Labels.holder }} The holder is {{ . }}.{{ end }}{{ end }}{{ end }}

      - alert: TokenwaitTtftOverTarget # at the budget, which is to say that P99 is over the target
        expr: replica:tokenwait_slow_requests:ratio1h > 0.01 and replica:tokenwait_slow_requests:ratio5m > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: *slow-requests

      - alert: TokenwaitTtftVeryHigh
        expr: replica:tokenwait_ttft_seconds:p99_5m > 10
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: P99 TTFT on {{ or $labels.replica "the proxy" }} is {{ $value | humanizeDuration }}.

      - alert: TokenwaitEngineStuck
        expr: max by (replica) (tokenwait_engine_stuck_seconds) > 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.replica }} has work, but has made no step for {{ $value | humanizeDuration }}."

      # A request that still waits for its first token is in no histogram.
      - alert: TokenwaitRequestWaiting
        expr: max by (replica) (tokenwait_oldest_waiting_seconds) > 30
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: A request to {{ $labels.replica }} has waited {{ $value | humanizeDuration }} for its first token.

      - alert: TokenwaitRequestsFailing
        expr: |
          sum by (replica) (rate(tokenwait_requests_total{outcome=~"upstream_error|truncated|timeout"}[5m]))
          / sum by (replica) (rate(tokenwait_requests_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: '{{ $value | humanizePercentage }} of requests to {{ or $labels.replica "the proxy" }} fail.'

      # Refused requests, and abandoned ones that are not streams, are in no percentile. Overload can hide in them.
      - alert: TokenwaitRequestsUnserved
        expr: |
          sum(rate(tokenwait_requests_total{outcome=~"rejected|client_closed"}[5m]))
          / sum(rate(tokenwait_requests_total[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are refused or abandoned."

  - name: tokenwait-itself
    rules:
      - alert: TokenwaitDown
        expr: up{job="tokenwait"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Prometheus cannot scrape {{ $labels.instance }}.

      - alert: TokenwaitDroppingTraces
        expr: increase(tokenwait_export_dropped_requests_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is losing traces on their way to {{ $labels.exporter }}."

      - alert: TokenwaitRequestsUnobserved
        expr: increase(tokenwait_unobserved_requests_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} forwarded requests with no span. Its worker thread is short of CPU, or was replaced."

      - alert: TokenwaitScrapesFailing
        expr: increase(tokenwait_scrape_failures_total[2m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot read scheduler or GPU state. Its log names the source."

      - alert: TokenwaitInternalErrors
        expr: increase(tokenwait_internal_errors_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} lost telemetry to a bug. Its log says where."
