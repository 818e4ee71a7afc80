"""Recordings, spans, and the comparison of the two."""

import json
import re
import shutil
import time
from collections import defaultdict
from dataclasses import dataclass

from harness import PROJECT

RECORDINGS = PROJECT / "tests/recordings"
STATUS_ERROR = 2


class Recording:
    def __init__(self, name):
        self.name = name
        self.path = RECORDINGS / name / "stream.jsonl"
        self.stream = self.path.read_bytes()
        self.truth = json.loads((RECORDINGS / name / "truth.json").read_text())["main"]

    def copy(self, number):
        """The stream under other ids, so that it is a trace of its own."""
        return re.sub(rb'("(?:uuid|session_id)":")[0-9a-f]{8}', rb"\g<1>%08x" % number, self.stream)

    def copy_transcripts(self, projects):
        # With new modification times: old files would count as history.
        source = RECORDINGS / self.name / "transcripts"
        shutil.copytree(source, projects, copy_function=shutil.copyfile, dirs_exist_ok=True)


def stuck_stream(failures):
    """A run that fails the same test that many times, and then hangs in it."""

    def line(number, role, block):
        message = {"id": f"msg_{number}", "role": role, "model": "claude-opus-5-6", "content": [block]}
        ids = {"session_id": f"stuck-{failures}", "uuid": f"{role}-{failures}-{number}", "parent_tool_use_id": None}
        return {"type": role, "message": message, **ids}

    lines = [{"type": "system", "subtype": "init", "session_id": f"stuck-{failures}", "cwd": "/src/shop", "tools": []}]
    for number in range(failures + 1):
        call = {"type": "tool_use", "id": f"call_{number}", "name": "Bash", "input": {"command": "npm test"}}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": "1 failing", "is_error": True}
        lines += [line(number, "assistant", call), line(number, "user", result)]
    return "".join(json.dumps(line) + "\n" for line in lines[:-1]).encode()


def append_in_pieces(path, data):
    """Appends with no regard for where lines or characters end."""
    size = 1500
    with path.open("ab", buffering=0) as file:
        for start in range(0, len(data), size):
            file.write(data[start : start + size])
            time.sleep(0.005)


@dataclass
class Span:
    trace_id: str
    id: str
    parent_id: str
    name: str
    start: int
    end: int
    attributes: dict
    resource: dict
    events: list
    failed: bool
    status_message: str

    def texts(self, event_name):
        return [attributes["content"] for name, attributes in self.events if name == event_name]


def attributes_of(owner):
    return {pair["key"]: next(iter(pair["value"].values())) for pair in owner.get("attributes", [])}


def spans_of(otlp_json):
    return [
        Span(
            trace_id=span["traceId"],
            id=span["spanId"],
            parent_id=span.get("parentSpanId", ""),
            name=span["name"],
            start=int(span["startTimeUnixNano"]),
            end=int(span["endTimeUnixNano"]),
            attributes=attributes_of(span),
            resource=attributes_of(group["resource"]),
            events=[(event["name"], attributes_of(event)) for event in span.get("events", [])],
            failed=span.get("status", {}).get("code") == STATUS_ERROR,
            status_message=span.get("status", {}).get("message", ""),
        )
        for group in otlp_json["resourceSpans"]
        for scope in group["scopeSpans"]
        # Jaeger leaves a scope empty where it has dropped a repeated span.
        for span in scope.get("spans", [])
    ]


def true_outline(agent):
    return {
        "type": agent.get("type", "claude-code"),
        "outcome": agent["outcome"],
        "failed": agent["outcome"] in ("error", "incomplete"),
        "thinking": agent["thinking"],
        "text": agent["text"],
        "replies": {call["message_id"] for call in agent["model_calls"]} - {None},
        "tools": {
            call["id"]: (call["name"], [true_outline(call["subagent"])] if call["subagent"] else [])
            for call in agent["tool_calls"]
        },
    }


def traced_outline(agent, children):
    def under(parent, operation):
        return [span for span in children[parent.id] if span.attributes["gen_ai.operation.name"] == operation]

    return {
        "type": agent.attributes["gen_ai.agent.name"],
        "outcome": agent.attributes["tailspan.outcome"],
        "failed": agent.failed,
        "thinking": agent.texts("thinking"),
        "text": agent.texts("text"),
        "replies": {chat.attributes.get("gen_ai.response.id") for chat in under(agent, "chat") if not chat.failed},
        "tools": {
            tool.attributes["gen_ai.tool.call.id"]: (
                tool.attributes["gen_ai.tool.name"],
                [traced_outline(subagent, children) for subagent in under(tool, "invoke_agent")],
            )
            for tool in under(agent, "execute_tool")
        },
    }


def assert_whole_run(spans, truth, parent_id=""):
    """The spans are one tree, with the truth's agents, calls, words and outcomes. Returns its root."""
    ids = {span.id for span in spans}
    assert len(ids) == len(spans), "a span arrived in two different forms"
    tops = [span for span in spans if span.parent_id not in ids]
    assert [span.parent_id for span in tops] == [parent_id], f"not one root: {[span.name for span in tops]}"
    children = defaultdict(list)
    for span in spans:
        children[span.parent_id].append(span)
    assert traced_outline(tops[0], children) == true_outline(truth)
    return tops[0]


def assert_whole_runs(jaeger, recordings):
    """Jaeger holds each recording's run, and no other."""
    assert len(jaeger.search()) == len(recordings)
    for recording in recordings:
        first_call = recording.truth["tool_calls"][0]["id"]
        assert_whole_run(jaeger.spans({"gen_ai.tool.call.id": first_call}), recording.truth)
