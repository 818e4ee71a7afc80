# Jaeger on Badger. There the last write of a span wins, which `tailspan --open-spans` needs.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
      http:
        endpoint: 0.0.0.0:4318

exporters:
  jaeger_storage_exporter:
    trace_storage: badger

extensions:
  jaeger_storage:
    backends:
      badger:
        badger:
          ephemeral: false
          # The image's user can write nowhere else.
          directories:
            keys: /tmp/badger
            values: /tmp/badger
          # Counted from a span's arrival.
          ttl:
            spans: 720h
  jaeger_query:
    storage:
      traces: badger
    http:
      endpoint: 0.0.0.0:16686
    # Otherwise Jaeger traces its own searches.
    enable_tracing: false

service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    # With no batch processor, a span is stored by the time that it is acknowledged.
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
