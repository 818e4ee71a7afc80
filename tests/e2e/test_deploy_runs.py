"""Each file in deploy/ that starts tailspan, played with its own arguments and variables."""

import json
import re
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest

import record
import scenarios
from harness import DEPLOY, eventually, free_address, get, run, stop, wait_for
from manifests import Container, Pod, cluster_addresses, on_loopback, unit_command
from servers import Prometheus, read_yaml
from traces import Recording, assert_whole_run, spans_of


def test_the_jobs_sidecar_reports_an_agent_that_is_killed(tailspan, processes, jaeger, alertmanager, scripted_model):
    pod = Pod("Job")
    sidecar = pod.create(tailspan).start_daemon(cluster_addresses(jaeger, alertmanager))
    assert re.search(r"^Uid:\s+(\d+)", Path(f"/proc/{sidecar.pid}/status").read_text(), re.MULTILINE)[1] != "0"
    mount_path, shared = pod.shared_volume()
    assert list(shared.iterdir()) == []

    # The Job's own command, with the real CLI, which the script kills inside a subagent's tool call.
    model = scripted_model("sigkill")
    main = model.scenario.main
    permissions = {"permissions": {"allow": ["Bash"]}}
    record.write_tree(Path(model.env["CLAUDE_CONFIG_DIR"]), {"settings.json": json.dumps(permissions)})
    cli_folder = Path(record.cli_path(scenarios.LATEST)).parent
    model.process = processes.start(
        "agent",
        *(word.replace(mount_path, str(shared)) for word in pod.agent["command"]),
        env={**model.env, "PATH": f"{cli_folder}:{model.env['PATH']}", "PROMPT": main.prompt},
        cwd=scenarios.DEMO,
    )
    assert model.process.wait(timeout=60) == -signal.SIGKILL
    stop(sidecar)

    # No waiting from here on: the pod is gone.
    identity = {
        "k8s.namespace.name": Pod.NAMESPACE,
        "k8s.pod.name": Pod.NAME,
        "k8s.job.name": "agent-review",
        "team": "platform",
    }
    root = assert_whole_run(jaeger.spans(identity), main.truth())
    assert jaeger.search({**identity, "team": "another"}) == []
    (alert,) = alertmanager.alerts()
    assert alert["labels"]["alertname"] == "TailspanRunIncomplete"
    assert {key: alert["labels"][key.replace(".", "_")] for key in identity} == identity
    assert alert["annotations"]["trace_url"] == f"http://{jaeger.query}/trace/{root.trace_id}"
    assert all(json.loads(line) for line in processes.logs[sidecar].read_text().splitlines())


def test_the_deployments_sidecar_follows_transcripts(tailspan, jaeger, alertmanager):
    pod, showcase = Pod("Deployment"), Recording("showcase")
    sidecar = pod.create(tailspan).start_daemon(cluster_addresses(jaeger, alertmanager))
    mount_path, shared = pod.shared_volume()
    assert {"name": "CLAUDE_CONFIG_DIR", "value": mount_path.removesuffix("/projects")} in pod.agent["env"]

    showcase.copy_transcripts(shared)
    stop(sidecar)

    identity = {"k8s.pod.name": Pod.NAME, "k8s.deployment.name": "agent-service", "team": "platform"}
    assert_whole_run(jaeger.spans(identity), showcase.truth)


def test_the_compose_demo_shows_a_trace_of_today_and_an_alert_by_each_route(
    tailspan, processes, jaeger_on_badger, alertmanager
):
    services, listen, jaeger = read_yaml(DEPLOY / "compose.yaml")["services"], free_address(), jaeger_on_badger
    container = Container(tailspan)
    paths = {}
    for source, target, *mode in (volume.split(":") for volume in services["tailspan"]["volumes"]):
        paths[source] = container.mount(target, read_only=mode == ["ro"])
    addresses = {
        "jaeger:4318": jaeger.http,
        "localhost:16686": jaeger.query,
        "alertmanager:9093": alertmanager.address,
        "0.0.0.0:9464": listen,
    }
    container.start(*on_loopback([services["tailspan"]["command"], services["tailspan"]["environment"]], addresses))
    Prometheus.with_shipped_rules(processes, listen, alertmanager)

    replay, started = services["replay"]["command"], time.time()
    for source, target, *_ in (volume.split(":") for volume in services["replay"]["volumes"]):
        replay = [re.sub(f"^{target}", str(paths.get(source, DEPLOY / source)), word) for word in replay]
    run(*replay)

    root = eventually(lambda: assert_whole_run(jaeger.spans(), Recording("showcase").truth))
    assert root.attributes["tailspan.time.source"] == "arrival"
    assert jaeger.search(since=started) == [root.trace_id]
    wait_for(lambda: len(alertmanager.alerts()) == 2)
    assert {
        (alert["labels"]["alertname"], alert["labels"]["agent_type"], alert["annotations"].get("trace_id"))
        for alert in alertmanager.alerts()
    } == {("TailspanSubagentFailed", "docs-reviewer", root.trace_id), ("TailspanSubagentFailed", "docs-reviewer", None)}


def test_the_image_exports_more_runs_than_it_holds_in_memory(tailspan):
    container, runs = Container(tailspan), 1000
    state, folder = container.mount("/var/lib/tailspan", read_only=False), container.mount("/runs", read_only=True)
    recording = Recording("main-max-turns")
    for number in range(runs):
        (folder / f"{number}.jsonl").write_bytes(recording.copy(number))

    export = container.start(["export", "/runs", "--output", "/var/lib/tailspan/spans.jsonl"], {})

    assert export.wait(timeout=120) == 0
    requests = (state / "spans.jsonl").read_text().splitlines()
    assert len({span.trace_id for request in requests for span in spans_of(json.loads(request))}) == runs


def test_the_system_unit_follows_streams(tailspan, processes, jaeger, streams, tmp_path):
    recording, listen = Recording("nested"), free_address()
    command, variables = unit_command(
        DEPLOY / "systemd/tailspan.service",
        {"/usr/local/bin/tailspan": tailspan.binary, "/var/log/agents": streams, "%S": tmp_path},
        {"localhost:4318": jaeger.http, "127.0.0.1:9464": listen},
    )
    daemon = processes.start("tailspan", *command, env=variables)
    eventually(lambda: get(f"http://{listen}/readyz"))

    (streams / "run.jsonl").write_bytes(recording.stream)

    eventually(lambda: assert_whole_run(jaeger.spans(), recording.truth))
    stop(daemon)


def test_the_user_unit_follows_the_users_transcripts(tailspan, processes, jaeger):
    recording = Recording("nested")
    command, variables = unit_command(
        DEPLOY / "systemd/user/tailspan.service",
        {"%h": tailspan.home},
        {"localhost:4318": jaeger.http, "localhost:16686": jaeger.query},
    )
    daemon = processes.start("tailspan", *command, env={"HOME": str(tailspan.home), **variables})

    recording.copy_transcripts(tailspan.home / ".claude/projects")

    eventually(lambda: assert_whole_run(jaeger.spans(), recording.truth))
    stop(daemon)


def workflow_steps():
    return read_yaml(DEPLOY / "github-actions/claude-review.yaml")["jobs"]["review"]["steps"]


def test_the_workflow_lets_a_subagent_finish_and_the_review_be_posted(
    tailspan, processes, jaeger, scripted_model, tmp_path
):
    action, model = workflow_steps()[-2], scripted_model("foreground")
    main, writer = model.scenario.main, scenarios.Writer("review", scenarios.LATEST)
    post = scenarios.bash("gh pr comment 7 --body Fine", "Post the review")
    main.steps = [writer.step(scenarios.by_default(writer.leaf(1))), writer.step(post), writer.step()]
    record.write_tree(tmp_path / "bin", {"gh": f'#!/bin/sh\necho "$@" >{tmp_path}/posted\n'})
    (tmp_path / "bin/gh").chmod(0o755)
    # As the SDK starts it. With a prompt among its arguments, it holds its result back for the background.
    command = [
        record.cli_path(scenarios.LATEST),
        "--input-format=stream-json",
        "--output-format=stream-json",
        "--verbose",
    ]
    cli = processes.start(
        *("agent", *command, *shlex.split(action["with"]["claude_args"])),
        env={**model.env, **action["env"], "PATH": f"{tmp_path / 'bin'}:{model.env['PATH']}"},
        cwd=scenarios.DEMO,
        stdin=subprocess.PIPE,
        bufsize=0,
    )
    cli.stdin.write(json.dumps({"type": "user", "message": {"role": "user", "content": main.prompt}}).encode() + b"\n")

    # The Action reads no further than this.
    wait_for(lambda: '"total_cost_usd"' in processes.logs[cli].read_text(), timeout=60)
    cli.terminate()
    cli.wait(timeout=30)

    assert (tmp_path / "posted").read_text() == "pr comment 7 --body Fine\n"
    transcripts = Path(model.env["CLAUDE_CONFIG_DIR"], "projects")
    tailspan.run("export", transcripts, "--endpoint", jaeger.endpoint, "--fail-on-subagent-error")
    assert_whole_run(jaeger.spans(), main.truth())


@pytest.mark.parametrize("with_secrets", [True, False])
def test_the_workflows_last_step_exports_alerts_and_fails_the_job(tailspan, jaeger, webhook, with_secrets):
    recording = Recording("background-fails")
    recording.copy_transcripts(tailspan.home / ".claude/projects")
    step = workflow_steps()[-1]
    assert step["if"] == "always()"
    # GitHub gives a secret that is not set as an empty string.
    context = {
        "vars.OTLP_ENDPOINT": jaeger.endpoint,
        "vars.JAEGER_URL": f"http://{jaeger.query}",
        "secrets.ALERT_WEBHOOK": webhook.url if with_secrets else "",
        "secrets.OTLP_HEADERS": "authorization=Bearer%20example" if with_secrets else "",
        "github.repository": "acme/shop",
        "github.run_id": "4711",
    }
    variables = {
        key: re.sub(r"\$\{\{ (\S+) }}", lambda name: context[name[1]], value) for key, value in step["env"].items()
    }

    run("bash", "-ec", step["run"], env={**tailspan.env, **variables}, code=3)

    assert_whole_run(jaeger.spans({"cicd.pipeline.run.id": "4711"}), recording.truth)
    repositories = [alert["resource"]["vcs.repository.name"] for alert in webhook.bodies]
    assert repositories == (["acme/shop"] if with_secrets else [])
