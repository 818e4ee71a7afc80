# Everything, with a recorded run replayed:  docker compose -f deploy/compose.yaml up
# Jaeger alone, for a tailspan on the host:  docker compose -f deploy/compose.yaml up jaeger
name: tailspan

services:
  jaeger:
    image: jaegertracing/jaeger:2.23.0
    command: [--config, /etc/jaeger/config.yaml]
    volumes:
      - ./demo/jaeger.yaml:/etc/jaeger/config.yaml:ro
      - traces:/tmp
    ports:
      - 127.0.0.1:16686:16686 # UI
      - 127.0.0.1:4317:4317 # OTLP over gRPC
      - 127.0.0.1:4318:4318 # OTLP over HTTP

  tailspan:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [watch, /var/log/agent]
    environment:
      TAILSPAN_ENDPOINT: http://jaeger:4318
      TAILSPAN_LISTEN: 0.0.0.0:9464
      TAILSPAN_OPEN_SPANS: 1s
      TAILSPAN_SPAN_NAMES: detailed
      TAILSPAN_TRACE_URL: http://localhost:16686/trace/{trace_id}
      # The demo shows both routes: this alert links to the trace, and Prometheus raises its own.
      TAILSPAN_ALERT_WEBHOOK: http://alertmanager:9093
      TAILSPAN_ALERT_FORMAT: alertmanager
    volumes:
      - streams:/var/log/agent:ro
      - state:/var/lib/tailspan
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    # Longer than tailspan's 20 s for its last deliveries.
    stop_grace_period: 30s
    # These start first and stop last.
    depends_on: [jaeger, alertmanager]

  # Stands in for your agent.
  replay:
    image: busybox:1.37
    command: [sh, /demo/replay, /recording/stream.jsonl, /var/log/agent]
    volumes:
      - ./demo:/demo:ro
      - ../tests/recordings/showcase:/recording:ro
      - streams:/var/log/agent
    depends_on: [tailspan]

  prometheus:
    image: prom/prometheus:v3.16.0
    volumes:
      - ./demo/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/rules.yaml:/etc/prometheus/rules.yaml:ro
    ports:
      - 127.0.0.1:9090:9090

  alertmanager:
    image: prom/alertmanager:v0.35.0
    volumes:
      - ./demo/alertmanager.yaml:/etc/alertmanager/alertmanager.yml:ro
    ports:
      - 127.0.0.1:9093:9093

  grafana:
    image: grafana/grafana:13.3.0
    environment:
      # No sign-in to look at the dashboard, which is the home page.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tailspan.json
    volumes:
      - ./demo/grafana-datasources.yaml:/etc/grafana/provisioning/datasources/tailspan.yaml:ro
      - ./demo/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/tailspan.yaml:ro
      - ./grafana:/etc/grafana/dashboards:ro
    ports:
      - 127.0.0.1:3000:3000
    depends_on: [prometheus]

volumes:
  streams:
  state:
  traces:
