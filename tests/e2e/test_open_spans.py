"""`--open-spans` into real Jaeger on Badger."""

import json

import pytest

from harness import eventually, free_address, metric, stop, wait_for
from servers import SlowLink
from traces import Recording, assert_whole_run, spans_of

SHOWCASE = Recording("showcase")
LINES = SHOWCASE.stream.splitlines(keepends=True)
# The line with the first tool call of a subagent's own subagent.
MIDDLE = next(number for number, line in enumerate(LINES, 1) if b"grep -rn 'find_order'" in line)


@pytest.fixture
def jaeger(jaeger_on_badger):
    return jaeger_on_badger


@pytest.fixture
def log(streams):
    with (streams / "run.jsonl").open("ab", buffering=0) as file:
        yield file


def watch(tailspan, streams, endpoint, *flags, listen=None):
    return tailspan.watch(streams, "--endpoint", endpoint, "--open-spans", "100ms", *flags, listen=listen)


def running(spans):
    return [span for span in spans if span.attributes.get("tailspan.outcome") == "running"]


def assert_whole_in_mid_run(jaeger):
    spans = jaeger.spans()
    by_id = {span.id: span for span in spans}
    assert len(by_id) == len(spans)
    assert all(span.parent_id in by_id for span in spans if span.parent_id), "a span has no parent"
    path = [span for span in running(spans) if "find_order" in span.attributes.get("gen_ai.tool.call.arguments", "")]
    path = [span for span in path if span.name == "execute_tool Bash"]
    assert len(path) == 1
    while path[0].parent_id:
        path.insert(0, by_id[path[0].parent_id])
    assert running(path) == path
    assert not any(span.failed for span in path)
    agents = path[::2]
    assert [span.attributes["gen_ai.agent.name"] for span in agents] == [
        "claude-code",
        "security-reviewer",
        "call-tracer",
    ]
    assert all(agent.texts("prompt") for agent in agents[1:])
    assert all(agent.texts("thinking") for agent in agents[:2])


def assert_plain_trace(tailspan, jaeger):
    """Jaeger holds each span once, and a plain export over them changes no time, attribute, event or status."""
    stored = jaeger.spans()
    assert_whole_run(stored, SHOWCASE.truth)
    done = tailspan.run("export", SHOWCASE.path, "--endpoint", jaeger.endpoint)
    assert f"Sent {len(stored)} spans" in done.stdout + done.stderr
    assert {span.id: span for span in jaeger.spans()} == {span.id: span for span in stored}
    (view,) = jaeger.ui_view(stored[0].trace_id)
    assert all(span["duration"] > 0 and not span["warnings"] for span in view["spans"])


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_the_tree_is_whole_in_mid_run_and_plain_at_the_end(tailspan, jaeger, streams, log, protocol):
    endpoint = f"http://{jaeger.grpc}" if protocol == "grpc" else jaeger.endpoint
    daemon = watch(tailspan, streams, endpoint, "--protocol", protocol)

    log.writelines(LINES[:MIDDLE])
    eventually(lambda: assert_whole_in_mid_run(jaeger))
    assert len(jaeger.search({"tailspan.project": "demo", "gen_ai.agent.name": "call-tracer"})) == 1
    log.writelines(LINES[MIDDLE:])
    stop(daemon)

    assert_plain_trace(tailspan, jaeger)


def test_the_trace_is_plain_after_a_kill(tailspan, jaeger, streams, log):
    daemon = watch(tailspan, streams, jaeger.endpoint)
    log.writelines(LINES[: MIDDLE // 2])
    wait_for(lambda: running(jaeger.spans()))
    daemon.kill()
    daemon.wait()

    log.writelines(LINES[MIDDLE // 2 : MIDDLE])
    daemon = watch(tailspan, streams, jaeger.endpoint)
    eventually(lambda: assert_whole_in_mid_run(jaeger))
    daemon.kill()
    daemon.wait()

    log.writelines(LINES[MIDDLE:])
    stop(watch(tailspan, streams, jaeger.endpoint))
    assert_plain_trace(tailspan, jaeger)


def test_the_tree_catches_up_after_an_outage(tailspan, jaeger, streams, log):
    listen = free_address()
    daemon = watch(tailspan, streams, jaeger.endpoint, listen=listen)
    log.writelines(LINES[: MIDDLE // 2])
    wait_for(lambda: running(jaeger.spans()))
    stop(jaeger.process)

    log.writelines(LINES[MIDDLE // 2 : MIDDLE])
    wait_for(lambda: metric(listen, "tailspan_export_failures_total"))
    jaeger.start()
    eventually(lambda: assert_whole_in_mid_run(jaeger))

    log.writelines(LINES[MIDDLE:])
    stop(daemon)
    assert_plain_trace(tailspan, jaeger)


def test_a_copy_that_is_held_past_the_timeout_does_not_replace_the_final_span(tailspan, jaeger, streams, log):
    with SlowLink(jaeger.endpoint, lambda body: 3 if running(spans_of(json.loads(body))) else 0) as link:
        daemon = watch(tailspan, streams, link.endpoint, "--protocol", "http/json", "--timeout", "2s")
        log.writelines(LINES[:MIDDLE])
        assert link.is_holding.wait(30)
        log.writelines(LINES[MIDDLE:])
        stop(daemon)

    assert_plain_trace(tailspan, jaeger)
