"""Plays each scenario to each agent under `tailspan exec`, and compares the traces of its stream and log with it."""

import argparse
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from apis import Agent, Model, Step
from programs import PROGRAMS, Program

TIME_LIMIT = 300
PROMPT, SECOND_PROMPT = "Review the shop.", "Is there anything else?"
REFUSAL = Step()


def tools_and_resume(program: Program) -> list[Agent]:
    """A command that works and one that fails, and then a second prompt in a new process."""
    first = program.shell("echo fine", thinking="Start with the easy part.", text="Looking around.")
    return [Agent(PROMPT, [first, program.shell("ls missing"), Step("One file is missing."), Step("Nothing else.")])]


def subagents(program: Program) -> list[Agent]:
    """A subagent that answers, and one that dies of an API error."""
    good = Agent("Check the cart.", [program.shell("echo cart", thinking="Cart first."), program.report("It is fine.")])
    dying = Agent("Check the refunds.", [program.shell("echo refunds"), REFUSAL], "error")
    steps = [*program.spawn(good.prompt, "cart"), *program.spawn(dying.prompt, "refunds"), Step("Half is checked.")]
    return [Agent(PROMPT, steps), good, dying]


def api_error(program: Program) -> list[Agent]:
    """The main agent dies of an API error."""
    return [Agent(PROMPT, [program.shell("echo fine"), REFUSAL], "error")]


@dataclass
class Span:
    name: str
    attributes: dict[str, str]
    words: list[str]
    children: list["Span"] = field(default_factory=list)

    def under(self, operation: str) -> list["Span"]:
        return [child for child in self.children if child.name.startswith(operation)]

    def calls(self) -> list["Span"]:
        """With what a script ran."""
        return [each for call in self.under("execute_tool") for each in (call, *call.calls())]


def roots_in(otlp: Path) -> list[Span]:
    def attributes(holder: dict) -> dict[str, str]:
        return {pair["key"]: next(iter(pair["value"].values())) for pair in holder.get("attributes", [])}

    requests = map(json.loads, otlp.read_text().splitlines() if otlp.exists() else [])
    groups = (scope for request in requests for group in request["resourceSpans"] for scope in group["scopeSpans"])
    found = sorted((span for group in groups for span in group["spans"]), key=lambda it: int(it["startTimeUnixNano"]))
    spans, roots = {}, []
    for span in found:
        words = [attributes(event).get("content", "").strip() for event in span.get("events", [])]
        spans[span["spanId"]] = Span(span["name"], attributes(span), words)
    for span in found:
        (spans[span["parentSpanId"]].children if span.get("parentSpanId") else roots).append(spans[span["spanId"]])
    return roots


def facts(program: Program, agents: list[Agent], runs: int, roots: list[Span], is_log: bool) -> Iterator[tuple]:
    """Each as what it is about, what the traces say, and what is true."""

    def outcomes(spans: list[Span]) -> list[str]:
        return [span.attributes["tailspan.outcome"] for span in spans]

    main, *children = agents
    yield "roots", [root.name for root in roots], [f"invoke_agent {program.name}"] * runs
    has_failed = is_log and main.outcome == "error"
    yield "outcomes of runs", outcomes(roots), [program.failed_run_in_log if has_failed else main.outcome] * runs
    started = [agent for root in roots for call in root.calls() for agent in call.under("invoke_agent")]
    is_known = is_log or program.subagents_in_stream == "known"
    yield "outcomes of subagents", outcomes(started), [child.outcome if is_known else "unknown" for child in children]
    traced = [roots, *([span] for span in started if is_log)]
    for agent, spans in zip(agents, traced, strict=False):
        steps, said = [reply.step for reply in agent.served], [words for span in spans for words in span.words]
        due = [words for step in steps for words in (step.thinking * is_log, step.text) if words]
        yield f"words for `{agent.prompt}`", [words for words in said if words in due], due
        commands = [call for span in spans for call in span.calls() if call.name.endswith(f" {program.shell_tool}")]
        scripted = [str(step.arguments) for step in steps if step.tool == program.shell("").tool]
        due = [program.failed_command if "missing" in command else "ok" for command in scripted]
        yield f"commands for `{agent.prompt}`", outcomes(commands), due
        chats = [chat.attributes for span in spans for chat in span.under("chat")]
        for kind in ("input", "output") * is_log:
            counts = [int(chat[key]) for chat in chats if (key := f"gen_ai.usage.{kind}_tokens") in chat]
            yield f"{kind} tokens for `{agent.prompt}`", counts, [getattr(reply, kind) for reply in agent.served]


def run(command: list, folder: Path, environment: dict[str, str], output: str) -> None:
    with open(folder / output, "ab") as stdout, open(folder / "stderr", "ab") as stderr:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        process = subprocess.Popen(command, cwd=folder / "shop", env=environment, start_new_session=True, **pipes)
        try:
            process.wait(TIME_LIMIT)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)


def faults(program: Program, agents: list[Agent], tailspan: Path, installed: Path, folder: Path) -> Iterator[str]:
    model, home = Model(agents), folder / "home"
    for name, text in {".profile": "", **program.home_files(model.url)}.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    subprocess.run(["git", "init", "--quiet", folder / "shop"], check=True)
    path = f"{installed}/node_modules/.bin:{Path(shutil.which('node')).parent}:/usr/bin:/bin"
    environment = {"PATH": path, "HOME": str(home), "LANG": "C.UTF-8", "SHELL": "/bin/bash"}
    environment |= {"XDG_CACHE_HOME": f"{installed}/cache", **program.environment(model.url)}
    traced = [tailspan, "exec", "--output", folder / "stream.otlp", "--", *program.command.split()]
    run([*traced, PROMPT], folder, environment, "stream.jsonl")
    runs = 1 + (len(agents[0].steps) == 1 and agents[0].outcome == "ok")
    if runs == 2:
        # The prompt's own flag has to stay next to it.
        place = len(traced) - (traced[-1] == "-p")
        traced[place:place] = program.resume.split()
        run([*traced, SECOND_PROMPT], folder, environment, "stream.jsonl")
    model.shutdown()
    if any(step is not REFUSAL for agent in agents for step in agent.steps):
        yield "the program left the script"
    logs, stream = home / program.logs, folder / "stream.jsonl"
    run([tailspan, "export", "--output", folder / "log.otlp", logs], folder, environment, "stderr")
    run([tailspan, "check", "--output", os.devnull, logs, stream], folder, environment, "check.txt")
    yield from (line for line in (folder / "check.txt").read_text().splitlines() if line.startswith("unknown:"))
    for source in ("stream", "log"):
        for topic, found, due in facts(program, agents, runs, roots_in(folder / f"{source}.otlp"), source == "log"):
            if found != due:
                yield f"{source}: the {topic} are {found}, and truly {due}"


def check(programs: list[Program], tailspan: Path, releases: Path) -> bool:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("the agents run only in a network namespace with nothing but loopback; use tests/releases/run")
    # Codex does not set up its helpers in a home below /tmp.
    work, is_sound = Path(tempfile.mkdtemp(prefix="tailspan-releases-", dir="/var/tmp")), True
    for program in programs:
        installed = releases / program.name
        version = json.loads((installed / "node_modules" / program.package / "package.json").read_text())["version"]
        for scenario in (tools_and_resume, subagents, api_error):
            folder = work / program.name / scenario.__name__
            found = list(faults(program, scenario(program), tailspan, installed, folder))
            verdict = f"FAILED, see {folder}" if found else "ok"
            print(f"{program.name} {version} {scenario.__name__}: {verdict}", *found, sep="\n    ", flush=True)
            is_sound &= not found
    if is_sound:
        shutil.rmtree(work, ignore_errors=True)
    return is_sound


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["install", "check"])
    parser.add_argument("releases", type=Path, help="the folder that the programs are installed in")
    parser.add_argument("agents", nargs="*", help=f"any of {', '.join(PROGRAMS)}; by default all")
    parser.add_argument("--tailspan", type=Path)
    options = parser.parse_intermixed_args()
    if unknown := set(options.agents) - set(PROGRAMS):
        parser.error(f"{unknown.pop()} is none of {', '.join(PROGRAMS)}")
    programs = [PROGRAMS[name] for name in options.agents or PROGRAMS]
    if options.action == "check":
        return int(not check(programs, options.tailspan, options.releases))
    for program in programs:
        install = ["npm", "install", "--no-audit", "--no-fund", "--prefix", options.releases / program.name]
        subprocess.run([*install, f"{program.package}@latest"], check=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
