"""The gateway, pushed metrics and the dashboard."""

import json
import math
import re

import pytest

from harness import DEPLOY, eventually, free_address, get, metric, stop, wait_for
from servers import Collector, Jaeger, MetricsBackend, Prometheus, exporter_flags
from traces import Recording, assert_whole_run, spans_of, stuck_stream

DAEMONS = 50
FLEET = [
    *("background", "background-fails", "background-two", "foreground", "hooks", "long-bash", "main-400"),
    *("mcp-tool", "mix-1", "mix-2", "mix-3", "mix-4", "nested", "nested-background", "nested-inner-fails"),
    *("parallel", "parallel-one-fails", "retry-subagent", "showcase", "tool-error-recovers"),
]


def test_fifty_daemons_and_their_gateway_restart_and_lose_no_span(tailspan, processes, streams):
    jaeger = Jaeger(processes)
    gateway = Collector(processes, backend=jaeger.grpc)
    collector = gateway.start()
    recordings = [Recording(FLEET[number % len(FLEET)]) for number in range(DAEMONS)]
    listens = [free_address() for _ in recordings]

    def start(number):
        flags = exporter_flags(gateway, ["grpc", "http/protobuf", "http/json"][number % 3])
        flags.append(f"--resource-attribute=host.name={number}")
        return tailspan.watch(streams / f"{number}.jsonl", *flags, state=str(number), listen=listens[number])

    def write(number, third):
        stream = recordings[number].copy(number)
        with (streams / f"{number}.jsonl").open("ab") as file:
            file.write(stream[len(stream) * third // 3 : len(stream) * (third + 1) // 3])

    daemons = [start(number) for number in range(DAEMONS)]
    for number in range(DAEMONS):
        write(number, 0)
    # Each goes down in the middle of a run, with lines just written.
    for number, daemon in enumerate(daemons):
        write(number, 1)
        daemon.kill() if number % 2 else daemon.terminate()
        daemon.wait(timeout=30)
        daemons[number] = start(number)

    # Jaeger has been down, so what was acknowledged exists only in the Collector's queue.
    assert metric(gateway.own_metrics, "otelcol_receiver_accepted_spans") > DAEMONS
    collector.kill()
    collector.wait()
    jaeger.start()
    gateway.start()
    for number in range(DAEMONS):
        write(number, 2)
    for daemon in daemons:
        stop(daemon)

    requests = tailspan.run("export", streams, "--output", "-").stdout.splitlines()
    expected = {(span.trace_id, span.id) for request in requests for span in spans_of(json.loads(request))}
    wait_for(lambda: metric(gateway.own_metrics, "otelcol_exporter_queue_size") == 0, timeout=60)
    spans = jaeger.spans()
    assert {(span.trace_id, span.id) for span in spans} == expected
    for number, recording in enumerate(recordings):
        assert_whole_run([span for span in spans if span.resource["host.name"] == str(number)], recording.truth)


def test_a_gateway_whose_backend_refuses_spans_pages(tailspan, processes, alertmanager):
    # It answers spans with UNIMPLEMENTED, which the Collector does not retry.
    gateway = Collector(processes, backend=MetricsBackend(processes).grpc)
    gateway.start()
    prometheus = Prometheus.with_shipped_rules(
        processes, gateway.own_metrics, alertmanager, job_name="tailspan-gateway"
    )

    tailspan.run("export", Recording("showcase").path, *exporter_flags(gateway, "grpc"))

    (page,) = wait_for(alertmanager.notified)
    assert page["labels"]["alertname"] == "TailspanGatewayDroppingSpans"
    assert prometheus.query("otelcol_exporter_queue_size / otelcol_exporter_queue_capacity == 0")


def test_a_gateway_with_no_queue_leaves_spans_with_the_daemon_until_the_backend_has_them(tailspan, processes, streams):
    recording, listen, jaeger = Recording("showcase"), free_address(), Jaeger(processes)
    gateway = Collector(processes, backend=MetricsBackend(processes).grpc, queue=False)
    tailspan.watch(streams, *exporter_flags(gateway, "grpc"), listen=listen)
    collector = gateway.start()
    (streams / "run.jsonl").write_bytes(recording.stream)

    # First a backend that refuses for good, and then one that is down.
    wait_for(lambda: metric(gateway.own_metrics, "otelcol_exporter_send_failed_spans"))
    stop(collector)
    gateway.backend = jaeger.grpc
    gateway.start()
    wait_for(lambda: metric(gateway.own_metrics, "otelcol_exporter_send_failed_spans"))
    jaeger.start()

    eventually(lambda: assert_whole_run(jaeger.spans(), recording.truth), timeout=60)
    assert metric(gateway.own_metrics, "otelcol_exporter_queue_capacity") == 0
    assert not (processes.folder / "queue").exists()


def write_runs_for_every_metric(streams):
    """Three runs that end, of which one fails and one has a subagent that fails, and one that loops and stalls."""
    Recording("showcase").copy_transcripts(streams)
    for name in ("main-401", "nested"):
        (streams / f"{name}.jsonl").write_bytes(Recording(name).stream)
    (streams / "stuck.jsonl").write_bytes(stuck_stream(failures=10))


def samples(address, **wanted):
    """tailspan's series by name and labels. The Collector adds labels of its own, and writes no empty one."""
    found = {}
    for name, pairs, value in re.findall(r"^(tailspan_\w+)(\{.*})? (\S+)$", get(f"http://{address}/metrics"), re.M):
        labels = dict(re.findall(r'(\w+)="([^"]*)"', pairs))
        if all(labels.pop(key) == value for key, value in wanted.items()):
            own = {key: text for key, text in labels.items() if text and not key.startswith("otel_scope")}
            found[name, *sorted({**own, "le": float(own.get("le", 0))}.items())] = float(value)
    return found


def test_pushed_metrics_equal_the_scraped_ones_and_drive_the_rules(tailspan, processes, jaeger, alertmanager, streams):
    backend = MetricsBackend(processes)
    gateway = Collector(processes, backend=jaeger.grpc, metrics_backend=backend.grpc)
    gateway.start()
    tailspan.env["OTEL_METRIC_EXPORT_INTERVAL"] = "300"
    listens = {protocol: free_address() for protocol in ("grpc", "http/protobuf", "http/json")}
    for protocol, listen in listens.items():
        flags = [*exporter_flags(gateway, protocol), f"--resource-attribute=service.instance.id={protocol}"]
        tailspan.watch(streams, "--otlp-metrics", "--stall-after=1s", *flags, state=protocol, listen=listen)
    Prometheus.with_shipped_rules(processes, backend.scraped, alertmanager, honor_labels=True)

    write_runs_for_every_metric(streams)

    def check():
        for protocol, listen in listens.items():
            assert metric(listen, "tailspan_runs_total") == 3 and metric(listen, "tailspan_stalls_total") == 1
            assert samples(backend.scraped, instance=protocol, job="tailspan") == pytest.approx(samples(listen))
        fired = {(alert["labels"]["alertname"], alert["labels"]["instance"]) for alert in alertmanager.alerts()}
        names = ["TailspanSubagentFailed", "TailspanRunFailed", "TailspanRunStalled", "TailspanAgentLooping"]
        assert fired == {(name, protocol) for name in names for protocol in listens}

    eventually(check)


def test_each_query_of_the_dashboard_returns_data(tailspan, processes, jaeger, alertmanager, streams):
    dashboard, listen = json.loads((DEPLOY / "grafana/tailspan.json").read_text()), free_address()
    tailspan.watch(streams, "--endpoint", jaeger.endpoint, "--stall-after=1s", listen=listen)
    prometheus = Prometheus.with_shipped_rules(processes, listen, alertmanager)
    write_runs_for_every_metric(streams)
    wait_for(lambda: prometheus.query("sum(tailspan_runs_total) == 3 and sum(tailspan_stalls_total) == 1"))

    daemons = dashboard["templating"]["list"][1]
    series, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", daemons["query"]).groups()
    assert prometheus.api(f"label/{label}/values", **{"match[]": series}) == [listen]
    variables = {daemons["name"]: daemons["allValue"], "__range": "10800s", "__interval": "2m"}
    shown = {}
    for panel in dashboard["panels"]:
        for target in panel.get("targets", []):
            result = prometheus.query(re.sub(r"\$(\w+)", lambda name: variables[name[1]], target["expr"]))
            assert result and all(math.isfinite(float(each["value"][1])) for each in result), panel["title"]
            legend = set(re.findall(r"\{\{(\w+)}}", target.get("legendFormat", "")))
            assert all(legend <= set(each["metric"]) for each in result), panel["title"]
            shown[panel["title"]] = {tuple(each["metric"].values()): float(each["value"][1]) for each in result}

    assert shown["Runs"] == {(): 3}
    assert shown["Runs that failed"] == {(): pytest.approx(1 / 3)}
    assert shown["Failures by agent type and reason"] == {
        ("claude-code", "api_error", "authentication_failed"): 1,
        ("docs-reviewer", "api_error", "unknown"): 1,
    }
    assert shown["Tokens"] == {(): metric(listen, "tailspan_tokens_total")}
    assert shown["Estimated cost"] == {(): pytest.approx(metric(listen, "tailspan_estimated_cost_usd_total"))}
