"""A scripted model on loopback that speaks the four APIs which the agents use. It remembers what it served."""

import json
import random
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

Events = Iterator[dict]


@dataclass
class Step:
    """One reply. With neither text nor a tool, the request and all later ones are refused."""

    text: str = ""
    thinking: str = ""
    tool: str = ""
    arguments: dict | str = field(default_factory=dict)
    waits_for_subagent: bool = False


@dataclass
class Agent:
    prompt: str
    steps: list[Step]
    outcome: str = "ok"
    served: list["Reply"] = field(default_factory=list)


@dataclass
class Reply:
    step: Step
    model: str
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    cached: int = 2000
    # These include the cached and the thinking tokens.
    input: int = field(default_factory=lambda: random.randint(3000, 9000))
    output: int = field(default_factory=lambda: random.randint(100, 900))
    thinking: int = 30


def messages(reply: Reply) -> Events:
    step, usage = reply.step, {"input_tokens": reply.input - reply.cached, "cache_read_input_tokens": reply.cached}
    message = {"id": f"msg_{reply.id}", "type": "message", "role": "assistant", "model": reply.model, "content": []}
    yield {"type": "message_start", "message": {**message, "usage": {**usage, "output_tokens": 1}}}
    blocks = [
        ({"type": "thinking", "thinking": "", "signature": "c2ln"}, "thinking_delta", "thinking", step.thinking),
        ({"type": "text", "text": ""}, "text_delta", "text", step.text),
    ]
    if step.tool:
        call = {"type": "tool_use", "id": f"toolu_{reply.id}", "name": step.tool, "input": {}}
        blocks.append((call, "input_json_delta", "partial_json", json.dumps(step.arguments)))
    for index, (block, kind, key, words) in enumerate(block for block in blocks if block[-1]):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": {"type": kind, key: words}}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": "tool_use" if step.tool else "end_turn"}
    yield {"type": "message_delta", "delta": stop, "usage": {**usage, "output_tokens": reply.output}}
    yield {"type": "message_stop"}


def responses(reply: Reply) -> Events:
    step, response = reply.step, {"id": f"resp_{reply.id}", "model": reply.model}
    yield {"type": "response.created", "response": response}
    items = []
    if step.thinking:
        items.append({"type": "reasoning", "summary": [{"type": "summary_text", "text": step.thinking}]})
    if step.text:
        content, phase = [{"type": "output_text", "text": step.text}], "commentary" if step.tool else "final_answer"
        items.append({"type": "message", "role": "assistant", "phase": phase, "content": content})
    call = {"name": step.tool, "call_id": f"call_{reply.id}"}
    if isinstance(step.arguments, str):
        items.append({"type": "custom_tool_call", **call, "input": step.arguments})
    elif step.tool:
        arguments = json.dumps(step.arguments)
        items.append({"type": "function_call", **call, "namespace": "collaboration", "arguments": arguments})
    for index, item in enumerate(items):
        yield {"type": "response.output_item.done", "item": {**item, "id": f"item_{index}{reply.id}"}}
    usage = {
        "input_tokens": reply.input,
        "input_tokens_details": {"cached_tokens": reply.cached},
        "output_tokens": reply.output,
        "output_tokens_details": {"reasoning_tokens": reply.thinking},
        "total_tokens": reply.input + reply.output,
    }
    yield {"type": "response.completed", "response": {**response, "usage": usage}}


def chat_completions(reply: Reply) -> Events:
    step, chunk = reply.step, {"id": f"chatcmpl-{reply.id}", "object": "chat.completion.chunk", "model": reply.model}
    deltas = [{"role": "assistant", "reasoning_content": step.thinking}, {"content": step.text}]
    if step.tool:
        function = {"name": step.tool, "arguments": json.dumps(step.arguments)}
        deltas.append(
            {"tool_calls": [{"index": 0, "id": f"call_{reply.id}", "type": "function", "function": function}]}
        )
    for delta in deltas:
        yield {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if step.tool else "stop"}]}
    usage = {
        "prompt_tokens": reply.input,
        "prompt_tokens_details": {"cached_tokens": reply.cached},
        "completion_tokens": reply.output,
        "completion_tokens_details": {"reasoning_tokens": reply.thinking},
        "total_tokens": reply.input + reply.output,
    }
    yield {**chunk, "choices": [], "usage": usage}


def generate_content(reply: Reply) -> Events:
    step = reply.step
    parts = [part for part in ({"text": step.thinking, "thought": True}, {"text": step.text}) if part["text"]]
    if step.tool:
        call = {"id": reply.id, "name": step.tool, "args": step.arguments}
        parts.append({"functionCall": call, "thoughtSignature": "c2ln"})
    usage = {
        "promptTokenCount": reply.input,
        "cachedContentTokenCount": reply.cached,
        "candidatesTokenCount": reply.output - reply.thinking,
        "thoughtsTokenCount": reply.thinking,
        "totalTokenCount": reply.input + reply.output,
    }
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    yield {"candidates": [candidate], "usageMetadata": usage, "modelVersion": reply.model, "responseId": reply.id}


APIS = {
    "/messages": messages,
    "/responses": responses,
    "/chat/completions": chat_completions,
    ":streamGenerateContent": generate_content,
}


class Model(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, agents: list[Agent]) -> None:
        """The main agent comes first, since its requests also hold its subagents' prompts."""
        super().__init__(("127.0.0.1", 0), Handler)
        self.agents, self.url = agents, f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reply(self, request: dict) -> Reply | None:
        body, model, main = json.dumps(request), request.get("model", "gemini-3.1-pro-preview"), self.agents[0]
        agent = next((agent for agent in self.agents if agent.prompt in body), None)
        if not agent or not (request.get("tools") or "additional_tools" in body):
            return Reply(Step("A title"), model)
        if agent is not main and main.steps and main.steps[0].waits_for_subagent:
            # Codex drops a reply during which a subagent reports, so the main agent's goes first.
            time.sleep(2)
        if not agent.steps or not (agent.steps[0].text or agent.steps[0].tool):
            return None
        agent.served.append(Reply(agent.steps.pop(0), model))
        return agent.served[-1]


class Handler(BaseHTTPRequestHandler):
    server: Model

    def log_message(self, *_: object) -> None:
        pass

    def send(self, status: int, kind: str, body: str) -> None:
        head = f"HTTP/1.1 {status} -\r\ncontent-type: {kind}\r\ncontent-length: {len(body)}\r\nconnection: close"
        self.wfile.write(f"{head}\r\n\r\n{body}".encode())

    def do_GET(self) -> None:
        # 426 makes Codex give up its WebSocket.
        self.send(426 if self.headers["upgrade"] else 404, "application/json", "{}")

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        api = next((api for end, api in APIS.items() if self.path.partition("?")[0].endswith(end)), None)
        if not api:
            return self.send(404, "application/json", "{}")
        if not (reply := self.server.reply(request)):
            error = {"type": "invalid_request_error", "code": 400, "status": "INVALID_ARGUMENT", "message": "Refused."}
            return self.send(400, "application/json", json.dumps({"type": "error", "error": error}))
        events = [
            (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
            for event in api(reply)
        ]
        self.send(200, "text/event-stream", "".join(events) + "data: [DONE]\n\n" * (api is chat_completions))
