rule_files: [rules.yml]
evaluation_interval: 30s
group_eval_order: [tokenwait-requests, tokenwait-itself]

tests:
  - name: abandoned waits raise P99, and never lower it
    interval: 1m
    input_series:
      # All that were served were fast, and as many gave up after 20 to 30 s.
      - { series: 'tokenwait_ttft_seconds_bucket{replica="raised", first_token="true", le="1"}', values: 0+100x20 }
      - { series: 'tokenwait_ttft_seconds_bucket{replica="raised", first_token="true", le="20"}', values: 0+100x20 }
      - { series: 'tokenwait_ttft_seconds_bucket{replica="raised", first_token="true", le="30"}', values: 0+100x20 }
      - { series: 'tokenwait_ttft_seconds_bucket{replica="raised", first_token="true", le="+Inf"}', values: 0+100x20 }
      - { series: 'tokenwait_ttft_seconds_bucket{replica="raised", first_token="false", le="1"}', values: 0+0x20 }
      - { series: 'tokenwait_ttft_seconds_bucket{replica="raised", first_token="false", le="20"}', values: 0+0x20 }
      - { series: 'tokenwait_ttft_seconds_bucket{replica="raised", first_token="false", le="30"}', values: 0+100x20 }
      - { series: 'tokenwait_ttft_seconds_bucket{replica="raised", first_token="false", le="+Inf"}', values: 0+100x20 }
      # The few that were served waited 20 to 30 s, and a thousand times as many gave up within 1 s.
      - { series: 'tokenwait_ttft_seconds_bucket{replica="kept", first_token="true", le="1"}', values: 0+0x20 }
      - { series: 'tokenwait_ttft_seconds_bucket{replica="kept", first_token="true", le="20"}', values: 0+0x20 }
      - { series: 'tokenwait_ttft_seconds_bucket{replica="kept", first_token="true", le="30"}', values: 0+1x20 }
      - { series: 'tokenwait_ttft_seconds_bucket{replica="kept", first_token="true", le="+Inf"}', values: 0+1x20 }
      - { series: 'tokenwait_ttft_seconds_bucket{replica="kept", first_token="false", le="1"}', values: 0+1000x20 }
      - { series: 'tokenwait_ttft_seconds_bucket{replica="kept", first_token="false", le="20"}', values: 0+1000x20 }
      - { series: 'tokenwait_ttft_seconds_bucket{replica="kept", first_token="false", le="30"}', values: 0+1000x20 }
      - { series: 'tokenwait_ttft_seconds_bucket{replica="kept", first_token="false", le="+Inf"}', values: 0+1000x20 }
      # None was served.
      - { series: 'tokenwait_ttft_seconds_bucket{replica="none", first_token="true", le="20"}', values: 0+0x20 }
      - { series: 'tokenwait_ttft_seconds_bucket{replica="none", first_token="true", le="+Inf"}', values: 0+0x20 }
      - { series: 'tokenwait_ttft_seconds_bucket{replica="none", first_token="false", le="20"}', values: 0+9x20 }
      - { series: 'tokenwait_ttft_seconds_bucket{replica="none", first_token="false", le="+Inf"}', values: 0+9x20 }
      - { series: 'tokenwait_ttft_seconds_bucket{replica="fast", first_token="true", le="1"}', values: 0+100x20 }
      - { series: 'tokenwait_ttft_seconds_bucket{replica="fast", first_token="true", le="+Inf"}', values: 0+100x20 }
    alert_rule_test:
      - eval_time: 15m
        alertname: TokenwaitTtftVeryHigh
        exp_alerts:
          - exp_labels: { severity: critical, replica: raised }
            exp_annotations: { summary: P99 TTFT on raised is 29.8s. }
          - exp_labels: { severity: critical, replica: kept }
            exp_annotations: { summary: P99 TTFT on kept is 29.9s. }
          - exp_labels: { severity: critical, replica: none }
            exp_annotations: { summary: P99 TTFT on none is 19.8s. }

  - name: a flood after a calm hour fires within two minutes, names its cause and holder, and clears when it ends
    interval: 30s
    input_series:
      - { series: 'tokenwait_requests_sent_total{replica="a"}', values: 0+100x140 }
      - {
          series: 'tokenwait_slow_requests_total{replica="a", cause="queue_saturation"}',
          values: 0+0x120 100+100x7 800+0x11,
        }
      - { series: 'tokenwait_slow_requests_total{replica="a", cause="long_prompt"}', values: 0+0x140 }
      - {
          series: 'tokenwait_slow_requests_waiting{replica="a", cause="queue_saturation", holder="batch"}',
          values: _x121 90+0x7,
        }
      - {
          series: 'tokenwait_slow_requests_waiting{replica="a", cause="queue_saturation", holder="chat"}',
          values: _x121 5+0x7,
        }
    alert_rule_test:
      - { eval_time: 60m, alertname: TokenwaitTtftBudgetBurning, exp_alerts: [] }
      - eval_time: 61m
        alertname: TokenwaitTtftBudgetBurning
        exp_alerts:
          - exp_labels: { severity: critical, replica: a }
            exp_annotations:
              summary: 20% of requests to a miss the TTFT target. The commonest cause is queue_saturation. The holder is batch.
      - { eval_time: 66m, alertname: TokenwaitTtftBudgetBurning, exp_alerts: [] }

  - name: a slow burn is a warning with its cause, and neither calm traffic nor a stray request is anything
    interval: 30s
    input_series:
      - { series: 'tokenwait_requests_sent_total{replica="a"}', values: 0+100x40 }
      - { series: 'tokenwait_slow_requests_total{replica="a", cause="kv_pressure"}', values: 0+9x40 }
      - { series: 'tokenwait_slow_requests_total{replica="a", cause="long_prompt"}', values: 0+1x40 }
      - { series: 'tokenwait_requests_sent_total{replica="busy"}', values: 0+4000x40 }
      - { series: 'tokenwait_slow_requests_total{replica="busy", cause="cache_miss"}', values: 0+20x40 }
      - { series: 'tokenwait_requests_sent_total{replica="quiet"}', values: 0+0.1x40 }
      - { series: 'tokenwait_slow_requests_total{replica="quiet", cause="long_prompt"}', values: 0+0.1x40 }
    alert_rule_test:
      - { eval_time: 15m, alertname: TokenwaitTtftBudgetBurning, exp_alerts: [] }
      - eval_time: 15m
        alertname: TokenwaitTtftOverTarget
        exp_alerts:
          - exp_labels: { severity: warning, replica: a }
            exp_annotations: { summary: 10% of requests to a miss the TTFT target. The commonest cause is kv_pressure. }

  - name: a stuck engine is reported while no request ends
    interval: 1m
    input_series:
      - { series: 'tokenwait_engine_stuck_seconds{replica="a"}', values: 0 45 105 165 0 }
      - { series: 'tokenwait_engine_stuck_seconds{replica="b"}', values: 0+0x4 }
      - { series: 'tokenwait_oldest_waiting_seconds{replica="a"}', values: 0 45 105 165 0 }
      - { series: 'tokenwait_oldest_waiting_seconds{replica="b"}', values: 2+0x4 }
    alert_rule_test:
      - eval_time: 2m
        alertname: TokenwaitEngineStuck
        exp_alerts:
          - exp_labels: { severity: critical, replica: a }
            exp_annotations: { summary: "a has work, but has made no step for 1m 45s." }
      - eval_time: 2m
        alertname: TokenwaitRequestWaiting
        exp_alerts:
          - exp_labels: { severity: warning, replica: a }
            exp_annotations: { summary: A request to a has waited 1m 45s for its first token. }
      - { eval_time: 4m, alertname: TokenwaitEngineStuck, exp_alerts: [] }

  - name: failures are told from refusals
    interval: 1m
    input_series:
      - { series: 'tokenwait_requests_total{replica="a", outcome="ok"}', values: 0+90x20 }
      - { series: 'tokenwait_requests_total{replica="a", outcome="timeout"}', values: 0+10x20 }
      - { series: 'tokenwait_requests_total{replica="b", outcome="ok"}', values: 0+20x20 }
      - { series: 'tokenwait_requests_total{replica="b", outcome="timeout"}', values: 0+0x20 }
      - { series: 'tokenwait_requests_total{replica="b", outcome="rejected"}', values: 0+80x20 }
    alert_rule_test:
      - eval_time: 15m
        alertname: TokenwaitRequestsFailing
        exp_alerts:
          - exp_labels: { severity: critical, replica: a }
            exp_annotations: { summary: 10% of requests to a fail. }
      - eval_time: 15m
        alertname: TokenwaitRequestsUnserved
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: 40% of requests are refused or abandoned. }

  - name: the proxy's own troubles are reported, and a brief scrape failure is not
    interval: 30s
    input_series:
      - { series: 'up{job="tokenwait", instance="p"}', values: 1 0+0x30 }
      - { series: 'up{job="tokenwait", instance="q"}', values: 1+0x30 }
      - { series: 'tokenwait_export_dropped_requests_total{instance="q", exporter="otlp"}', values: 0 1+0x30 }
      - { series: 'tokenwait_export_dropped_requests_total{instance="q", exporter="record"}', values: 0+0x30 }
      - { series: 'tokenwait_unobserved_requests_total{instance="q"}', values: 0 1+0x30 }
      - { series: 'tokenwait_internal_errors_total{instance="q"}', values: 0 1+0x30 }
      - { series: 'tokenwait_scrape_failures_total{instance="q"}', values: 0+6x30 }
      - { series: 'tokenwait_scrape_failures_total{instance="r"}', values: 0+0x25 9+0x5 }
    alert_rule_test:
      - eval_time: 2m
        alertname: TokenwaitDown
        exp_alerts:
          - exp_labels: { severity: critical, job: tokenwait, instance: p }
            exp_annotations: { summary: Prometheus cannot scrape p. }
      - eval_time: 2m
        alertname: TokenwaitDroppingTraces
        exp_alerts:
          - exp_labels: { severity: warning, instance: q, exporter: otlp }
            exp_annotations: { summary: q is losing traces on their way to otlp. }
      - eval_time: 2m
        alertname: TokenwaitRequestsUnobserved
        exp_alerts:
          - exp_labels: { severity: warning, instance: q }
            exp_annotations:
              summary: q forwarded requests with no span. Its worker thread is short of CPU, or was replaced.
      - eval_time: 2m
        alertname: TokenwaitInternalErrors
        exp_alerts:
          - exp_labels: { severity: warning, instance: q }
            exp_annotations: { summary: q lost telemetry to a bug. Its log says where. }
      - eval_time: 14m
        alertname: TokenwaitScrapesFailing
        exp_alerts:
          - exp_labels: { severity: warning, instance: q }
            exp_annotations: { summary: q cannot read scheduler or GPU state. Its log names the source. }
      - { eval_time: 14m, alertname: TokenwaitInternalErrors, exp_alerts: [] }
