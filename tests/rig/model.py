"""A scripted stand-in for the Anthropic Messages API that remembers what it served.

A script is a tree: an Agent is a list of Steps (one model call each), a Step may call
Tools, and a Tool may start another Agent. Request bodies are read for routing only and
are never written anywhere.
"""

import json
import random
import string
import threading
import time
import traceback
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ERRORS = {
    400: ("invalid_request_error", "The request could not be processed: malformed content block."),
    401: ("authentication_error", "invalid x-api-key"),
    429: ("rate_limit_error", "This request would exceed your rate limit."),
    500: ("api_error", "Internal server error"),
    529: ("overloaded_error", "Overloaded"),
}


@dataclass(eq=False)
class Tool:
    name: str
    input: dict
    is_error: "bool | None" = False  # expected; replaced by the result the CLI sends back
    subagent: "Agent | None" = None
    resumes: "Tool | None" = None
    synthetic: bool = False
    id: str = ""
    result: "str | None" = None


@dataclass(eq=False)
class Step:
    thinking: "str | None" = None
    text: "str | None" = None
    tools: list = field(default_factory=list)
    delay: float = 0.1  # seconds for the whole reply
    status: int = 200
    forever: bool = False  # a failing step that answers every retry too
    signal: "tuple | None" = None  # (name, seconds after this reply) sent to the CLI


@dataclass(eq=False)
class Agent:
    prompt: str
    steps: list
    type: str = "general-purpose"
    background: bool = False
    outcome: str = "ok"
    # What really happened, filled in while serving.
    cursor: int = 0
    received: str = ""  # the prompt as the model got it; a skill's gains a heading
    thinking: list = field(default_factory=list)
    text: list = field(default_factory=list)
    model_calls: list = field(default_factory=list)
    tool_calls: list = field(default_factory=list)

    def walk(self):
        yield self
        for tool in self.tool_calls:
            if tool.subagent:
                yield from tool.subagent.walk()

    def truth(self):
        def call(tool):
            sub = tool.subagent
            return {
                "id": tool.id,
                "name": tool.name,
                "is_error": tool.is_error,
                "subagent": sub
                and {"type": sub.type, "background": sub.background, "prompt": sub.received, **sub.truth()},
                "resumes": tool.resumes and tool.resumes.id,
                **({"synthetic": True} if tool.synthetic else {}),
            }

        return {
            "outcome": self.outcome,
            "thinking": self.thinking,
            "text": self.text,
            "model_calls": self.model_calls,
            "tool_calls": [call(t) for t in self.tool_calls],
        }


def blocks_of(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def text_of(message):
    return "\n".join(b.get("text", "") for b in blocks_of(message))


class Mock:
    def __init__(self, seed, main, filler, on_signal, log=lambda line: None):
        self.main, self.filler, self.on_signal, self.log = main, filler, on_signal, log
        self.rng = random.Random("mock:" + seed)
        self.lock = threading.Lock()
        self.warnings, self.side_calls = [], []
        self.compacting = False  # set by the recorder while a /compact turn runs
        mock = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def log_message(self, *args):
                pass

            def do_GET(self):
                send_json(self, 404, {})

            def do_HEAD(self):
                self.send_response(200)
                self.send_header("content-length", "0")
                self.end_headers()

            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                path = self.path.split("?")[0]
                try:
                    if path == "/v1/messages":
                        mock.serve(self, json.loads(body))
                    elif path == "/v1/messages/count_tokens":
                        send_json(self, 200, {"input_tokens": len(body) // 4})
                    else:
                        send_json(self, 404, {})
                except ConnectionError:
                    self.close_connection = True

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.daemon_threads = True
        self.server.handle_error = lambda *args: log(traceback.format_exc(limit=-1))
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def new_id(self, prefix, length=22):
        return prefix + "".join(self.rng.choices(string.ascii_letters + string.digits, k=length))

    def route(self, request):
        """The agent whose prompt opens this conversation; None for a side call."""
        if not request.get("tools") or self.compacting:
            return None
        opening = ""
        for message in request["messages"]:
            if message["role"] == "assistant":
                break
            opening += text_of(message)
        # Children first: a slash command's text is in both the main and the skill prompt.
        return next((a for a in reversed(list(self.main.walk())) if a.prompt in opening), None)

    def note_results(self, agent, request):
        tools = {t.id: t for t in agent.tool_calls}
        for block in (b for m in request["messages"] for b in blocks_of(m)):
            tool = tools.get(block.get("tool_use_id"))
            if tool and tool.result is None:
                tool.result = json.dumps(block.get("content"))
                actual = bool(block.get("is_error"))
                if actual != tool.is_error:
                    self.warnings.append(f"{tool.name}: is_error={actual}: {tool.result[:200]}")
                tool.is_error = actual
                if tool.subagent and tool.subagent.background != ("Async agent launched" in tool.result):
                    self.warnings.append(f"{tool.id}: background is not as scripted")

    def next_step(self, agent):
        if agent.cursor >= len(agent.steps):
            return self.filler(agent)  # an unscripted turn, such as a task notification
        step = agent.steps[agent.cursor]
        agent.cursor += not step.forever
        return step

    def serve(self, http, request):
        model, thinking = request["model"], request.get("thinking") or {}
        with self.lock:
            agent = self.route(request)
            if agent:
                self.note_results(agent, request)
                agent.received = agent.received or next(
                    b["text"] for b in blocks_of(request["messages"][0]) if agent.prompt in b.get("text", "")
                )
                step = self.next_step(agent)
            elif self.compacting:
                step = Step(text=f"<summary>The user asked: {self.main.prompt} That is done.</summary>")
            else:
                step = Step(text="OK", delay=0.01)
            self.log(
                f"{agent.prompt[:40] if agent else 'side call'!r} {model} {thinking} "
                f"stream={request.get('stream')} tools={len(request.get('tools') or [])} -> {step.status}"
            )
            request_id = self.new_id("req_011C", 20)
            record = {"message_id": None, "model": model, "status": step.status}
            if step.status == 200:
                message = self.compose(agent, step, model, thinking)
                record.update(message_id=message["id"], usage=dict(message["usage"]))
            (agent.model_calls if agent else self.side_calls).append(record)
        if step.status != 200:
            time.sleep(step.delay)
            kind, text = ERRORS[step.status]
            send_json(
                http,
                step.status,
                {"type": "error", "error": {"type": kind, "message": text}, "request_id": request_id},
                request_id,
            )
        elif request.get("stream"):
            send_events(http, message, step.delay, request_id)
        else:
            time.sleep(step.delay)
            send_json(http, 200, message, request_id)
        if step.signal:
            threading.Timer(step.signal[1], self.on_signal, [step.signal[0]]).start()

    def compose(self, agent, step, model, thinking):
        content = []
        if step.thinking and thinking.get("type") in ("enabled", "adaptive"):
            # Models after the 4.6 generation return no thinking text unless a summary is asked for.
            default = "summarized" if "-4-5" in model or "-4-6" in model else "omitted"
            shown = step.thinking if thinking.get("display", default) == "summarized" else ""
            content.append({"type": "thinking", "thinking": shown, "signature": self.new_id("Eq", 86)})
            if shown:
                agent.thinking.append(shown)
        if step.text:
            content.append({"type": "text", "text": step.text})
            if agent:
                agent.text.append(step.text)
        for tool in step.tools:
            tool.id = self.new_id("toolu_01")
            arguments = tool.input() if callable(tool.input) else tool.input
            content.append({"type": "tool_use", "id": tool.id, "name": tool.name, "input": arguments})
            agent.tool_calls.append(tool)
        between = self.rng.randint
        return {
            "id": self.new_id("msg_01"),
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": content,
            "stop_reason": "tool_use" if step.tools else "end_turn",
            "stop_sequence": None,
            "usage": {
                "input_tokens": between(11, 2900),
                "output_tokens": between(40, 1400),
                "cache_read_input_tokens": between(4000, 42000),
                "cache_creation_input_tokens": between(150, 6000),
            },
        }


def send_json(http, status, body, request_id=""):
    data = json.dumps(body).encode()
    http.send_response(status)
    http.send_header("content-type", "application/json")
    http.send_header("content-length", str(len(data)))
    http.send_header("request-id", request_id)
    http.end_headers()
    http.wfile.write(data)


def send_events(http, message, delay, request_id):
    def emit(kind, **fields):
        data = f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()
        http.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        http.wfile.flush()

    usage, pause = message["usage"], delay / (len(message["content"]) + 1)
    time.sleep(pause)
    http.send_response(200)
    http.send_header("content-type", "text/event-stream")
    http.send_header("transfer-encoding", "chunked")
    http.send_header("request-id", request_id)
    http.end_headers()
    first_usage = {
        **usage,
        "output_tokens": 1 + usage["output_tokens"] % 8,
        "service_tier": "standard",
        "cache_creation": {
            "ephemeral_5m_input_tokens": usage["cache_creation_input_tokens"],
            "ephemeral_1h_input_tokens": 0,
        },
    }
    emit("message_start", message={**message, "content": [], "stop_reason": None, "usage": first_usage})
    for index, block in enumerate(message["content"]):
        if block["type"] == "tool_use":
            start, kind, key = {**block, "input": {}}, "input_json_delta", "partial_json"
            body = json.dumps(block["input"])
        else:
            key = block["type"]
            start, kind, body = {k: v if k == "type" else "" for k, v in block.items()}, key + "_delta", block[key]
        emit("content_block_start", index=index, content_block=start)
        pieces = [body[i : i + 60] for i in range(0, len(body), 60)]
        for piece in pieces:
            emit("content_block_delta", index=index, delta={"type": kind, key: piece})
            time.sleep(pause / len(pieces))
        if block["type"] == "thinking":
            emit("content_block_delta", index=index, delta={"type": "signature_delta", "signature": block["signature"]})
        emit("content_block_stop", index=index)
    emit("message_delta", delta={"stop_reason": message["stop_reason"], "stop_sequence": None}, usage=usage)
    emit("message_stop")
    http.wfile.write(b"0\r\n\r\n")
