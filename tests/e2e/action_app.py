"""Runs Claude Code as its GitHub Action does: through the SDK, and only to the first result.

action_app.py CLI PROMPT [CLAUDE_ARGS]...
"""

import asyncio
import sys

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient


async def main(cli, prompt, *words):
    pairs = zip(words, [*words[1:], "--"], strict=True)
    flags = {flag[2:]: None if value.startswith("--") else value for flag, value in pairs if flag.startswith("--")}
    async with ClaudeSDKClient(ClaudeAgentOptions(cli_path=cli, extra_args=flags)) as client:
        await client.query(prompt)
        async for _ in client.receive_response():
            pass


asyncio.run(main(*sys.argv[1:]))
