# Makes the gateway pass on what `tailspan watch --otlp-metrics` pushes. Give it as a second --config.

exporters:
  otlp/metrics:
    endpoint: ${env:METRICS_ENDPOINT}
    tls:
      insecure: ${env:METRICS_INSECURE:-true}
    # No queue on disk: the next push has the same totals.

service:
  pipelines:
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp/metrics]
