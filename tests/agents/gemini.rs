//! Gemini CLI. The invented lines follow what published logs of interactive sessions and older versions hold.

use serde_json::{Value, json};

use crate::forest::{Forest, TOOL, assert_has, assert_says, export_bytes, only};
use crate::recording::{self, text_of};
use crate::site::{Site, kinds};

fn header() -> Value {
    json!({"sessionId": "s", "projectHash": "p", "kind": "main"})
}

fn prompt(id: &str) -> Value {
    json!({"id": id, "type": "user", "content": [{"text": "Fix it"}]})
}

fn reply(id: &str, words: &str) -> Value {
    json!({"id": id, "type": "gemini", "content": words, "model": "m", "tokens": {"input": 9, "output": 2, "thoughts": 1}})
}

fn notice(kind: &str, words: &str) -> Value {
    json!({"id": kind, "type": kind, "content": words})
}

fn session(lines: impl IntoIterator<Item = Value>) -> Forest {
    Forest::of_text(&text_of([header()].into_iter().chain(lines)), &[])
}

#[test]
fn a_stream_says_once_that_it_cannot_tell_how_subagents_ended() {
    let stream = std::fs::read(recording::folder("gemini", "subagent-api-error").join("stream.jsonl")).unwrap();
    let outcome = export_bytes(stream, &[]).expect_code(0);
    assert!(Forest::of_output(&outcome).subagents().iter().all(|span| span.outcome() == Some("unknown")));
    assert_eq!(outcome.stderr.matches("its log in ~/.gemini/tmp does").count(), 1, "{}", outcome.stderr);
}

#[test]
fn naming_a_main_file_finds_its_subagents() {
    let logs = recording::folder("gemini", "resume").join("transcripts");
    let main = logs.join("tmp/demo-gemini/chats/session-2026-12-26T17-08-8e1949f9.jsonl");
    assert_eq!(Forest::of(&main, &[]).0, Forest::of(&logs, &[]).0);
}

#[test]
fn an_interactive_error_or_cancellation_is_the_runs_outcome() {
    let error = notice("error", r#"[API Error: {"error":{"code":429,"status":"RESOURCE_EXHAUSTED"}}]"#);
    let cancelled = || notice("info", "Request cancelled.");
    let forest = session([prompt("a"), error, prompt("b"), cancelled()]);
    assert_eq!(forest.outline(), ["gemini-cli:error", "gemini-cli:interrupted"]);
    assert_has(&forest.roots()[0].attributes, json!({"tailspan.error.reason": "resource_exhausted"}));
}

#[test]
fn a_shell_command_of_the_user_is_no_run() {
    let command = json!({"id": "b", "type": "user", "content": [{"text": "I ran the following shell command: ls"}]});
    assert_eq!(session([prompt("a"), reply("r", "Done."), command]).outline(), ["gemini-cli:ok"]);
}

#[test]
fn a_skill_that_a_slash_command_loads_is_no_run() {
    let call = json!({"id": "c", "name": "activate_skill", "status": "success"});
    let loading = json!({"id": "l", "type": "gemini", "content": "", "model": "auto", "toolCalls": [call]});
    assert_eq!(session([loading, prompt("a"), reply("r", "Done.")]).outline(), ["gemini-cli:ok"]);
}

#[test]
fn a_failing_call_that_repeats_is_a_loop_also_without_content() {
    let attempt = |round: usize| {
        let arguments = json!({"command": "make", "description": format!("Try {round}")});
        let mut line = reply(&format!("r{round}"), "");
        line["toolCalls"] = json!([{"id": format!("c{round}"), "name": "shell", "args": arguments, "status": "error"}]);
        line
    };
    let lines = [header(), prompt("a")].into_iter().chain((0..12).map(attempt)).chain([reply("last", "No luck.")]);
    let site = Site::new();
    site.export(&site.scratch.write("log.jsonl", text_of(lines)), &["--alert-on=all", "--content=none"]).expect_code(0);
    assert_eq!(kinds(&site.alerts()), ["looping"]);
}

#[test]
fn calls_that_are_listed_only_when_they_end_start_with_their_reply() {
    let mut bare = reply("r", "Building.");
    bare["timestamp"] = "2026-03-01T10:00:02Z".into();
    let mut whole = bare.clone();
    whole["toolCalls"] =
        json!([{"id": "c", "name": "shell", "status": "success", "timestamp": "2026-03-01T10:01:02Z"}]);
    let mut last = reply("s", "Done.");
    last["timestamp"] = "2026-03-01T10:01:09Z".into();
    let forest = session([prompt("a"), bare, whole, last]);
    assert_eq!(forest.outline(), ["gemini-cli:ok[shell:ok]"]);
    let call = only(forest.all(TOOL));
    assert_eq!(call.end - call.start, 60_000_000_000);
    assert_has(&forest.root().attributes, json!({"tailspan.usage.output_tokens": 6}));
}

#[test]
fn a_session_in_one_json_document_gives_the_trace_of_its_lines() {
    let lines = text_of([prompt("a"), reply("r", "Done."), prompt("b"), reply("s", "Done too.")]);
    let mut document = header();
    document["messages"] = lines.lines().map(|line| line.parse::<Value>().unwrap()).collect();
    let forest = Forest::of_text(&format!("{document:#}"), &[]);
    assert_eq!(forest.0, Forest::of_text(&format!("{}\n{lines}", header()), &[]).0);
    assert_says(&forest.outline().join(" "), "gemini-cli:ok gemini-cli:ok");
}
