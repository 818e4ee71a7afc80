"""From a file to real Jaeger."""

import pytest

from harness import eventually, free_address, metric, stop, wait_for
from servers import Jaeger, exporter_flags
from traces import Recording, append_in_pieces, assert_whole_run, assert_whole_runs


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json", "grpc"])
def test_watch_sends_each_span_as_it_ends(tailspan, jaeger, streams, protocol):
    showcase = Recording("showcase")
    first_call = showcase.truth["tool_calls"][0]["id"]
    middle = len(showcase.stream) // 2
    daemon = tailspan.watch(streams, *exporter_flags(jaeger, protocol))

    append_in_pieces(streams / "run.jsonl", showcase.stream[:middle])
    early = wait_for(lambda: jaeger.spans({"gen_ai.tool.call.id": first_call}))
    assert all(span.parent_id for span in early), "the run has not ended, so it has no root yet"

    append_in_pieces(streams / "run.jsonl", showcase.stream[middle:])
    eventually(lambda: assert_whole_run(jaeger.spans(), showcase.truth))
    (failed,) = (span for span in jaeger.spans() if span.name == "invoke_agent docs-reviewer")
    assert failed.attributes["error.type"] == "api_error"
    assert "400" in failed.status_message
    stop(daemon)


def test_export_prints_a_link_to_a_trace_of_transcripts(tailspan, jaeger, streams):
    showcase = Recording("showcase")
    showcase.copy_transcripts(streams)

    done = tailspan.run("export", streams, "--endpoint", jaeger.endpoint, "--trace-url", "http://ui.test/{trace_id}")

    root = assert_whole_run(jaeger.spans(), showcase.truth)
    assert f"http://ui.test/{root.trace_id}" in done.stdout + done.stderr


def test_traces_outlive_a_kill_and_a_jaeger_that_starts_late(tailspan, processes, streams):
    jaeger, listen = Jaeger(processes), free_address()
    finished = [Recording(name) for name in ("nested", "background-fails", "parallel-one-fails")]
    under_way = Recording("showcase")
    middle = len(under_way.stream) // 2

    daemon = tailspan.watch(streams, "--endpoint", jaeger.endpoint, listen=listen)
    append_in_pieces(streams / "under-way.jsonl", under_way.stream[:middle])
    for recording in finished:
        append_in_pieces(streams / f"{recording.name}.jsonl", recording.stream)
    wait_for(lambda: metric(listen, "tailspan_runs_total") == len(finished))
    wait_for(lambda: metric(listen, "tailspan_export_failures_total"))
    daemon.kill()
    daemon.wait()

    # The finished runs now exist only in the state directory.
    for recording in finished:
        (streams / f"{recording.name}.jsonl").unlink()
    append_in_pieces(streams / "under-way.jsonl", under_way.stream[middle:])
    listen = free_address()
    daemon = tailspan.watch(streams, "--endpoint", jaeger.endpoint, listen=listen)
    wait_for(lambda: metric(listen, "tailspan_runs_total") and metric(listen, "tailspan_export_failures_total"))
    jaeger.start()

    eventually(lambda: assert_whole_runs(jaeger, [*finished, under_way]), timeout=60)
    stop(daemon)
