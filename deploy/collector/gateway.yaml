# An OpenTelemetry Collector between many tailspans and one backend.
# It needs a distribution with the file_storage extension, such as contrib.

extensions:
  file_storage:
    directory: /var/lib/otelcol/queue
    create_directory: true
    # tailspan forgets a span once it is acknowledged, so it must be on disk by then.
    fsync: true

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
      http:
        endpoint: 0.0.0.0:4318

processors:
  # Refuses with a reply that tailspan retries. Keep the limit below the container's.
  memory_limiter:
    check_interval: 1s
    limit_mib: 800

exporters:
  otlp:
    endpoint: ${env:BACKEND_ENDPOINT:-jaeger:4317}
    tls:
      insecure: ${env:BACKEND_INSECURE:-true}
    sending_queue:
      storage: file_storage
      # In requests. Once it is full, spans wait in each tailspan's own outbox.
      queue_size: 100000
    retry_on_failure:
      # The default drops a request after five minutes. One that the backend refuses for good, as it does for wrong
      # credentials, is dropped at once all the same: TailspanGatewayDroppingSpans in ../prometheus/rules.yaml says so.
      max_elapsed_time: 0

service:
  extensions: [file_storage]
  pipelines:
    traces:
      receivers: [otlp]
      # No batch processor: it acknowledges spans that it holds only in memory.
      processors: [memory_limiter]
      exporters: [otlp]
  telemetry:
    logs:
      encoding: json
    # For the rules of the group tailspan-gateway. The default address is loopback.
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: 0.0.0.0
                port: 8888
                without_type_suffix: true
                without_units: true
