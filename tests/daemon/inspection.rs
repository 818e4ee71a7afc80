//! `status` and `check`.

use std::fs;
use std::time::Duration;

use serde_json::json;

use crate::lines::{runs, showcase_halves};
use crate::rig::{Rig, age};
use crate::support::{Outcome, fixture, run, wait_until};

const LOG: &str = "logs/run.jsonl";

fn status(rig: &Rig) -> Outcome {
    run(&mut rig.scratch.tailspan(["status", "--state-dir", "state"]))
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "`{phrase}` is not in:\n{text}");
    }
}

#[test]
fn status_shows_a_running_daemon_and_a_stopped_one() {
    let (rig, (first, second)) = (Rig::new(), showcase_halves());
    rig.answer(503);
    let path = rig.scratch.write(LOG, &first).canonicalize().unwrap();
    let daemon = rig.watch(&["logs"]);
    wait_until("an error is noted", || rig.status()["last_error"].is_string());
    let file = format!("run.jsonl (claude-stream): {} bytes read, 0 unread", first.len());
    let text = status(&rig).expect_code(0).stdout;
    assert_says(&text, &["daemon:       running", &file, "open runs:    1, with 4 subagents at work", "HTTP 503"]);
    daemon.kill();

    rig.scratch.append(LOG, &second);
    let stopped = rig.status();
    assert_eq!((&stopped["running"], &stopped["unread_bytes"]), (&json!(false), &json!(second.len())));
    assert_eq!(stopped["files"][0]["path"], path.to_str().unwrap());
    rig.scratch.write(LOG, first);
    rig.answer(200);
    rig.watch(&["logs"]).stop();
    assert_eq!(stopped["outbox_spans"], rig.receiver.spans().len());
    assert_says(&status(&rig).stdout, &["not running", "outbox:       0 spans"]);
}

#[test]
fn status_counts_as_unread_only_what_is_to_be_read() {
    let rig = Rig::new();
    age(&rig.scratch.write("logs/old.jsonl", runs(&["old"])), Duration::from_secs(7200));
    rig.scratch.write("logs/picture.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR".repeat(100_000));
    rig.scratch.write("former/run.jsonl", runs(&["a"]));
    rig.watch(&["former"]).stop();
    rig.scratch.append("former/run.jsonl", runs(&["b"]));
    rig.scratch.write(LOG, runs(&["c"]));
    rig.watch(&["logs", "--since", "1h"]).stop();
    let status = rig.status();
    assert_eq!((status["files"].as_array().unwrap().len(), &status["unread_bytes"]), (1, &json!(0)), "{status}");
}

#[test]
fn status_with_no_state_says_so_and_makes_none() {
    let rig = Rig::new();
    assert_says(&status(&rig).expect_code(1).stderr, &["there is no state in state"]);
    assert!(!rig.scratch.path("state").exists());
}

#[test]
fn check_names_files_and_formats_and_sends_no_span() {
    let rig = Rig::new();
    rig.scratch.write(LOG, runs(&["a"]));
    rig.scratch.write("logs/axon.jsonl", fs::read(fixture("axon/nested.jsonl")).unwrap());
    rig.scratch.write("logs/notes.txt", "plain words\n");
    let text = run(&mut rig.command("check", &["logs", "later", "--output", "spans.json"])).expect_code(0).stdout;
    let endpoint = format!("{}/v1/traces: ok", rig.receiver.url());
    let formats = ["1 file: claude-stream", "1 file: axon-thread", "1 file: no agent events"];
    assert_says(&text, &[&formats[..], &["later does not exist yet", "state: none yet", &endpoint]].concat());
    assert_eq!((rig.receiver.attempts(), rig.receiver.spans().len()), (1, 0));
    assert!(!rig.scratch.path("state").exists() && !rig.scratch.path("spans.json").exists());
}

#[test]
fn check_fails_where_watch_could_not_deliver() {
    let rig = Rig::new();
    rig.answer(401);
    let text = run(&mut rig.command("check", &["logs"])).expect_code(1).stdout;
    assert_says(&text, &["HTTP 401", "check the credentials"]);
    assert!(!text.contains("Start a receiver"), "{text}");
    rig.answer(200);
    let text = run(&mut rig.command("check", &["logs", "--output", "nowhere/spans.json"])).expect_code(1).stdout;
    assert_says(&text, &["its folder does not exist"]);
}

#[test]
fn check_fails_where_watch_could_not_keep_its_state() {
    let rig = Rig::new();
    rig.scratch.write("state", "a file");
    for command in ["check", "watch"] {
        let outcome = run(&mut rig.command(command, &["logs"])).expect_code(1);
        assert_says(&(outcome.stdout + &outcome.stderr), &["cannot use state as the state directory"]);
    }
}

#[test]
fn check_refuses_a_wrong_configuration() {
    let rig = Rig::new();
    rig.scratch.write("tailspan.toml", "idle_timeuot = '5m'\n");
    let outcome = run(&mut rig.command("check", &["logs", "--config", "tailspan.toml"])).expect_code(2);
    assert_says(&outcome.stderr, &["idle_timeuot"]);
}
