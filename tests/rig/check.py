#!/usr/bin/env python3
"""Compare every truth.json with what the CLI wrote, and refresh its "visible" key: check.py [name...]

Exits 1 if something is missing that should be there, or if the two disagree.
"""

import json
import sys
from collections import Counter
from pathlib import Path

RECORDINGS = Path(__file__).resolve().parent.parent / "recordings"
TOKENS = {
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "cache_read_input_tokens": "cacheReadInputTokens",
    "cache_creation_input_tokens": "cacheCreationInputTokens",
}


def read_lines(path):
    values = [json.loads(raw) for raw in path.read_bytes().splitlines()]
    return values[0] if values and isinstance(values[0], list) else values


def load(folder):
    """The stream's lines, and the lines of each transcript file."""
    files = sorted((folder / "transcripts").rglob("*.jsonl"))
    return read_lines(folder / "stream.jsonl"), [read_lines(path) for path in files]


def agents(agent, call=None, depth=0):
    yield call, agent, depth
    for tool in agent["tool_calls"]:
        if tool["subagent"]:
            yield from agents(tool["subagent"], tool, depth + 1)


def blocks(lines, role):
    for line in lines:
        if line["type"] == role and isinstance(line["message"]["content"], list):
            yield from line["message"]["content"]


def results(lines):
    return {b["tool_use_id"]: b for b in blocks(lines, "user") if b["type"] == "tool_result"}


def message_ids(agent):
    return [call["message_id"] for call in agent["model_calls"] if call["message_id"]]


def stream_outcome(lines, call):
    """The outcome a careful reader of the stream would report for this agent."""
    if call is None:
        last = next((line for line in reversed(lines) if line["type"] == "result"), None)
        if last is None:
            return "incomplete"
        return "interrupted" if "aborted" in last.get("terminal_reason", "") else "error" if last["is_error"] else "ok"
    wanted = None if call.get("synthetic") else call["id"]
    for line in lines:
        if line.get("subtype") == "task_notification" and line.get("tool_use_id") == wanted:
            return (
                "error"
                if "turn_limit" in line
                else {"completed": "ok", "failed": "error", "stopped": "interrupted"}[line["status"]]
            )
    result = results(lines).get(call["id"])
    if result is None or call["subagent"]["background"]:
        return "incomplete"
    return "error" if result.get("is_error") or '"text": "API Error' in json.dumps(result) else "ok"


def transcript_outcome(files, call, agent):
    """The same, from the agent's own transcript and the result in its parent's."""

    def belongs(lines):
        talk = [line for line in lines if line["type"] == "user"]
        if call is None:
            return talk and not talk[0]["isSidechain"]
        return talk and talk[0]["isSidechain"] and talk[0]["message"]["content"] == agent["prompt"]

    def talk(lines):
        return [
            line
            for line in lines
            if line["type"] in ("user", "assistant")
            or line.get("subtype") == "local_command"
            or line.get("attachment", {}).get("type") == "max_turns_reached"
        ]

    ends = [talk(lines)[-1] for lines in files if belongs(lines)]
    if not ends:
        return None
    last = max(ends, key=lambda line: line["timestamp"])
    if last.get("isApiErrorMessage") or last["type"] == "attachment":
        return "error"
    if last["type"] == "system" or last["type"] == "assistant" and last["message"]["content"][-1]["type"] == "text":
        return "ok"
    if "[Request interrupted" in json.dumps(last):
        return "interrupted"
    result = call and results([line for lines in files for line in lines]).get(call["id"])
    return "error" if "-turn limit" in json.dumps(result) else "incomplete"


def missing(lines, truth, outcome):
    everything = json.dumps(lines)
    said = {
        b.get(b["type"])
        for line in lines
        if line["type"] == "assistant"
        for b in line["message"]["content"]
        if b["type"] in ("text", "thinking")
    }
    messages = {line["message"]["id"] for line in lines if line["type"] == "assistant"}
    answered, tree = results(lines), list(agents(truth["main"]))
    tools = [tool for _, agent, _ in tree for tool in agent["tool_calls"]]
    return {
        "missing_tool_ids": [t["id"] for t in tools if t["id"] not in everything],
        "missing_blocks": [s for _, a, _ in tree for s in a["thinking"] + a["text"] if s not in said],
        "missing_message_ids": [m for _, a, _ in tree for m in message_ids(a) if m not in messages],
        "missing_tool_results": [t["id"] for t in tools if t["is_error"] is not None and t["id"] not in answered],
        "unknowable_outcomes": [
            call["id"] if call else "main" for call, agent, _ in tree if outcome(call, agent) != agent["outcome"]
        ],
    }


def visible(folder, truth):
    stream, files = load(folder)
    return {
        "stream": missing(stream, truth, lambda call, agent: stream_outcome(stream, call)),
        "transcripts": missing(
            [line for lines in files for line in lines],
            truth,
            lambda call, agent: transcript_outcome(files, call, agent),
        ),
    }


def write_truth(folder, truth):
    (folder / "truth.json").write_text(json.dumps(truth, indent=1, ensure_ascii=False) + "\n")


def problems(folder, truth):
    stream, files = load(folder)
    disk, tree = [line for lines in files for line in lines], list(agents(truth["main"]))
    tools = {tool["id"]: tool for _, agent, _ in tree for tool in agent["tool_calls"]}
    usage = {c["message_id"]: c["usage"] for _, a, _ in tree for c in a["model_calls"] if c["message_id"]}
    sides = [
        json.loads(line.split(": ", 1)[1])
        for line in (folder / "cmd.txt").read_text().splitlines()
        if line.startswith("side call")
    ]

    # Only subagents that the CLI does not forward may be missing from the stream.
    deepest = 0 if not truth["forwarded"] else 1 if truth["cli_version"] == "2.1.214" else 99
    hidden = set()
    for _, agent, depth in tree:
        if depth > deepest:
            hidden.update(agent["thinking"], agent["text"], message_ids(agent))
        if depth > max(deepest, 1):
            hidden.update(tool["id"] for tool in agent["tool_calls"])
    excused = {"stream": hidden, "transcripts": {i for i, tool in tools.items() if tool.get("synthetic")}}
    for name, lines in (("stream", stream), ("transcripts", disk)):
        for key in ("missing_tool_ids", "missing_blocks", "missing_message_ids"):
            for item in set(truth["visible"][name][key]) - excused[name]:
                yield f"{name}: unexpected {key}: {item[:60]!r}"
        for block in blocks(lines, "assistant"):
            if block["type"] == "tool_use" and block["id"] not in tools:
                yield f"{name}: tool call {block['id']} is not in the truth"
        for tool_id, result in results(lines).items():
            if tools[tool_id]["is_error"] != bool(result.get("is_error")):
                yield f"{name}: is_error differs for {tool_id}"

    for call, agent, _ in tree:
        for line in stream:
            said_by_agent = line["type"] == "assistant" and line["message"]["id"] in message_ids(agent)
            if said_by_agent and line["parent_tool_use_id"] != (call and call["id"]):
                yield f"stream: {line['message']['id']} is under another parent"
    written = {line["message"]["id"]: line["message"]["usage"] for line in disk if line["type"] == "assistant"}
    for message_id, served in usage.items():
        if message_id in written and any(written[message_id][key] != served[key] for key in TOKENS):
            yield f"transcripts: last usage of {message_id} is not the final one"
    totals = [line["modelUsage"] for line in stream if line["type"] == "result"]
    if totals and not truth["cli_version"].startswith("2.0."):  # 2.0 races its Warmup calls with the exit
        for key, camel in TOKENS.items():
            served = sum(u[key] for u in [*usage.values(), *(side["usage"] for side in sides)])
            if served != sum(model[camel] for model in totals[-1].values()):
                yield f"stream: the last modelUsage disagrees on {key}"


def main(names):
    failed, seen = False, Counter()
    for folder in [RECORDINGS / name for name in names] or sorted(p.parent for p in RECORDINGS.glob("*/truth.json")):
        truth = json.loads((folder / "truth.json").read_text())
        truth["visible"] = visible(folder, truth)
        write_truth(folder, truth)
        gaps = [
            f"{name}.{key}={len(items)}"
            for name, lists in truth["visible"].items()
            for key, items in lists.items()
            if items
        ]
        print(f"{folder.name}: {' '.join(gaps) or 'all visible'}")
        for problem in problems(folder, truth):
            failed = True
            print("  PROBLEM", problem)
        for _, agent, _ in agents(truth["main"]):
            seen.update(agent["thinking"] + agent["text"] + message_ids(agent) + [t["id"] for t in agent["tool_calls"]])
    for item in (item for item, count in seen.items() if count > 1):
        failed = True
        print("PROBLEM not unique:", item)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
