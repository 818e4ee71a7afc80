"""How each agent's CLI is pointed at the scripted model, and what its tools are called."""

import json

from apis import Step

KEY = "dummy-key-for-the-scripted-model"


class Program:
    name: str  # tailspan's name for it
    package: str
    command: str  # its words up to the prompt
    resume = "--continue"
    logs: str  # below the home folder
    shell_tool: str
    # What its inputs cannot show, as docs/agents.md has it.
    failed_command = "error"
    failed_run_in_log = "error"
    subagents_in_stream = "known"

    def environment(self, url: str) -> dict[str, str]:
        return {}

    def home_files(self, url: str) -> dict[str, str]:
        return {}

    def shell(self, command: str, **words: str) -> Step:
        return Step(tool=self.shell_tool, arguments={"command": command, "description": "Run it"}, **words)

    def spawn(self, prompt: str, task: str) -> list[Step]:
        """The replies that start a subagent and wait for it."""
        raise NotImplementedError

    def report(self, answer: str) -> Step:
        """A subagent's last reply."""
        return Step(answer)


class ClaudeCode(Program):
    name, package, logs, shell_tool = "claude-code", "@anthropic-ai/claude-code", ".claude/projects", "Bash"
    command = "claude --output-format stream-json --verbose --thinking-display summarized --allowedTools=Bash,Agent -p"

    def environment(self, url: str) -> dict[str, str]:
        return {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}

    def spawn(self, prompt: str, task: str) -> list[Step]:
        arguments = {"description": task, "prompt": prompt, "subagent_type": "general-purpose"}
        return [Step(tool="Agent", arguments={**arguments, "run_in_background": False})]


class Codex(Program):
    name, package, logs, shell_tool = "codex", "@openai/codex", ".codex/sessions", "exec_command"
    command, resume, subagents_in_stream = "codex exec --json", "resume --last", "unknown"

    def home_files(self, url: str) -> dict[str, str]:
        features = "api_key_model_discovery remote_models apps plugins daemon_auto_start daemon_updates"
        settings = [
            f'openai_base_url = "{url}/v1"',
            'approval_policy = "never"',
            'model_reasoning_summary = "detailed"',
            "check_for_update_on_startup = false",
            "analytics.enabled = false",
            *(f"features.{feature} = false" for feature in features.split()),
        ]
        return {".codex/config.toml": "\n".join(settings), ".codex/auth.json": json.dumps({"OPENAI_API_KEY": KEY})}

    def shell(self, command: str, **words: str) -> Step:
        return Step(tool="exec", arguments=f"text(await tools.exec_command({json.dumps({'cmd': command})}));", **words)

    def spawn(self, prompt: str, task: str) -> list[Step]:
        return [
            Step(tool="spawn_agent", arguments={"task_name": task, "message": prompt, "fork_turns": "none"}),
            Step(tool="wait_agent", arguments={"timeout_ms": 120_000}, waits_for_subagent=True),
        ]


class CopilotCli(Program):
    name, package, logs, shell_tool = "copilot-cli", "@github/copilot", ".copilot/session-state", "bash"
    command, failed_command = "copilot --output-format json --allow-all-tools --no-auto-update -p", "ok"

    def environment(self, url: str) -> dict[str, str]:
        provider = {"COPILOT_PROVIDER_BASE_URL": f"{url}/v1", "COPILOT_PROVIDER_API_KEY": KEY}
        return {"COPILOT_OFFLINE": "true", "COPILOT_MODEL": "demo-large", **provider}

    def spawn(self, prompt: str, task: str) -> list[Step]:
        arguments = {"name": task, "description": task, "prompt": prompt, "agent_type": "general-purpose"}
        return [Step(tool="task", arguments={**arguments, "mode": "sync"})]


class GeminiCli(Program):
    name, package, logs, shell_tool = "gemini-cli", "@google/gemini-cli", ".gemini/tmp", "run_shell_command"
    command = "gemini --output-format stream-json --approval-mode yolo --skip-trust --model gemini-3.1-pro-preview -p"
    resume, failed_command, failed_run_in_log, subagents_in_stream = "--resume latest", "ok", "incomplete", "unknown"

    def environment(self, url: str) -> dict[str, str]:
        return {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": url}

    def home_files(self, url: str) -> dict[str, str]:
        return {".gemini/settings.json": quiet_settings("gemini-api-key")}

    def spawn(self, prompt: str, task: str) -> list[Step]:
        return [Step(tool="invoke_agent", arguments={"agent_name": "generalist", "prompt": prompt})]

    def report(self, answer: str) -> Step:
        return Step(tool="complete_task", arguments={"result": {"response": answer}})


class QwenCode(Program):
    name, package, logs, shell_tool = "qwen-code", "@qwen-code/qwen-code", ".qwen/projects", "run_shell_command"
    command = "qwen --output-format stream-json --approval-mode yolo -p"

    def environment(self, url: str) -> dict[str, str]:
        return {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{url}/v1", "OPENAI_MODEL": "qwen3-coder-plus"}

    def home_files(self, url: str) -> dict[str, str]:
        return {".qwen/settings.json": quiet_settings("openai", memory={"enableManagedAutoMemory": False})}

    def spawn(self, prompt: str, task: str) -> list[Step]:
        arguments = {"description": task, "prompt": prompt, "subagent_type": "general-purpose"}
        return [Step(tool="agent", arguments={**arguments, "run_in_background": False})]


class OpenCode(Program):
    name, package, logs, shell_tool = "opencode", "opencode-ai", ".local/share/opencode/opencode.db", "bash"
    command = "opencode run --format json --thinking"

    def environment(self, url: str) -> dict[str, str]:
        provider = {"anthropic": {"options": {"baseURL": f"{url}/v1", "apiKey": KEY}}}
        config = {"model": "anthropic/claude-sonnet-4-6", "provider": provider, "share": "disabled"}
        off = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE", "EXTERNAL_SKILLS")
        switches = {f"OPENCODE_DISABLE_{name}": "1" for name in off}
        return {"OPENCODE_PURE": "1", "OPENCODE_CONFIG_CONTENT": json.dumps(config), **switches}

    def spawn(self, prompt: str, task: str) -> list[Step]:
        return [Step(tool="task", arguments={"description": task, "prompt": prompt, "subagent_type": "general"})]


def quiet_settings(sign_in: str, **more: dict) -> str:
    quiet = {"general": {"enableAutoUpdate": False}, "privacy": {"usageStatisticsEnabled": False}}
    return json.dumps({**quiet, "security": {"auth": {"selectedType": sign_in}}, **more})


PROGRAMS = {it.name: it for it in (ClaudeCode(), Codex(), CopilotCli(), GeminiCli(), QwenCode(), OpenCode())}
