//! `check` lists the kinds of line and block that Claude Code's and Axon's inputs are not known to have.

use std::path::PathBuf;

use serde_json::json;

use crate::script::*;
use crate::support::{self, Scratch, run};

fn unknown(inputs: impl IntoIterator<Item = PathBuf>) -> Vec<String> {
    let outcome = run(Scratch::new().tailspan(["check", "--output", "/dev/null"]).args(inputs));
    assert!(!outcome.stdout.is_empty(), "{}", outcome.stderr);
    let kinds = outcome.stdout.lines().filter_map(|line| line.split_once("of the kind ")?.1.split_once(';'));
    let mut kinds: Vec<String> = kinds.map(|(kind, _)| kind.to_owned()).collect();
    kinds.sort();
    kinds
}

#[test]
fn recordings_have_no_unknown_kind() {
    let axon = ["nested", "parallel", "error"].map(|name| support::fixture(&format!("axon/{name}.jsonl")));
    assert_eq!(unknown(support::recordings().iter().map(|name| support::stream(name)).chain(axon)), [""; 0]);
}

#[test]
fn new_kinds_are_listed() {
    let scratch = Scratch::new();
    let claude = stream([
        init(),
        json!({"type": "hologram"}),
        json!({"type": "system", "subtype": "weather"}),
        json!({"type": "keep_alive"}),
        assistant(json!({"type": "song"}), "end_turn"),
        json!({"type": "user", "message": {"content": [{"type": "video"}]}}),
        result(),
    ]);
    let entry = |kind: &str| json!({"type": kind, "threadId": "t", "payload": {}});
    let wrapped = merged(entry("subagent:entry"), json!({"payload": {"id": "s", "entry": entry("axon:agent:dream")}}));
    let thread = jsonl([entry("pathway:start"), entry("capsule:proc:exit"), wrapped]);
    let event = |kind| json!({"type": kind, "time": {"ms": 1}, "context": {"sessionId": "s"}, "data": {}});
    let log = jsonl(["kernel:run:start", "process:cmd:start", "kernel:nap"].map(event));
    let inputs = [("claude.jsonl", claude), ("thread.jsonl", thread), ("log.jsonl", log)];
    let found = unknown(inputs.map(|(name, text)| scratch.write(name, text)));
    assert_eq!(found, ["axon:agent:dream", "hologram", "kernel:nap", "song", "system/weather", "video"]);
}

#[test]
fn recorded_transcripts_have_no_unknown_kind() {
    let headless = support::recordings().into_iter().map(|name| support::transcripts(&name));
    assert_eq!(unknown(headless.chain([support::fixture("interactive")])), [""; 0]);
}

#[test]
fn new_kinds_in_transcripts_are_listed() {
    let new = [
        json!({"type": "hologram"}),
        json!({"type": "system", "subtype": "weather"}),
        json!({"type": "attachment", "attachment": {"type": "postcard"}}),
        json!({"type": "progress", "data": {"type": "tide"}}),
        assistant(json!({"type": "song"}), "end_turn"),
        json!({"type": "pr-link"}),
        json!({"type": "attachment", "attachment": {"type": "diagnostics"}}),
    ];
    let prompt = json!({"type": "user", "message": {"content": [{"type": "video"}]}});
    let project = Project::new((0..).zip([prompt].into_iter().chain(new)));
    let project = project.subagent("x1", json!({}), [(9, user("Go")), (10, json!({"type": "echo"}))]);
    let due = ["attachment/postcard", "echo", "hologram", "progress/tide", "song", "system/weather", "video"];
    assert_eq!(unknown([project.folder()]), due);
}
