# Makes the gateway acknowledge a span only once the backend has. Give it as a second --config.
# It then needs no disk and can lose nothing. While the backend is down, spans wait in each tailspan's outbox.

exporters:
  otlp:
    sending_queue:
      enabled: false
    retry_on_failure:
      enabled: false

service:
  extensions: []
