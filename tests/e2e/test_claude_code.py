"""The real Claude Code CLI and Agent SDK, against a scripted model."""

import json
import sys
from pathlib import Path

import check
import record
import scenarios
from harness import DEPLOY, run
from traces import assert_whole_run

SHIM = DEPLOY / "claude-sdk-shim"


def traced_environment(model, tailspan, jaeger):
    cli_folder = Path(record.cli_path(scenarios.LATEST)).parent
    return {**model.env, "PATH": f"{cli_folder}:{tailspan.env['PATH']}", "TAILSPAN_ENDPOINT": jaeger.endpoint}


def assert_three_levels_of_subagents(spans):
    depths = [int(span.attributes["tailspan.agent.depth"]) for span in spans if span.name.startswith("invoke_agent")]
    assert sorted(depths) == [0, 1, 2, 3]


def test_exec_traces_nested_subagents(tailspan, jaeger, scripted_model):
    model = scripted_model("nested")
    main = model.scenario.main
    # exec itself must turn on the forwarding of subagents' text.
    model.scenario.forwarded = False

    done = run(
        *("tailspan", "exec", "--", "claude", "-p", main.prompt, *model.scenario.arguments()),
        env=traced_environment(model, tailspan, jaeger),
        cwd=scenarios.DEMO,
    )

    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert lines[-1]["result"] == main.text[-1]
    assert_whole_run(jaeger.spans(), main.truth())
    assert_three_levels_of_subagents(jaeger.spans())


def test_exec_fails_a_job_whose_subagent_failed(tailspan, jaeger, scripted_model):
    model = scripted_model("subagent-api-400")
    main = model.scenario.main

    run(
        *("tailspan", "exec", "--fail-on-subagent-error", "--"),
        *("claude", "-p", main.prompt, *model.scenario.arguments()),
        env=traced_environment(model, tailspan, jaeger),
        cwd=scenarios.DEMO,
        code=3,
    )

    assert_whole_run(jaeger.spans(), main.truth())


def test_the_shim_nests_an_sdk_run_under_the_apps_span(tailspan, jaeger, scripted_model):
    model = scripted_model("nested")
    main = model.scenario.main

    done = run(
        *(sys.executable, Path(__file__).with_name("sdk_app.py"), SHIM, main.prompt),
        env=traced_environment(model, tailspan, jaeger),
        cwd=scenarios.DEMO,
    )

    app = json.loads(done.stdout)
    assert app["answers"] == [main.text[-1]]
    spans = jaeger.trace(app["trace_id"])
    assert_whole_run(spans, main.truth(), parent_id=app["span_id"])
    assert_three_levels_of_subagents(spans)


def test_the_shim_is_quiet_on_a_version_probe(tailspan, jaeger, scripted_model):
    environment = traced_environment(scripted_model("nested"), tailspan, jaeger)

    done = run(SHIM, "-v", env=environment)

    assert (done.stdout, done.stderr) == (f"{scenarios.LATEST} (Claude Code)\n", "")


def test_the_rig_makes_a_recording_that_agrees_with_its_truth(scripted_model, tmp_path, monkeypatch):
    monkeypatch.setattr(record, "RECORDINGS", tmp_path)
    recorder = scripted_model("foreground")

    recorder.run()
    recorder.save()

    truth = json.loads((tmp_path / "foreground/truth.json").read_text())
    assert len(list(check.agents(truth["main"]))) == 2
    assert recorder.mock.warnings == []
    assert list(check.problems(tmp_path / "foreground", truth)) == []
