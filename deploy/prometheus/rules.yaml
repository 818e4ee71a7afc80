groups:
  # tailspan's counters restart with it, and a series is born at 1, which increase() cannot see.
  # So a failure shows in one of three ways:
  #   1. a counter rose;
  #   2. a counter was born, unless its failure is old and only the scraping is new;
  #   3. the latest failure is recent, for a counter that reads 1 on both sides of a restart.
  - name: tailspan-agents
    rules:
      - alert: TailspanSubagentFailed
        expr: |
          sum without (outcome, error_type) (
            increase(tailspan_subagents_total{outcome=~"error|incomplete"}[5m]) > 0
          )
          or (
            sum without (outcome, error_type) (
              last_over_time(tailspan_subagents_total{outcome=~"error|incomplete"}[5m]) > 0
              unless tailspan_subagents_total offset 5m
            )
            unless time() - max_over_time(tailspan_last_subagent_failure_timestamp_seconds[5m]) >= 300
          )
          or time() - max_over_time(tailspan_last_subagent_failure_timestamp_seconds[5m]) < 300
        labels:
          severity: warning
        annotations:
          summary: Subagent {{ $labels.agent_type }} failed on {{ $labels.instance }}
          description: Search your traces for tailspan.outcome=error or tailspan.outcome=incomplete.

      - alert: TailspanRunFailed
        expr: |
          sum without (outcome) (
            increase(tailspan_runs_total{outcome=~"error|incomplete"}[5m]) > 0
          )
          or (
            sum without (outcome) (
              last_over_time(tailspan_runs_total{outcome=~"error|incomplete"}[5m]) > 0
              unless tailspan_runs_total offset 5m
            )
            unless time() - max_over_time(tailspan_last_run_failure_timestamp_seconds[5m]) >= 300
          )
          or time() - max_over_time(tailspan_last_run_failure_timestamp_seconds[5m]) < 300
        labels:
          severity: critical
        annotations:
          summary: A run failed or was cut off on {{ $labels.instance }}
          description: Search your traces for tailspan.outcome=error or tailspan.outcome=incomplete.

      # A series born inside the window counts in full.
      - record: tailspan:subagents:increase30m
        expr: |
          sum by (job, agent_type, outcome) (
            (last_over_time(tailspan_subagents_total[30m]) unless last_over_time(tailspan_subagents_total[1h] offset 30m))
            or increase(tailspan_subagents_total[30m])
          )

      - alert: TailspanSubagentFailureRatioHigh
        expr: |
          (
            sum without (outcome) (tailspan:subagents:increase30m{outcome=~"error|incomplete"})
            / (sum without (outcome) (tailspan:subagents:increase30m) >= 10)
          ) > 0.25
          unless time() - max by (job, agent_type) (tailspan_last_subagent_failure_timestamp_seconds) >= 1800
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.agent_type }} subagents failed in 30 minutes"
          description: The error_type label of tailspan_subagents_total gives the causes.

      - alert: TailspanRunStalled
        expr: time() - max_over_time(tailspan_last_stall_timestamp_seconds[5m]) < 300
        labels:
          severity: warning
        annotations:
          summary: Agent {{ $labels.agent_type }} on {{ $labels.instance }} has stalled, waiting for {{ or $labels.tool "the model" }}
          description: "`tailspan status` there lists the open runs."

      - alert: TailspanAgentLooping
        expr: time() - max_over_time(tailspan_last_loop_timestamp_seconds[5m]) < 300
        labels:
          severity: warning
        annotations:
          summary: Agent {{ $labels.agent_type }} on {{ $labels.instance }} keeps repeating a failing {{ $labels.tool }} call
          description: "`tailspan status` there lists the open runs."

      - alert: TailspanSubagentRunningLong
        expr: tailspan_oldest_open_subagent_seconds > 1800
        labels:
          severity: warning
        annotations:
          summary: A subagent on {{ $labels.instance }} has been running for over 30 minutes
          description: "`tailspan show --follow` on its input shows what it is doing."

  - name: tailspan-daemon
    rules:
      - alert: TailspanExportsFailing
        expr: increase(tailspan_export_failures_total[5m]) > 0 and tailspan_outbox_spans > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: tailspan on {{ $labels.instance }} cannot deliver spans
          description: It keeps them and tries again. `tailspan status` gives the last error.

      - alert: TailspanSpansRejected
        expr: increase(tailspan_spans_rejected_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: The backend rejected spans from {{ $labels.instance }}
          description: They are not sent again. tailspan's log gives the backend's reason.

      - alert: TailspanInputBehind
        expr: tailspan_unread_bytes > 10 * 1024 * 1024
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: tailspan on {{ $labels.instance }} is {{ $value | humanize1024 }}B behind its input
          description: Reading pauses while the outbox or the disk is full. See `tailspan status`.

      # No absent(): the target of a Job that has ended goes away, and that is no fault.
      - alert: TailspanDown
        expr: up{job="tailspan"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: tailspan on {{ $labels.instance }} is down
          description: Failures go unreported until it is back, when it reads what it missed.

  # For the Collector of ../collector/gateway.yaml, scraped on port 8888.
  - name: tailspan-gateway
    rules:
      # The counter can be born with its first failure. With no queue, a failure goes back to tailspan and is no loss.
      - alert: TailspanGatewayDroppingSpans
        expr: |
          (
            increase(otelcol_exporter_send_failed_spans[15m]) > 0
            or (
              otelcol_exporter_send_failed_spans > 0
              unless last_over_time(otelcol_exporter_send_failed_spans[1h] offset 15m)
            )
          )
          and on (job, instance, exporter) otelcol_exporter_queue_capacity{job="tailspan-gateway"}
        labels:
          severity: critical
        annotations:
          summary: The gateway on {{ $labels.instance }} drops spans that its backend refuses
          description: They are lost. Stop the gateway, so that each tailspan keeps its spans, and see its log for the reason.

      - alert: TailspanGatewayQueueFilling
        expr: otelcol_exporter_queue_size{job="tailspan-gateway"} / otelcol_exporter_queue_capacity > 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The queue of the gateway on {{ $labels.instance }} is {{ $value | humanizePercentage }} full
          description: Its backend is down or slow. Once the queue is full, spans wait in each tailspan's outbox.
