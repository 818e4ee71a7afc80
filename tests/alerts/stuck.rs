//! Runs that stall or loop.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::site::{Site, kinds};
use crate::support::script::{MAIN, Script};
use crate::support::{run, wait_until};

const STALLS: [&str; 4] = ["--alert-on", "all", "--stall-after", "1s"];

fn fail_test(script: &mut Script, agent: &str, round: usize) {
    let (id, input) = (format!("test{round}"), json!({ "command": "npm test", "description": format!("Try {round}") }));
    script.call(agent, &id, "Bash", input).result(agent, &id, Err("1 failing"));
}

fn edit(script: &mut Script, round: usize, text: &str) {
    let (id, input) = (format!("edit{round}"), json!({ "file_path": "a.js", "new_string": text }));
    script.call(MAIN, &id, "Edit", input).result(MAIN, &id, Ok("Edited."));
}

fn fields<const N: usize>(alert: &Value, names: [&str; N]) -> [String; N] {
    names.map(|name| alert[name].as_str().unwrap_or("null").to_owned())
}

#[test]
fn a_loop_is_reported_once_without_content_and_across_a_restart() {
    let (site, flags) = (Site::new(), ["--alert-on", "looping", "--content", "none"]);
    let mut script = Script::new("s");
    script.spawn(MAIN, "a", "Plan", "Fix it");
    (0..6).for_each(|round| fail_test(&mut script, "a", round));
    site.append("run", script.take());
    site.watch(&flags).stop();
    (6..40).for_each(|round| fail_test(&mut script, "a", round));
    site.append("run", script.take());
    let daemon = site.watch(&flags);
    daemon.wait_for(r#"loops_total{agent_type="Plan",tool="Bash"}"#, 1);
    daemon.stop();
    let [alert] = site.alerts().try_into().unwrap();
    let named = fields(&alert, ["kind", "agent_type", "tool", "tool_call_id", "outcome", "description", "project"]);
    assert_eq!(named, ["looping", "Plan", "Bash", "test9", "running", "null", "null"]);
    assert_eq!(site.status()["open_runs"], 1);
}

#[test]
fn a_failing_test_loops_only_if_the_edit_between_is_the_same() {
    for (varies, flags, expected) in [
        (false, &["--alert-on=all"][..], &["looping"][..]),
        (true, &["--alert-on=all", "--content=none"], &[]),
        (false, &[], &[]),
    ] {
        let (site, mut script) = (Site::new(), Script::new("s"));
        for round in 0..30 {
            edit(&mut script, round, &format!("fix {}", if varies { round } else { 0 }));
            fail_test(&mut script, MAIN, round);
        }
        site.export(&site.scratch.write("run.jsonl", script.end("Done.").take()), flags).expect_code(0);
        assert_eq!(kinds(&site.alerts()), expected);
    }
}

#[test]
fn each_stall_is_reported_once_and_the_run_stays_whole() {
    let (site, mut script) = (Site::new(), Script::new("s"));
    site.append("run", script.spawn(MAIN, "a", "Plan", "Build").call("a", "make", "Bash", json!({})).take());
    site.watch(&["--alert-on", "all"]).stop();
    let daemon = site.watch(&STALLS);
    let named = fields(&site.wait_for_alerts(1)[0], ["kind", "agent_type", "tool", "tool_call_id", "project"]);
    assert_eq!(named, ["stalled", "Plan", "Bash", "make", "shop"]);
    daemon.wait_for(r#"stalls_total{agent_type="Plan",tool="Bash"}"#, 1);
    assert_eq!(fields(&site.status()["runs"][0], ["project", "agent_type", "tool"]), ["shop", "Plan", "Bash"]);
    let listed = run(&mut site.scratch.tailspan(["status", "--state-dir", "state"])).stdout;
    assert!(listed.contains(" old, Plan in Bash, silent for "), "{listed}");
    daemon.stop();

    let daemon = site.watch(&STALLS);
    site.append("other", Script::new("other").think(MAIN, "Hm.").take());
    site.wait_for_alerts(2);
    site.append("run", script.result("a", "make", Ok("Built.")).take());
    let alerts = site.wait_for_alerts(3);
    assert_eq!(fields(&alerts[1], ["conversation_id", "tool"]), ["other", "null"]);
    assert_eq!(alerts[2]["error"], "nothing was written for 1s, while waiting for the model");
    assert_ne!(alerts[0]["id"], alerts[2]["id"]);
    site.append("run", script.finish(MAIN, "a", Ok("Built.")).end("Done.").take());
    assert_eq!(site.backend_span("invoke_agent claude-code").trace, alerts[0]["trace_id"]);
    daemon.stop();
}

#[test]
fn exec_reports_a_stall_while_its_command_runs() {
    let site = Site::new();
    let mut command = site.command("exec");
    command.args(STALLS).args(["--", "cat"]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    let opening = Script::new("s").call(MAIN, "make", "Bash", json!({})).take();
    child.stdin.as_ref().unwrap().write_all(opening.as_bytes()).unwrap();
    assert_eq!(site.wait_for_alerts(1)[0]["kind"], "stalled");
    assert!(child.wait().unwrap().success());
}

/// A transcript with a prompt and, with a `tool`, an unanswered call of it.
fn transcript(name: &str, entrypoint: &str, mode: &str, tool: Option<&str>, has_started: bool) -> String {
    let call = json!({ "type": "tool_use", "id": "call", "name": tool, "input": {} });
    let reply =
        json!({ "id": "m", "role": "assistant", "model": "opus", "content": [call], "stop_reason": "tool_use" });
    let lines = [
        Some(json!({ "type": "user", "permissionMode": mode, "message": { "role": "user", "content": "Build it." } })),
        tool.map(|_| json!({ "type": "assistant", "message": reply })),
        has_started.then(|| json!({ "type": "call-started", "toolUseId": "call" })),
    ];
    let line = |(number, mut line): (usize, Value)| {
        (line["sessionId"], line["uuid"]) = (name.into(), format!("{name}-{number}").into());
        (line["entrypoint"], line["gitBranch"]) = (entrypoint.into(), "main".into());
        line["timestamp"] = format!("2026-01-02T12:00:0{number}Z").into();
        format!("{line}\n")
    };
    lines.into_iter().flatten().enumerate().map(line).collect()
}

#[test]
fn a_run_that_may_be_waiting_for_a_person_has_not_stalled() {
    let site = Site::new();
    let request = json!({ "type": "control_request", "request": { "subtype": "can_use_tool", "tool_use_id": "make" } });
    site.append("host", format!("{}{request}\n", Script::new("host").call(MAIN, "make", "Bash", json!({})).take()));
    let turn_end = json!({ "type": "system", "subtype": "turn_duration", "sessionId": "turn-ended" });
    site.append(
        "turn-ended",
        format!("{}{turn_end}\n", transcript("turn-ended", "sdk-cli", "default", Some("Read"), true)),
    );
    for (name, entrypoint, mode, tool, has_started) in [
        ("at-prompt", "cli", "default", Some("Bash"), false),
        ("question", "cli", "bypassPermissions", Some("AskUserQuestion"), true),
        ("taken-back", "cli", "bypassPermissions", None, false),
        ("approved", "cli", "default", Some("Bash"), true),
        ("bypassing", "cli", "bypassPermissions", Some("Bash"), false),
        ("headless", "sdk-cli", "default", Some("Bash"), false),
        ("no-reply", "sdk-cli", "default", None, false),
    ] {
        site.append(name, transcript(name, entrypoint, mode, tool, has_started));
    }
    let daemon = site.watch(&STALLS);
    wait_until("the last to be written has stalled", || json!(site.alerts()).to_string().contains("no-reply"));
    daemon.stop();
    let mut stalled: Vec<String> =
        site.alerts().iter().map(|alert| fields(alert, ["conversation_id", "branch"]).join(" ")).collect();
    stalled.sort();
    assert_eq!(stalled, ["approved main", "bypassing main", "headless main", "no-reply main"]);
}
