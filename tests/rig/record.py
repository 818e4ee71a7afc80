#!/usr/bin/env python3
"""Record scenarios with the real Claude Code CLI: record.py [-v] <name>... | --all | --list"""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import check
import scenarios
from model import Mock

RECORDINGS = Path(__file__).resolve().parent.parent / "recordings"
CLI_ROOT = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tailspan-e2e/claude-code"
TIME_LIMIT = 300

# Attachments that describe the run itself. Every other kind loses its body.
KEPT_ATTACHMENTS = ("queued_command", "max_turns_reached", "hook_", "command_permissions", "task_status")


def cli_path(version):
    folder = CLI_ROOT / version
    binary = folder / "node_modules/.bin/claude"
    if not binary.exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["npm", "install", "--prefix", folder, f"@anthropic-ai/claude-code@{version}"], check=True)
    return str(binary)


def write_tree(root, files):
    for name, body in files.items():
        path = root / name
        if not path.exists() or path.read_text() != body:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(body)


def scrub(raw):
    """Drop vendor prompt text and request bodies from one transcript line; other lines stay byte for byte."""
    try:
        line = json.loads(raw)
    except ValueError:
        return raw
    kind = line.get("type")
    if kind == "attachment":
        rendered = [line.pop(key) for key in list(line) if key.startswith("rendered")]
        if not line["attachment"]["type"].startswith(KEPT_ATTACHMENTS):
            line["attachment"] = {"type": line["attachment"]["type"]}
        elif not rendered:
            return raw
    elif kind == "api-request-shape":  # the system prompt and tool definitions
        line["shape"] = {}
    elif kind == "api-request-blob":  # one message of a request body
        line["message"] = {"role": line["message"].get("role"), "content": []}
    elif kind == "api-request":
        line["params"] = {"model": line["params"].get("model")}
        line.pop("cacheControl", None)
    else:
        return raw
    return json.dumps(line, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"


def copy_transcripts(projects, target):
    target.mkdir()
    for path in projects.rglob("*"):
        if path.is_file() and path.name.endswith((".jsonl", ".json")):
            copy = target / path.relative_to(projects)
            copy.parent.mkdir(parents=True, exist_ok=True)
            data = path.read_bytes()
            if path.suffix == ".jsonl":
                data = b"".join(scrub(raw) for raw in data.splitlines(keepends=True))
            copy.write_bytes(data)


class Recorder:
    def __init__(self, name, work, verbose):
        self.scenario = scenario = scenarios.build(name)
        self.name, self.work, self.process = name, work, None
        self.lines, self.commands = [], []
        self.mock = Mock(
            name, scenario.main, scenario.filler, self.send_signal, print if verbose else lambda line: None
        )
        (work / "home").mkdir()
        write_tree(work / "config", scenario.config)
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(work / "home"),
            "CLAUDE_CONFIG_DIR": str(work / "config"),
            "ANTHROPIC_BASE_URL": self.mock.url,
            "ANTHROPIC_API_KEY": "dummy-key-for-the-mock",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_TELEMETRY": "1",
        }
        self.start = time.monotonic()

    def elapsed(self):
        return round((time.monotonic() - self.start) * 1000)

    def send_signal(self, name):
        self.commands.append(f"signal: {name} at {self.elapsed()} ms")
        self.process.send_signal(getattr(signal, name))

    def invoke(self, arguments, turns=()):
        """Run the CLI once. `turns` go to stdin one at a time, each after the last result."""
        turns, first = list(turns), len(self.lines) + 1
        self.commands.append("command: claude " + shlex.join(arguments))
        with open(self.work / "stderr", "w+") as stderr:
            process = self.process = subprocess.Popen(
                [cli_path(self.scenario.version), *arguments],
                cwd=scenarios.DEMO,
                env=self.env,
                stderr=stderr,
                stdin=subprocess.PIPE if turns else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
            )

            def give_up():
                self.mock.warnings.append("timed out")
                process.kill()

            def feed():
                if not turns:
                    return process.stdin.close()
                turn = turns.pop(0)
                self.mock.compacting = turn == "/compact"
                line = json.dumps({"type": "user", "message": {"role": "user", "content": turn}})
                self.commands.append("stdin: " + line)
                process.stdin.write(line.encode() + b"\n")
                process.stdin.flush()

            watchdog = threading.Timer(TIME_LIMIT, give_up)
            watchdog.start()
            if process.stdin:
                feed()
            for raw in process.stdout:
                self.lines.append(raw)
                if process.stdin and json.loads(raw)["type"] == "result":
                    feed()
            code = process.wait()
            watchdog.cancel()
            stderr.seek(0)
            self.commands += [f"stderr: {line}" for line in stderr.read().splitlines()[:5]]
        self.commands += [f"stream lines: {first}-{len(self.lines)}", f"exit code: {code}"]

    def run(self):
        scenario = self.scenario
        flags = scenario.arguments()
        if scenario.turns == "stdin":
            self.invoke(["-p", "--input-format", "stream-json", *flags], scenario.prompts)
        else:
            self.invoke(["-p", scenario.prompts[0], *flags])
            for prompt in scenario.prompts[1:]:
                session = json.loads(self.lines[-1])["session_id"]
                fork = ["--fork-session"] if scenario.turns == "fork" else []
                self.invoke(["-p", prompt, "--resume", session, *fork, *flags])
        self.mock.close()
        for agent in scenario.main.walk():
            left = [s for s in agent.steps[agent.cursor :] if not s.forever]
            if left and agent.outcome == "ok":
                self.mock.warnings.append(f"{len(left)} steps never asked for: {agent.prompt[:50]}")

    def save(self):
        scenario, out = self.scenario, RECORDINGS / self.name
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir(parents=True)
        (out / "stream.jsonl").write_bytes(b"".join(self.lines))
        copy_transcripts(self.work / "config/projects", out / "transcripts")
        header = [f"version: {scenario.version}"]
        sides = [f"side call (not in truth.json): {json.dumps(c)}" for c in self.mock.side_calls]
        (out / "cmd.txt").write_text("\n".join(header + self.commands + sides) + "\n")
        truth = {
            "schema": "truth/2",
            "cli_version": scenario.version,
            "forwarded": scenario.forwarded,
            "user_prompts": scenario.prompts,
            "notes": scenario.notes,
            "main": scenario.main.truth(),
        }
        truth["visible"] = check.visible(out, truth)
        check.write_truth(out, truth)


def main(arguments):
    verbose = "-v" in arguments
    names = list(scenarios.ALL) if {"--all", "--list"} & set(arguments) else [a for a in arguments if a != "-v"]
    if "--list" in arguments or not names:
        return print("\n".join(names) or __doc__)
    write_tree(Path(scenarios.DEMO), scenarios.PROJECT)
    for name in names:
        with tempfile.TemporaryDirectory(prefix="rig-", ignore_cleanup_errors=True) as work:
            recorder = Recorder(name, Path(work), verbose)
            recorder.run()
            recorder.save()
        print(
            f"{name}: {len(recorder.lines)} lines, {recorder.elapsed()} ms,",
            ", ".join(c for c in recorder.commands if c.startswith(("exit", "stderr"))),
            flush=True,
        )
        for warning in recorder.mock.warnings:
            print("  WARNING", warning, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
