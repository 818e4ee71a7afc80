"""An app on the Claude Agent SDK: sdk_app.py SHIM PROMPT. Prints its own span's ids and the answer."""

import asyncio
import json
import sys

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query
from opentelemetry.sdk.trace import TracerProvider


async def main(shim, prompt):
    options = ClaudeAgentOptions(
        cli_path=shim,
        thinking={"type": "adaptive", "display": "summarized"},
        allowed_tools=["Read", "Bash", "Agent"],
    )
    with TracerProvider().get_tracer("app").start_as_current_span("handle request") as span:
        messages = [message async for message in query(prompt=prompt, options=options)]
    context = span.get_span_context()
    answers = [message.result for message in messages if isinstance(message, ResultMessage)]
    print(
        json.dumps({"trace_id": f"{context.trace_id:032x}", "span_id": f"{context.span_id:016x}", "answers": answers})
    )


asyncio.run(main(*sys.argv[1:]))
