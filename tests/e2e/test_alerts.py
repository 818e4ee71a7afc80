"""From a failure to real Prometheus and Alertmanager."""

import os
import re
import time
from collections import Counter

import check
from harness import DEPLOY, eventually, free_address, get, stop, wait_for
from servers import Alertmanager, Prometheus
from traces import RECORDINGS, Recording, append_in_pieces, assert_whole_run, assert_whole_runs, stuck_stream


def test_a_failed_subagent_pages_and_the_link_opens_its_trace(
    tailspan, processes, jaeger, alertmanager, webhook, streams
):
    recording, listen = Recording("background-fails"), free_address()
    trace_url = f"http://{jaeger.query}/trace/{{trace_id}}"
    flags = ["--endpoint", jaeger.endpoint, "--alert-webhook", webhook.url, "--trace-url", trace_url]
    daemon = tailspan.watch(streams, *flags, listen=listen)
    prometheus = Prometheus.with_shipped_rules(processes, listen, alertmanager)
    assert prometheus.alerts_after_next_evaluation() == []

    append_in_pieces(streams / "run.jsonl", recording.stream)

    (page,) = wait_for(alertmanager.notified)
    assert page["status"] == "firing"
    assert page["labels"] == {
        "alertname": "TailspanSubagentFailed",
        "agent_type": "general-purpose",
        "severity": "warning",
        "job": "tailspan",
        "instance": listen,
    }

    stop(daemon)
    (alert,) = webhook.bodies
    assert alert["kind"] == "subagent-error"
    assert alert["tool_call_id"] == recording.truth["tool_calls"][0]["id"]
    assert "<html" in get(alert["trace_url"])
    # The page at that address loads the trace that its path names.
    spans = jaeger.trace(alert["trace_url"].rpartition("/")[2])
    assert_whole_run(spans, recording.truth)
    (linked,) = (span for span in spans if span.id == alert["span_id"])
    assert (linked.name, linked.failed) == ("invoke_agent general-purpose", True)


def test_recovery_interruption_and_history_page_no_one(tailspan, processes, jaeger, alertmanager, webhook, streams):
    history, listen = Recording("main-400"), free_address()
    harmless = [Recording("tool-error-recovers"), Recording("sigint")]
    (streams / "history.jsonl").write_bytes(history.stream)
    an_hour_ago = time.time() - 3600
    os.utime(streams / "history.jsonl", (an_hour_ago, an_hour_ago))
    daemon = tailspan.watch(streams, "--endpoint", jaeger.endpoint, "--alert-webhook", webhook.url, listen=listen)
    prometheus = Prometheus.with_shipped_rules(processes, listen, alertmanager)

    for recording in harmless:
        append_in_pieces(streams / f"{recording.name}.jsonl", recording.stream)

    eventually(lambda: assert_whole_runs(jaeger, [history, *harmless]))
    wait_for(lambda: prometheus.query("sum(tailspan_runs_total) == 2"))
    assert prometheus.alerts_after_next_evaluation() == []
    stop(daemon)
    assert alertmanager.alerts() == []
    assert webhook.bodies == []


def test_a_run_that_fails_while_the_daemon_is_down_pages(tailspan, processes, jaeger, alertmanager, streams):
    listen = free_address()
    daemon = tailspan.watch(streams, "--endpoint", jaeger.endpoint, listen=listen)
    prometheus = Prometheus.with_shipped_rules(processes, listen, alertmanager)
    stop(daemon)
    (streams / "run.jsonl").write_bytes(Recording("main-400").stream)
    an_hour_ago = time.time() - 3600
    os.utime(streams / "run.jsonl", (an_hour_ago, an_hour_ago))

    tailspan.watch(streams, "--endpoint", jaeger.endpoint, listen=listen)

    (page,) = wait_for(alertmanager.notified)
    assert page["labels"]["alertname"] == "TailspanRunFailed"
    assert prometheus.query("time() - tailspan_last_run_failure_timestamp_seconds < 60")


def test_a_stall_and_a_loop_page_and_status_names_the_call(tailspan, processes, jaeger, alertmanager, streams):
    listen = free_address()
    tailspan.watch(streams, "--endpoint", jaeger.endpoint, "--stall-after", "1s", listen=listen)
    Prometheus.with_shipped_rules(processes, listen, alertmanager)

    (streams / "run.jsonl").write_bytes(stuck_stream(failures=10))

    wait_for(lambda: len(alertmanager.notified()) == 2)
    assert {page["labels"]["alertname"]: page["annotations"]["summary"] for page in alertmanager.notified()} == {
        "TailspanAgentLooping": f"Agent claude-code on {listen} keeps repeating a failing Bash call",
        "TailspanRunStalled": f"Agent claude-code on {listen} has stalled, waiting for Bash",
    }
    status = tailspan.run("status", "--state-dir", tailspan.home / "state").stdout
    assert re.search(r"shop: [\w ]+ old, claude-code in Bash, silent for \d+", status)


def test_an_alert_outlasts_alertmanagers_wait_for_its_group(tailspan, processes, jaeger, webhook):
    alertmanager = Alertmanager(processes, webhook, resolve_timeout="1s", group_interval="4s")
    flags = ["--endpoint", jaeger.endpoint, "--alert-format", "alertmanager"]

    for told, name in enumerate(["main-400", "main-401"], start=1):
        tailspan.run("export", Recording(name).path, *flags, "--alert-webhook", f"http://{alertmanager.address}")
        wait_for(lambda told=told: len({page["labels"]["id"] for page in alertmanager.notified()}) == told)

    assert {page["status"] for page in alertmanager.notified()} == {"firing"}


def test_every_metric_in_the_rules_is_served(tailspan, jaeger, streams):
    listen = free_address()
    tailspan.watch(streams, "--endpoint", jaeger.endpoint, "--stall-after", "1s", listen=listen)
    for name in ("background-fails", "main-400"):
        (streams / f"{name}.jsonl").write_bytes(Recording(name).stream)
    (streams / "stuck.jsonl").write_bytes(stuck_stream(failures=10))
    used = set(re.findall(r"tailspan_\w+", (DEPLOY / "prometheus/rules.yaml").read_text()))

    def check_served():
        served = set(re.findall(r"^tailspan_\w+", get(f"http://{listen}/metrics"), re.MULTILINE))
        assert used - served == set()

    eventually(check_served)


def true_alerts(recording):
    for call, agent, _ in check.agents(recording.truth):
        if agent["outcome"] == "error":
            yield ("TailspanSubagentFailed", call["id"]) if call else ("TailspanRunFailed", None)
        elif agent["outcome"] == "incomplete" and not call:
            yield "TailspanRunIncomplete", None


def test_alertmanager_gets_exactly_the_true_alerts_of_all_recordings(tailspan, jaeger, alertmanager):
    recordings = [Recording(folder.name) for folder in RECORDINGS.iterdir() if folder.is_dir()]

    tailspan.run(
        *("export", *(recording.path for recording in recordings), "--endpoint", jaeger.endpoint),
        *("--alert-webhook", f"http://{alertmanager.address}", "--alert-format", "alertmanager"),
    )

    received = Counter(
        (alert["labels"]["alertname"], alert["annotations"].get("tool_call_id")) for alert in alertmanager.alerts()
    )
    assert received == Counter(alert for recording in recordings for alert in true_alerts(recording))
