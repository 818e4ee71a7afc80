"""The scripts the mock plays. Each function's docstring becomes the recording's `notes`."""

import json
import random
import re
from dataclasses import dataclass, field
from pathlib import Path

from model import Agent, Step, Tool

LATEST = "2.1.358"
DEMO = "/tmp/demo"

PROJECT = {
    "README.md": "# shop\n\nA small checkout service. Run the tests with `python3 -B -m unittest discover tests`.\n",
    "src/cart.py": "def subtotal(items):\n    return sum(i['price'] * i['qty'] for i in items)\n\n\n"
    "def apply_coupon(total, percent):\n    return total - total * percent / 100\n",
    "src/refund.py": "from src.cart import apply_coupon, subtotal\nfrom src.db import find_order\n\n\n"
    "def refund_cents(items, percent):\n    # TODO: partial refunds\n"
    "    return int(apply_coupon(subtotal(items), percent) * 100)\n\n\n"
    "def refund(conn, user, order_id):\n    order = find_order(conn, order_id)\n"
    "    return refund_cents(order['items'], order['coupon'])\n",
    "src/db.py": "def find_order(conn, order_id):\n"
    "    return conn.execute(f\"SELECT * FROM orders WHERE id = '{order_id}'\").fetchone()\n",
    "src/auth.py": "def owns(user, order):\n    return order['user_id'] == user['id']\n",
    "src/api.py": "from src.refund import refund\n\n\ndef post_refund(request, conn):\n"
    "    return {'cents': refund(conn, request.user, request.args['order'])}\n",
    "tests/test_refund.py": "import unittest\n\nfrom src.refund import refund_cents\n\n\n"
    "class RefundTest(unittest.TestCase):\n    def test_plain(self):\n"
    "        self.assertEqual(refund_cents([{'price': 5.0, 'qty': 2}], 0), 1000)\n\n"
    "    def test_cents(self):\n"
    "        self.assertEqual(refund_cents([{'price': 19.99, 'qty': 1}], 0), 1999)\n",
    "CHANGELOG.md": "## Unreleased\n\n- Add POST /refund (src/api.py, src/refund.py, src/db.py)\n",
}
SOURCES = [name for name in PROJECT if name.endswith(".py")]

TOPICS = [
    "coupon rounding",
    "refund totals",
    "order lookup",
    "ownership checks",
    "cart subtotals",
    "currency handling",
    "request validation",
    "retry handling",
    "error reporting",
    "tax rules",
    "stock counts",
    "idempotency keys",
    "audit logging",
    "session expiry",
    "receipt numbers",
]
CASES = [
    "an empty cart",
    "a zero quantity",
    "a missing order",
    "a 100% coupon",
    "two concurrent requests",
    "a negative price",
    "a repeated refund",
    "a guest user",
    "a very large order",
    "a timeout",
    "a non-ASCII name such as “Zoë”",
    "a cancelled order",
    "a partial shipment",
    "an expired coupon",
]
PHRASES = {
    "prompt": [
        "Check how {file} deals with {topic} given {case}, and report in under {n} words.",
        "Review {topic} in {file}. Pay attention to {case} and keep the answer below {n} words.",
        "Find out whether {case} can break {topic} in {file}; at most {n} words, please.",
    ],
    "think": [
        "The question is whether {topic} survives {case}. "
        "Ticket {n} points at {file}, so I should look before I guess.",
        "I have not confirmed {topic} yet. If {file} mishandles {case}, that would explain ticket {n}.",
        "Two things could go wrong with {topic}: {case}, or a stale value from {file}.\n\n"
        "Ticket {n} fits the first better.",
    ],
    "say": [
        "I'll look at {topic} in {file} next, starting with {case} (ticket {n}).",
        "Let me check what {file} does with {case}; ticket {n} blames {topic}.",
        "Next up is {topic}. Ticket {n} mentions {case}, so I'm going through {file}.",
    ],
    "end": [
        "{file} handles {topic} correctly, but nothing tests {case}. I'd note that on ticket {n}.",
        "One finding for ticket {n}:\n\n- `{file}` never guards against {case}, which affects {topic}.",
        "No defect in {topic}: {file} already copes with {case}, so ticket {n} can be closed.",
    ],
    "wait": ["The check of {topic} in {file} is still running; I'll cover {case} on ticket {n} when it reports."],
}


class Writer:
    """Seeded prose and step builders, so that no two strings in the corpus are equal."""

    def __init__(self, name, version):
        self.rng, self.version = random.Random(name), version

    def phrase(self, kind):
        pick = self.rng.choice
        return pick(PHRASES[kind]).format(
            file=pick(SOURCES), topic=pick(TOPICS), case=pick(CASES), n=self.rng.randint(100, 999)
        )

    def step(self, *tools, delay=None, kind=None, **options):
        return Step(
            self.phrase("think"),
            self.phrase(kind or ("say" if tools else "end")),
            list(tools),
            delay or self.rng.uniform(0.08, 0.3),
            **options,
        )

    def wait(self):
        return self.step(kind="wait")

    def agent(self, *steps, **options):
        return Agent(self.phrase("prompt"), list(steps), **options)

    def spawn(self, agent, is_error=False, description=None):
        arguments = {
            "description": description or "Check " + self.rng.choice(TOPICS),
            "prompt": agent.prompt,
            "subagent_type": agent.type,
        }
        old = self.version.startswith("2.0.")
        if not old:
            arguments["run_in_background"] = agent.background
        return Tool("Task" if old else "Agent", arguments, is_error, agent)

    def sub(self, *steps, is_error=False, **options):
        return self.spawn(self.agent(*steps, **options), is_error)

    def leaf(self, delay=None, **options):
        return self.sub(
            self.step(self.look(), delay=delay), self.step(self.look(), delay=delay), self.step(delay=delay), **options
        )

    def failing(self, status=400, **options):
        return self.sub(self.step(self.look()), fail(status), outcome="error", **options)

    def look(self):
        name = self.rng.choice(SOURCES)
        return self.rng.choice(
            [read(name), bash(f"grep -n def {name}", "List functions"), bash(f"wc -l {name}", "Count lines")]
        )


def read(name, **options):
    return Tool("Read", {"file_path": f"{DEMO}/{name}"}, **options)


def bash(command, description, **options):
    return Tool("Bash", {"command": command, "description": description}, **options)


def by_default(call):
    """Leave run_in_background out: that means background from the main agent, foreground from a subagent."""
    del call.input["run_in_background"]
    return call


def fail(status, forever=True):
    return Step(status=status, forever=forever, delay=0.05)


def agent_file(name, extra=""):
    return {f"agents/{name}.md": f"---\nname: {name}\ndescription: Reviews code\n{extra}---\nYou review code.\n"}


def skill_file(name, agent):
    header = f"---\nname: {name}\ndescription: Audit the shop\ncontext: fork\n---\n"
    return {f"skills/{name}/SKILL.md": header + agent.prompt + "\n"}


@dataclass
class Scenario:
    main: Agent
    prompts: list = None
    turns: str = "resume"  # how later prompts are given: "resume", "fork" or "stdin"
    flags: list = field(default_factory=list)
    config: dict = field(default_factory=dict)  # files under CLAUDE_CONFIG_DIR
    allowed: str = "Read,Bash,Agent,Task,Skill,SendMessage"
    output: str = "stream-json"
    forwarded: bool = True
    thinking_shown: bool = True
    version: str = LATEST
    notes: str = ""
    filler: object = None

    def arguments(self):
        return [
            "--output-format",
            self.output,
            "--verbose",
            *(["--forward-subagent-text"] if self.forwarded else []),
            *(["--thinking-display", "summarized"] if self.thinking_shown else []),
            *self.flags,
            "--allowedTools",
            self.allowed,
        ]


ALL = {}


def scenario(function):
    ALL[function.__name__.replace("_", "-")] = (function, function.__doc__, {})
    return function


def variant(name, function, notes, **changes):
    ALL[name] = (function, notes, changes)


def build(name):
    function, notes, changes = ALL[name]
    writer = Writer(name, changes.get("version", LATEST))
    result = function(writer)
    result = result if isinstance(result, Scenario) else Scenario(result)
    vars(result).update(changes, notes=notes, filler=lambda agent: writer.step())
    result.prompts = result.prompts or [result.main.prompt]
    return result


# Subagents that succeed


@scenario
def foreground(w):
    """The main agent reads a file, waits for one subagent and answers."""
    return w.agent(w.step(read("README.md")), w.step(w.leaf()), w.step())


@scenario
def nested(w):
    """Foreground subagents nested three deep."""
    middle = w.sub(w.step(w.look()), w.step(w.leaf()), w.step())
    return w.agent(w.step(w.sub(w.step(w.look()), w.step(middle), w.step())), w.step())


@scenario
def nested_background(w):
    """A background subagent starts a background subagent of its own, which starts a foreground one."""
    inner = w.sub(w.step(by_default(w.leaf(0.5))), w.step(), background=True)
    outer = w.sub(w.step(w.look()), w.step(inner), w.wait(), background=True)
    return w.agent(w.step(outer), w.wait(), w.step())


@scenario
def parallel(w):
    """Three foreground subagents start in one message and their lines interleave."""
    return w.agent(w.step(w.leaf(0.6), w.leaf(0.3), w.leaf(0.45)), w.step())


@scenario
def background(w):
    """One background subagent outlives the turn that started it; its notification starts a second turn."""
    return w.agent(w.step(by_default(w.leaf(0.7, background=True))), w.step(w.look()), w.wait(), w.step())


@scenario
def background_two(w):
    """Two background subagents finish in the opposite order to their launch."""
    return w.agent(w.step(w.leaf(1.2, background=True), w.leaf(0.5, background=True)), w.wait(), w.wait(), w.step())


@scenario
def continued_subagent(w):
    """A finished subagent is continued with SendMessage; both stints are listed under the first tool call."""
    first = w.sub(w.step(w.look()), w.step(), w.step(w.look(), delay=0.6), w.step(delay=0.4))
    again = Tool(
        "SendMessage",
        lambda: {
            "to": re.search(r"agentId: (\w+)", first.result)[1],
            "summary": "One more check",
            "message": w.phrase("prompt"),
        },
        resumes=first,
    )
    return w.agent(w.step(first), w.step(again), w.wait(), w.step())


variant(
    "foreground-unforwarded", foreground, "One foreground subagent, without --forward-subagent-text.", forwarded=False
)
variant(
    "foreground-thinking-empty",
    foreground,
    "One foreground subagent without --thinking-display: thinking blocks arrive with no text, so the truth lists none.",
    thinking_shown=False,
)
variant("nested-unforwarded", nested, "Subagents nested three deep, without --forward-subagent-text.", forwarded=False)
variant(
    "background-unforwarded", background, "One background subagent, without --forward-subagent-text.", forwarded=False
)
variant(
    "background-stdin",
    background,
    "One background subagent with --input-format stream-json: the first "
    "result is printed while the subagent is still working.",
    turns="stdin",
)


# Skills that run in a fork


@scenario
def skill_slash(w):
    """A slash command runs a forked skill, so a subagent starts with no model tool call."""
    skill = w.agent(w.step(w.look()), w.step(w.look()), w.step())
    call = Tool("Skill", {}, subagent=skill, synthetic=True, id="forked-command-audit")
    return Scenario(Agent("/audit", [], tool_calls=[call]), config=skill_file("audit", skill))


def skill_call(w, skill):
    call = Tool("Skill", {"skill": "audit"}, subagent=skill)
    return Scenario(w.agent(w.step(call), w.step()), config=skill_file("audit", skill))


@scenario
def skill_tool(w):
    """The model calls the Skill tool and the skill runs as a forked subagent."""
    return skill_call(w, w.agent(w.step(w.look()), w.step(w.look()), w.step()))


@scenario
def skill_tool_fails(w):
    """A forked skill started by the Skill tool is killed by an API 400."""
    return skill_call(w, w.agent(w.step(w.look()), fail(400), outcome="error"))


# Failures


@scenario
def subagent_api_400(w):
    """A foreground subagent is killed by an API 400 on its second call; the main agent carries on."""
    return w.agent(w.step(w.failing(is_error=not w.version.startswith("2.0."))), w.step())


@scenario
def subagent_api_529_exhausted(w):
    """A foreground subagent gets 529 until its retries run out; the main agent carries on."""
    return w.agent(w.step(w.failing(529)), w.step())


@scenario
def subagent_unknown_type(w):
    """The Agent tool is called with a type that does not exist, so no subagent starts; a second try works."""
    wrong = w.sub(type="licence-auditor", is_error=True)
    wrong.subagent = None
    return w.agent(w.step(wrong), w.step(w.leaf()), w.step())


@scenario
def subagent_max_turns(w):
    """A subagent with maxTurns: 2 is stopped while it still wants tools."""
    limited = w.sub(*(w.step(w.look()) for _ in range(5)), type="brief-reviewer", outcome="error")
    return Scenario(w.agent(w.step(limited), w.step()), config=agent_file("brief-reviewer", "maxTurns: 2\n"))


@scenario
def background_fails(w):
    """A background subagent is killed by an API 400 after its launch was reported as a success."""
    doomed = w.sub(w.step(w.look(), delay=0.9), fail(400), background=True, outcome="error")
    return w.agent(w.step(doomed), w.wait(), w.step())


@scenario
def nested_inner_fails(w):
    """The inner of two nested subagents is killed by an API 400; the outer one recovers."""
    return w.agent(w.step(w.sub(w.step(w.failing(is_error=True)), w.step(w.look()), w.step())), w.step())


@scenario
def parallel_one_fails(w):
    """The second of three parallel subagents is killed by an API 400."""
    return w.agent(w.step(w.leaf(0.4), w.failing(is_error=True), w.leaf(0.25)), w.step())


@scenario
def tool_error_recovers(w):
    """Tools fail in the main agent and in a subagent, and both agents still succeed."""
    sub = w.sub(w.step(read("src/tax.py", is_error=True)), w.step(w.look()), w.step())
    return w.agent(w.step(bash("ls migrations", "List migrations", is_error=True)), w.step(sub), w.step())


@scenario
def retry_main(w):
    """The main agent gets a 529, a 500 and later a 429, and each retry succeeds."""
    return w.agent(fail(529, False), fail(500, False), w.step(w.leaf()), fail(429, False), w.step())


@scenario
def retry_subagent(w):
    """A subagent gets a 529 and a 500, retries and succeeds."""
    return w.agent(w.step(w.sub(w.step(w.look()), fail(529, False), fail(500, False), w.step())), w.step())


@scenario
def main_400(w):
    """The main agent is killed by an API 400 after a subagent succeeded."""
    return w.agent(w.step(w.leaf()), fail(400), outcome="error")


@scenario
def main_401(w):
    """Every call is refused with 401, so the model never answers."""
    return w.agent(fail(401), outcome="error")


@scenario
def main_max_turns(w):
    """--max-turns 2 stops the main agent while it still wants tools."""
    return Scenario(
        w.agent(w.step(w.look()), w.step(w.leaf()), w.step(w.look()), w.step(), outcome="error"),
        flags=["--max-turns", "2"],
    )


@scenario
def permission_denied(w):
    """A Write in the main agent and a Bash in a subagent are refused because they are not allowed."""
    write = Tool("Write", {"file_path": f"{DEMO}/NOTES.md", "content": "Review notes\n"}, True)
    sub = w.sub(
        w.step(bash("touch reviewed.flag", "Mark as reviewed", is_error=True)), w.step(read("src/db.py")), w.step()
    )
    return Scenario(
        w.agent(w.step(write), w.step(sub), w.step()), allowed="Read,Agent", flags=["--permission-mode", "manual"]
    )


def signalled(name, outcome, bash_error, agent_error):
    def script(w):
        slow = bash("python3 -c 'import time; time.sleep(6)'", "Run the slow check", is_error=bash_error)
        sub = w.sub(w.step(w.look()), w.step(slow, signal=(name, 1.5)), outcome=outcome, is_error=agent_error)
        return w.agent(w.step(w.look()), w.step(sub), outcome=outcome)

    variant(name.lower(), script, f"{name} reaches the CLI while a foreground subagent is inside a Bash call.")


signalled("SIGINT", "interrupted", True, True)
signalled("SIGTERM", "incomplete", True, None)  # the CLI kills the command and reports that before it exits
signalled("SIGKILL", "incomplete", None, None)


# Other ways to run


def two_turns(w, turns, between=()):
    main = w.agent(w.step(w.leaf()), w.step(), w.step(w.look()), w.step(w.leaf()), w.step())
    return Scenario(main, [main.prompt, *between, w.phrase("prompt")], turns)


variant("multi-turn", lambda w: two_turns(w, "stdin"), "Two prompts on stdin in one process, each with a subagent.")
variant(
    "resume",
    lambda w: two_turns(w, "resume"),
    "A run and its --resume, each with a subagent; stream.jsonl is the two outputs end to end.",
)
variant(
    "resume-fork",
    lambda w: two_turns(w, "fork"),
    "A run and its --resume --fork-session; stream.jsonl is "
    "the two outputs end to end, and the truth lists the copied first turn once.",
)
variant(
    "compact",
    lambda w: two_turns(w, "stdin", ["/compact"]),
    "Two prompts on stdin with /compact between them; the compaction call is not in the truth.",
)
variant(
    "partial-messages",
    foreground,
    "One foreground subagent with --include-partial-messages.",
    flags=["--include-partial-messages"],
)
variant(
    "json-array",
    foreground,
    "One foreground subagent with --output-format json --verbose: stdout is one JSON array.",
    output="json",
    forwarded=False,
)


@scenario
def hooks(w):
    """Hooks run around the session, tools and a subagent, and a PreToolUse hook blocks one Bash call."""

    def hook(command, **matcher):
        return [{**matcher, "hooks": [{"type": "command", "command": command}]}]

    guard = "if grep -q 'du -s'; then echo 'du is not allowed here' >&2; exit 2; fi"
    settings = {
        "hooks": {
            "SessionStart": hook("echo session ready"),
            "PreToolUse": hook(guard, matcher="Bash"),
            **{
                event: hook("true")
                for event in ("UserPromptSubmit", "PostToolUse", "SubagentStart", "SubagentStop", "Stop")
            },
        }
    }
    main = w.agent(w.step(bash("du -s src", "Measure the sources", is_error=True)), w.step(w.leaf()), w.step())
    return Scenario(main, flags=["--include-hook-events"], config={"settings.json": json.dumps(settings)})


@scenario
def long_bash(w):
    """Bash calls of several seconds, in the main agent and in a subagent, get task lines but are not subagents."""

    def slow():
        return bash("python3 -c 'import time; time.sleep(5); print(\"built\")'", "Run the slow build")

    return w.agent(w.step(slow()), w.step(w.sub(w.step(slow()), w.step())), w.step())


@scenario
def mcp_tool(w):
    """A stdio MCP tool succeeds in the main agent, then fails and succeeds in a subagent."""

    def ticket(number, is_error=False):
        return Tool("mcp__tickets__get_ticket", {"id": f"SHOP-{number}"}, is_error)

    server = {"command": "python3", "args": ["-c", (Path(__file__).parent / "mcp_server.py").read_text()]}
    sub = w.sub(w.step(ticket(999, True)), w.step(ticket(412)), w.step())
    return Scenario(
        w.agent(w.step(ticket(412)), w.step(sub), w.step()),
        allowed="Agent,mcp__tickets",
        config={".claude.json": json.dumps({"mcpServers": {"tickets": server}})},
    )


# Older versions

for _version, _script in [("2.1.219", nested), ("2.1.219", parallel), ("2.1.219", background), ("2.1.214", nested)]:
    variant(f"v{_version}-{_script.__name__}", _script, _script.__doc__, version=_version)
variant("v2.1.219-subagent-fails", subagent_api_400, subagent_api_400.__doc__, version="2.1.219")
variant(
    "v2.1.100-parallel",
    parallel,
    "Three parallel subagents on a version whose meta.json has no toolUseId.",
    version="2.1.100",
    forwarded=False,
    thinking_shown=False,
)
for _name, _script in [("foreground", foreground), ("parallel", parallel), ("subagent-fails", subagent_api_400)]:
    variant(
        f"v2.0.77-{_name}",
        _script,
        _script.__doc__[:-1] + " (the CLI's own Warmup agents are not in the truth).",
        version="2.0.77",
        forwarded=False,
        thinking_shown=False,
        flags=["--max-thinking-tokens", "4000"],
    )


# Seeded random trees


def mix(w):
    def subagent(depth, must_nest=False):
        rng = w.rng
        in_background, fails = rng.random() < 0.35, not must_nest and rng.random() < 0.3
        steps = [w.step(tool(), delay=rng.uniform(0.2, 0.7))]
        if depth < 3 and (must_nest or rng.random() < 0.35):
            children = [subagent(depth + 1, must_nest and n == 0) for n in range(rng.randint(1, 2))]
            for child in children if fails else ():  # a dying parent would take background children with it
                child.subagent.background, child.input["run_in_background"] = False, False
                child.is_error = child.subagent.outcome == "error"
            steps.append(w.step(*children))
        if rng.random() < 0.2:
            steps.append(fail(529, False))
        steps += [w.step(tool(), tool())] if rng.random() < 0.4 else []
        steps.append(fail(400) if fails else w.step())
        return w.sub(
            *steps, background=in_background, outcome="error" if fails else "ok", is_error=fails and not in_background
        )

    def tool():
        return read("src/tax.py", is_error=True) if w.rng.random() < 0.15 else w.look()

    first = [subagent(1, n == 0) for n in range(w.rng.randint(2, 3))]
    return w.agent(w.step(tool()), w.step(*first), w.step(tool(), subagent(1)), w.step())


for _n in range(1, 5):
    variant(f"mix-{_n}", mix, "A seeded random tree mixing depth, parallel calls, background work and failures.")


@scenario
def showcase(w):
    """A code review with three parallel subagents, one of which delegates further and one of which dies."""

    def step(delay, thinking, text, *tools):
        return Step(thinking, text, list(tools), delay)

    def grep(pattern, description, **options):
        return bash(f"grep -rn '{pattern}' src tests", description, **options)

    tracer = Agent(
        "Trace order_id from the HTTP handler to the SQL in src/db.py. Is it validated anywhere?",
        [
            step(
                0.7,
                "Start at the sink and walk back through the callers.",
                "Finding every caller of find_order.",
                grep("find_order", "Find callers of find_order"),
            ),
            step(
                0.9,
                "Only refund() calls it. Whatever calls refund() decides whether the value is trusted.",
                None,
                read("src/api.py"),
                grep("order_id", "Follow order_id"),
            ),
            step(
                1.1,
                "request.args['order'] goes straight through. No cast and no check on the way.",
                "order_id comes from the query string in src/api.py:5 and reaches the f-string in src/db.py:2 "
                "unchanged. Nothing validates it.",
            ),
        ],
        type="call-tracer",
    )
    security = Agent(
        "Review the new refund endpoint for security problems: injection and missing authorisation.",
        [
            step(
                0.9,
                "Refunds move money, so the two questions are who may call this and what reaches the database.",
                "Reading the data layer and the auth helpers.",
                read("src/db.py"),
                read("src/auth.py"),
            ),
            step(
                1.3,
                "find_order builds SQL with an f-string. That only matters if the caller controls order_id, "
                "which is worth a separate trace.",
                "The query is built by string formatting. I'll have the input traced.",
                w.spawn(tracer, description="Trace order_id to SQL"),
            ),
            step(
                0.6,
                "Injection confirmed. auth.py defines owns(), but I have not seen it used.",
                None,
                grep("owns(", "Find uses of owns()"),
            ),
            step(
                1.6,
                "The only match is the definition, so any signed-in user can refund any order.",
                "Two blockers:\n\n1. **SQL injection** in src/db.py:2. Use a bound parameter.\n"
                "2. **No ownership check**: refund() takes `user` and never calls owns().",
            ),
        ],
        type="security-reviewer",
    )
    correctness = Agent(
        "Check the refund arithmetic in src/refund.py and src/cart.py, and run the tests.",
        [
            step(
                1.2,
                "Money in floats followed by int() is a classic way to lose a cent.",
                "Reading the arithmetic first.",
                read("src/refund.py"),
                read("src/cart.py"),
            ),
            step(
                0.8,
                "int() truncates. The tests may already show it.",
                "Running the test suite.",
                bash("python3 -B -m unittest discover tests", "Run the tests", is_error=True),
            ),
            step(
                1.0,
                "1998 instead of 1999. I want the smallest reproduction, and proof that rounding fixes it.",
                "One test fails by a cent. Reproducing it in isolation.",
                bash(
                    "python3 -c 'print(19.99 * 100, int(19.99 * 100), round(19.99 * 100))'", "Reproduce the lost cent"
                ),
                read("tests/test_refund.py"),
            ),
            step(
                1.5,
                "Rounding hides this case, but integer cents would remove the whole class of bug.",
                "test_cents fails: 19.99 * 100 is 1998.999…, and int() in src/refund.py:7 truncates it. "
                "Keep prices in integer cents.",
            ),
        ],
        type="test-runner",
    )
    docs = Agent(
        "Check that the README and changelog describe the new refund endpoint.",
        [
            step(
                0.5,
                "Both files are short, so I can read them whole.",
                "Comparing the docs with the change.",
                read("README.md"),
                read("CHANGELOG.md"),
            ),
            step(
                0.7,
                "The README never mentions refunds. There may be a separate API reference.",
                None,
                read("docs/api.md", is_error=True),
            ),
            fail(400),
        ],
        type="docs-reviewer",
        outcome="error",
    )
    main = Agent(
        "Review the refund endpoint before we merge it.",
        [
            step(
                1.0,
                "I need the size of the change before deciding how to split the review.",
                "I'll start with what changed.",
                read("CHANGELOG.md"),
                bash("wc -l src/*.py tests/*.py", "Size the change"),
            ),
            step(
                0.6,
                "Small, but it touches money and SQL. The handler shows how the parts connect.",
                None,
                read("src/api.py"),
            ),
            step(
                2.0,
                "Security, arithmetic and docs are independent, so three reviewers can work at once.",
                "The change touches money and SQL, so I'm running three reviews in parallel.",
                w.spawn(security, description="Security review"),
                w.spawn(correctness, description="Arithmetic and tests"),
                w.spawn(docs, True, "Documentation review"),
            ),
            step(
                1.1,
                "The docs reviewer died on an API error. That check is one grep, so I'll do it myself.",
                "The documentation review failed, so I'll cover it directly.",
                bash("grep -il refund README.md CHANGELOG.md", "Find refund in the docs"),
                grep("TODO", "Find open TODOs"),
            ),
            step(0.1, None, None, read("src/db.py")),
            step(
                1.9,
                "I have seen the f-string myself now. Three blockers and two small items; worst first.",
                "**Not ready to merge.**\n\n1. SQL injection through the `order` parameter (src/db.py:2).\n"
                "2. Any user can refund any order: owns() is never called.\n"
                "3. Refunds can be a cent short, and test_cents fails (src/refund.py:7).\n\n"
                "Minor: the README omits the endpoint, and partial refunds are still a TODO.",
            ),
        ],
    )
    models = {"call-tracer": "haiku", "security-reviewer": "inherit", "test-runner": "sonnet", "docs-reviewer": "haiku"}
    return Scenario(
        main, config={k: v for name, model in models.items() for k, v in agent_file(name, f"model: {model}\n").items()}
    )
