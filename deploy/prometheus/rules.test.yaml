# promtool test rules deploy/prometheus/rules.test.yaml
# Samples are a minute apart from time 0, so a failure in minute 10 has the timestamp 600.
rule_files: [rules.yaml]
evaluation_interval: 1m

tests:
  - name: the very first failure fires from the counters alone, and resolves
    interval: 1m
    input_series:
      - series: tailspan_subagents_total{job="tailspan", instance="a:9464", agent_type="Explore", outcome="error", error_type="api_error"}
        values: _x10 1x20
      - series: tailspan_runs_total{job="tailspan", instance="a:9464", outcome="error"}
        values: _x10 1x20
    alert_rule_test:
      - {eval_time: 9m, alertname: TailspanSubagentFailed, exp_alerts: []}
      - {eval_time: 9m, alertname: TailspanRunFailed, exp_alerts: []}
      - eval_time: 10m
        alertname: TailspanSubagentFailed
        exp_alerts: &subagent-failed
          - exp_labels: {job: tailspan, instance: "a:9464", agent_type: Explore, severity: warning}
            exp_annotations:
              summary: Subagent Explore failed on a:9464
              description: Search your traces for tailspan.outcome=error or tailspan.outcome=incomplete.
      - eval_time: 10m
        alertname: TailspanRunFailed
        exp_alerts: &run-failed
          - exp_labels: {job: tailspan, instance: "a:9464", severity: critical}
            exp_annotations:
              summary: A run failed or was cut off on a:9464
              description: Search your traces for tailspan.outcome=error or tailspan.outcome=incomplete.
      - {eval_time: 16m, alertname: TailspanSubagentFailed, exp_alerts: []}
      - {eval_time: 16m, alertname: TailspanRunFailed, exp_alerts: []}

  - name: a later failure fires from the counters alone
    interval: 1m
    input_series:
      - series: tailspan_subagents_total{job="tailspan", instance="a:9464", agent_type="Explore", outcome="error", error_type="api_error"}
        values: 1x19 2x10
      - series: tailspan_runs_total{job="tailspan", instance="a:9464", outcome="error"}
        values: 1x19 2x10
    alert_rule_test:
      - {eval_time: 19m, alertname: TailspanSubagentFailed, exp_alerts: []}
      - {eval_time: 19m, alertname: TailspanRunFailed, exp_alerts: []}
      - {eval_time: 20m, alertname: TailspanSubagentFailed, exp_alerts: *subagent-failed}
      - {eval_time: 20m, alertname: TailspanRunFailed, exp_alerts: *run-failed}
      - {eval_time: 26m, alertname: TailspanSubagentFailed, exp_alerts: []}
      - {eval_time: 26m, alertname: TailspanRunFailed, exp_alerts: []}

  - name: work that was cut off is a failure
    interval: 1m
    input_series:
      - series: tailspan_subagents_total{job="tailspan", instance="a:9464", agent_type="Explore", outcome="incomplete", error_type="incomplete"}
        values: _x10 1x5
      - series: tailspan_runs_total{job="tailspan", instance="a:9464", outcome="incomplete"}
        values: _x10 1x5
    alert_rule_test:
      - {eval_time: 11m, alertname: TailspanSubagentFailed, exp_alerts: *subagent-failed}
      - {eval_time: 11m, alertname: TailspanRunFailed, exp_alerts: *run-failed}

  - name: success and interruption are not
    interval: 1m
    input_series:
      - series: tailspan_subagents_total{job="tailspan", instance="a:9464", agent_type="Explore", outcome="ok"}
        values: 1+1x20
      - series: tailspan_subagents_total{job="tailspan", instance="a:9464", agent_type="Explore", outcome="interrupted"}
        values: 1+1x20
      - series: tailspan_runs_total{job="tailspan", instance="a:9464", outcome="ok"}
        values: 1+1x20
      - series: tailspan_runs_total{job="tailspan", instance="a:9464", outcome="interrupted"}
        values: 1+1x20
    alert_rule_test:
      - {eval_time: 1m, alertname: TailspanSubagentFailed, exp_alerts: []}
      - {eval_time: 1m, alertname: TailspanRunFailed, exp_alerts: []}
      - {eval_time: 15m, alertname: TailspanSubagentFailed, exp_alerts: []}
      - {eval_time: 15m, alertname: TailspanRunFailed, exp_alerts: []}

  - name: two causes make one alert
    interval: 1m
    input_series:
      - series: tailspan_subagents_total{job="tailspan", instance="a:9464", agent_type="Explore", outcome="error", error_type="api_error"}
        values: _x10 1x5
      - series: tailspan_subagents_total{job="tailspan", instance="a:9464", agent_type="Explore", outcome="error", error_type="max_turns"}
        values: _x10 1x5
      - series: tailspan_last_subagent_failure_timestamp_seconds{job="tailspan", instance="a:9464", agent_type="Explore"}
        values: _x10 600x5
    alert_rule_test:
      - {eval_time: 11m, alertname: TailspanSubagentFailed, exp_alerts: *subagent-failed}

  - name: a failure during downtime fires though the counter reads 1 before and after
    interval: 1m
    input_series:
      - series: tailspan_subagents_total{job="tailspan", instance="a:9464", agent_type="Explore", outcome="error", error_type="api_error"}
        values: 1x19 stale 1x10
      - series: tailspan_last_subagent_failure_timestamp_seconds{job="tailspan", instance="a:9464", agent_type="Explore"}
        values: 0x19 stale 1260x10
      - series: tailspan_runs_total{job="tailspan", instance="a:9464", outcome="error"}
        values: 1x19 stale 1x10
      - series: tailspan_last_run_failure_timestamp_seconds{job="tailspan", instance="a:9464"}
        values: 0x19 stale 1260x10
    alert_rule_test:
      - {eval_time: 20m, alertname: TailspanSubagentFailed, exp_alerts: []}
      - {eval_time: 20m, alertname: TailspanRunFailed, exp_alerts: []}
      - {eval_time: 22m, alertname: TailspanSubagentFailed, exp_alerts: *subagent-failed}
      - {eval_time: 22m, alertname: TailspanRunFailed, exp_alerts: *run-failed}
      - {eval_time: 28m, alertname: TailspanSubagentFailed, exp_alerts: []}
      - {eval_time: 28m, alertname: TailspanRunFailed, exp_alerts: []}

  - name: a restart with no new failure is quiet
    interval: 1m
    input_series:
      - series: tailspan_subagents_total{job="tailspan", instance="a:9464", agent_type="Explore", outcome="error", error_type="api_error"}
        values: 3x19 stale
      - series: tailspan_last_subagent_failure_timestamp_seconds{job="tailspan", instance="a:9464", agent_type="Explore"}
        values: 0x19 stale
      - series: tailspan_runs_total{job="tailspan", instance="a:9464", outcome="error"}
        values: 3x19 stale
      - series: tailspan_last_run_failure_timestamp_seconds{job="tailspan", instance="a:9464"}
        values: 0x19 stale
    alert_rule_test:
      - {eval_time: 21m, alertname: TailspanSubagentFailed, exp_alerts: []}
      - {eval_time: 21m, alertname: TailspanRunFailed, exp_alerts: []}
      - {eval_time: 25m, alertname: TailspanSubagentFailed, exp_alerts: []}
      - {eval_time: 25m, alertname: TailspanRunFailed, exp_alerts: []}

  - name: a failure in the last scrape before a pod goes away keeps firing
    interval: 1m
    input_series:
      - series: tailspan_subagents_total{job="tailspan", instance="a:9464", agent_type="Explore", outcome="error", error_type="api_error"}
        values: _x10 1 stale
      - series: tailspan_runs_total{job="tailspan", instance="a:9464", outcome="error"}
        values: _x10 1 stale
    alert_rule_test:
      - {eval_time: 13m, alertname: TailspanSubagentFailed, exp_alerts: *subagent-failed}
      - {eval_time: 13m, alertname: TailspanRunFailed, exp_alerts: *run-failed}

  - name: old failures do not page a Prometheus that has just begun to scrape
    interval: 1m
    input_series:
      - series: tailspan_subagents_total{job="tailspan", instance="a:9464", agent_type="Explore", outcome="error", error_type="api_error"}
        values: _x60 20x20
      - series: tailspan_last_subagent_failure_timestamp_seconds{job="tailspan", instance="a:9464", agent_type="Explore"}
        values: _x60 600x20
      - series: tailspan_runs_total{job="tailspan", instance="a:9464", outcome="error"}
        values: _x60 20x20
      - series: tailspan_last_run_failure_timestamp_seconds{job="tailspan", instance="a:9464"}
        values: _x60 600x20
    alert_rule_test:
      - {eval_time: 61m, alertname: TailspanSubagentFailed, exp_alerts: []}
      - {eval_time: 61m, alertname: TailspanRunFailed, exp_alerts: []}
      - {eval_time: 70m, alertname: TailspanSubagentFailureRatioHigh, exp_alerts: []}

  - name: a missed scrape does not repeat an old failure
    interval: 1m
    input_series:
      - series: tailspan_subagents_total{job="tailspan", instance="a:9464", agent_type="Explore", outcome="error", error_type="api_error"}
        values: 1x19 stale 1x10
      - series: tailspan_last_subagent_failure_timestamp_seconds{job="tailspan", instance="a:9464", agent_type="Explore"}
        values: 0x19 stale 0x10
      - series: tailspan_runs_total{job="tailspan", instance="a:9464", outcome="error"}
        values: 1x19 stale 1x10
      - series: tailspan_last_run_failure_timestamp_seconds{job="tailspan", instance="a:9464"}
        values: 0x19 stale 0x10
    alert_rule_test:
      - {eval_time: 25m, alertname: TailspanSubagentFailed, exp_alerts: []}
      - {eval_time: 25m, alertname: TailspanRunFailed, exp_alerts: []}

  - name: half of the subagents fail
    interval: 1m
    input_series:
      - series: tailspan_subagents_total{job="tailspan", instance="a:9464", agent_type="Explore", outcome="error", error_type="api_error"}
        values: 1+1x60
      - series: tailspan_subagents_total{job="tailspan", instance="a:9464", agent_type="Explore", outcome="ok"}
        values: 1+1x60
    alert_rule_test:
      - {eval_time: 3m, alertname: TailspanSubagentFailureRatioHigh, exp_alerts: []}
      - eval_time: 45m
        alertname: TailspanSubagentFailureRatioHigh
        exp_alerts: &ratio-high
          - exp_labels: {job: tailspan, agent_type: Explore, severity: critical}
            exp_annotations:
              summary: 50% of Explore subagents failed in 30 minutes
              description: The error_type label of tailspan_subagents_total gives the causes.

  - name: a burst that is over before the first scrape counts toward the ratio
    interval: 1m
    input_series:
      - series: tailspan_subagents_total{job="tailspan", instance="a:9464", agent_type="Explore", outcome="error", error_type="api_error"}
        values: _x10 6x10
      - series: tailspan_last_subagent_failure_timestamp_seconds{job="tailspan", instance="a:9464", agent_type="Explore"}
        values: _x10 600x10
      - series: tailspan_subagents_total{job="tailspan", instance="a:9464", agent_type="Explore", outcome="ok"}
        values: _x10 6x10
    alert_rule_test:
      - {eval_time: 16m, alertname: TailspanSubagentFailureRatioHigh, exp_alerts: *ratio-high}

  - name: one failure in ten is not a high ratio
    interval: 1m
    input_series:
      - series: tailspan_subagents_total{job="tailspan", instance="a:9464", agent_type="Explore", outcome="error", error_type="api_error"}
        values: 1+1x60
      - series: tailspan_subagents_total{job="tailspan", instance="a:9464", agent_type="Explore", outcome="ok"}
        values: 9+9x60
    alert_rule_test:
      - {eval_time: 45m, alertname: TailspanSubagentFailureRatioHigh, exp_alerts: []}

  - name: two subagents are too few for a ratio
    interval: 1m
    input_series:
      - series: tailspan_subagents_total{job="tailspan", instance="a:9464", agent_type="Explore", outcome="error", error_type="api_error"}
        values: 1x20
      - series: tailspan_subagents_total{job="tailspan", instance="a:9464", agent_type="Explore", outcome="ok"}
        values: 1x20
    alert_rule_test:
      - {eval_time: 15m, alertname: TailspanSubagentFailureRatioHigh, exp_alerts: []}

  - name: a subagent runs long, then ends
    interval: 1m
    input_series:
      - series: tailspan_oldest_open_subagent_seconds{job="tailspan", instance="a:9464"}
        values: 0+60x35 0x5
    alert_rule_test:
      - {eval_time: 29m, alertname: TailspanSubagentRunningLong, exp_alerts: []}
      - eval_time: 31m
        alertname: TailspanSubagentRunningLong
        exp_alerts:
          - exp_labels: {job: tailspan, instance: "a:9464", severity: warning}
            exp_annotations:
              summary: A subagent on a:9464 has been running for over 30 minutes
              description: "`tailspan show --follow` on its input shows what it is doing."
      - {eval_time: 37m, alertname: TailspanSubagentRunningLong, exp_alerts: []}

  - name: an outage fires until the outbox drains
    interval: 1m
    input_series:
      - series: tailspan_export_failures_total{job="tailspan", instance="a:9464"}
        values: 0+2x20 40x10
      - series: tailspan_outbox_spans{job="tailspan", instance="a:9464"}
        values: 50x20 0x10
    alert_rule_test:
      - {eval_time: 4m, alertname: TailspanExportsFailing, exp_alerts: []}
      - eval_time: 10m
        alertname: TailspanExportsFailing
        exp_alerts:
          - exp_labels: {job: tailspan, instance: "a:9464", severity: warning}
            exp_annotations:
              summary: tailspan on a:9464 cannot deliver spans
              description: It keeps them and tries again. `tailspan status` gives the last error.
      - {eval_time: 22m, alertname: TailspanExportsFailing, exp_alerts: []}

  - name: one failed export on a busy daemon is no outage
    interval: 1m
    input_series:
      - series: tailspan_export_failures_total{job="tailspan", instance="a:9464"}
        values: 0x9 1x20
      - series: tailspan_outbox_spans{job="tailspan", instance="a:9464"}
        values: 5x30
    alert_rule_test:
      - {eval_time: 14m, alertname: TailspanExportsFailing, exp_alerts: []}
      - {eval_time: 15m, alertname: TailspanExportsFailing, exp_alerts: []}

  - name: the backend rejects spans
    interval: 1m
    input_series:
      - series: tailspan_spans_rejected_total{job="tailspan", instance="a:9464"}
        values: 0x9 3x30
    alert_rule_test:
      - {eval_time: 9m, alertname: TailspanSpansRejected, exp_alerts: []}
      - eval_time: 11m
        alertname: TailspanSpansRejected
        exp_alerts:
          - exp_labels: {job: tailspan, instance: "a:9464", severity: warning}
            exp_annotations:
              summary: The backend rejected spans from a:9464
              description: They are not sent again. tailspan's log gives the backend's reason.
      - {eval_time: 30m, alertname: TailspanSpansRejected, exp_alerts: []}

  - name: a backlog that lasts
    interval: 1m
    input_series:
      - series: tailspan_unread_bytes{job="tailspan", instance="a:9464"}
        values: 20971520x15 300x5
    alert_rule_test:
      - {eval_time: 9m, alertname: TailspanInputBehind, exp_alerts: []}
      - eval_time: 11m
        alertname: TailspanInputBehind
        exp_alerts:
          - exp_labels: {job: tailspan, instance: "a:9464", severity: warning}
            exp_annotations:
              summary: tailspan on a:9464 is 20MiB behind its input
              description: Reading pauses while the outbox or the disk is full. See `tailspan status`.
      - {eval_time: 17m, alertname: TailspanInputBehind, exp_alerts: []}

  - name: tailspan stops answering
    interval: 1m
    input_series:
      - series: up{job="tailspan", instance="a:9464"}
        values: 1x9 0x10
    alert_rule_test:
      - {eval_time: 12m, alertname: TailspanDown, exp_alerts: []}
      - eval_time: 16m
        alertname: TailspanDown
        exp_alerts:
          - exp_labels: {job: tailspan, instance: "a:9464", severity: critical}
            exp_annotations:
              summary: tailspan on a:9464 is down
              description: Failures go unreported until it is back, when it reads what it missed.

  - name: a Job ends and its target goes away
    interval: 1m
    input_series:
      - series: up{job="tailspan", instance="a:9464"}
        values: 1x9 0 stale
    alert_rule_test:
      - {eval_time: 16m, alertname: TailspanDown, exp_alerts: []}
      - {eval_time: 30m, alertname: TailspanDown, exp_alerts: []}

  - name: a stall and a loop each fire for five minutes
    interval: 1m
    input_series:
      - series: tailspan_last_stall_timestamp_seconds{job="tailspan", instance="a:9464", agent_type="Explore"}
        values: _x10 600x20
      - series: tailspan_last_loop_timestamp_seconds{job="tailspan", instance="a:9464", agent_type="Plan", tool="Bash"}
        values: _x10 600x20
    alert_rule_test:
      - {eval_time: 9m, alertname: TailspanRunStalled, exp_alerts: []}
      - {eval_time: 9m, alertname: TailspanAgentLooping, exp_alerts: []}
      - eval_time: 10m
        alertname: TailspanRunStalled
        exp_alerts:
          - exp_labels: {job: tailspan, instance: "a:9464", agent_type: Explore, severity: warning}
            exp_annotations:
              summary: Agent Explore on a:9464 has stalled, waiting for the model
              description: "`tailspan status` there lists the open runs."
      - eval_time: 10m
        alertname: TailspanAgentLooping
        exp_alerts:
          - exp_labels: {job: tailspan, instance: "a:9464", agent_type: Plan, tool: Bash, severity: warning}
            exp_annotations:
              summary: Agent Plan on a:9464 keeps repeating a failing Bash call
              description: "`tailspan status` there lists the open runs."
      - {eval_time: 16m, alertname: TailspanRunStalled, exp_alerts: []}
      - {eval_time: 16m, alertname: TailspanAgentLooping, exp_alerts: []}

  - name: a gateway drops spans, whether its counter starts at 0 or is born with the failure
    interval: 1m
    input_series:
      - series: otelcol_exporter_send_failed_spans{job="tailspan-gateway", instance="a:8888"}
        values: 0x19 49x30
      - series: otelcol_exporter_send_failed_spans{job="tailspan-gateway", instance="b:8888"}
        values: _x20 49x30
      - series: otelcol_exporter_send_failed_spans{job="another-collector", instance="c:8888"}
        values: _x20 49x30
      - series: otelcol_exporter_send_failed_spans{job="tailspan-gateway", instance="no-queue:8888"}
        values: _x20 49x30
      - series: otelcol_exporter_queue_capacity{job="tailspan-gateway", instance="a:8888"}
        values: 1000x50
      - series: otelcol_exporter_queue_capacity{job="tailspan-gateway", instance="b:8888"}
        values: 1000x50
      - series: otelcol_exporter_queue_capacity{job="another-collector", instance="c:8888"}
        values: 1000x50
    alert_rule_test:
      - {eval_time: 19m, alertname: TailspanGatewayDroppingSpans, exp_alerts: []}
      - eval_time: 20m
        alertname: TailspanGatewayDroppingSpans
        exp_alerts:
          - exp_labels: {job: tailspan-gateway, instance: "a:8888", severity: critical}
            exp_annotations:
              summary: The gateway on a:8888 drops spans that its backend refuses
              description: &lost They are lost. Stop the gateway, so that each tailspan keeps its spans, and see its log for the reason.
          - exp_labels: {job: tailspan-gateway, instance: "b:8888", severity: critical}
            exp_annotations:
              summary: The gateway on b:8888 drops spans that its backend refuses
              description: *lost
      - {eval_time: 36m, alertname: TailspanGatewayDroppingSpans, exp_alerts: []}

  - name: a gateway's queue fills and drains
    interval: 1m
    input_series:
      - series: otelcol_exporter_queue_size{job="tailspan-gateway", instance="a:8888"}
        values: 10x9 600x9 0x5
      - series: otelcol_exporter_queue_capacity{job="tailspan-gateway", instance="a:8888"}
        values: 1000x25
    alert_rule_test:
      - {eval_time: 14m, alertname: TailspanGatewayQueueFilling, exp_alerts: []}
      - eval_time: 15m
        alertname: TailspanGatewayQueueFilling
        exp_alerts:
          - exp_labels: {job: tailspan-gateway, instance: "a:8888", severity: warning}
            exp_annotations:
              summary: The queue of the gateway on a:8888 is 60% full
              description: Its backend is down or slow. Once the queue is full, spans wait in each tailspan's outbox.
      - {eval_time: 21m, alertname: TailspanGatewayQueueFilling, exp_alerts: []}
