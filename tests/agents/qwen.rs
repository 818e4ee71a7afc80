//! Qwen Code.

use serde_json::{Value, json};

use crate::forest::{Forest, assert_has};
use crate::recording::{self, text_of};
use crate::rig::{Rig, assert_same_spans};
use crate::support::export;

fn line(kind: &str, part: Value) -> Value {
    json!({"type": kind, "sessionId": "s", "message": {"parts": [part]}})
}

fn api_error(status: u64) -> Value {
    let event = json!({"event.name": "qwen-code.api_error", "status_code": status, "error_message": "No"});
    json!({"type": "system", "subtype": "ui_telemetry", "sessionId": "s", "systemPayload": {"uiEvent": event}})
}

#[test]
fn naming_a_main_file_finds_its_subagents() {
    let logs = recording::folder("qwen", "continued").join("transcripts");
    let main = logs.join("projects/-tmp-demo-qwen/chats/d082f0d9-1269-4cc9-b40d-7181af096d35.jsonl");
    assert_eq!(Forest::of(&main, &[]).0, Forest::of(&logs, &[]).0);
}

#[test]
fn a_subagents_api_error_waits_for_the_calls_of_its_last_reply() {
    let (rig, nested) = (Rig::new(), recording::folder("qwen", "nested"));
    let logs = recording::copy_logs(&nested, &rig.scratch, "logs", |text| text);
    // The subagents' files lag behind: the failing one has the text of its reply, and not yet its call.
    let is_written = |line: &&str| {
        let line: Value = serde_json::from_str(line).unwrap();
        line["timestamp"].as_str().unwrap() < "2026-12-26T16:52:21.107Z"
    };
    let mut rests = Vec::new();
    for file in walkdir::WalkDir::new(logs.join("projects/-tmp-demo-qwen/subagents")).into_iter().flatten() {
        if file.path().extension().is_some_and(|extension| extension == "jsonl") {
            let whole = std::fs::read_to_string(file.path()).unwrap();
            let (first, rest) = whole.split_at(whole.split_inclusive('\n').take_while(is_written).map(str::len).sum());
            assert!(!first.is_empty() && !rest.is_empty());
            std::fs::write(file.path(), first).unwrap();
            rests.push((file.into_path(), rest.to_owned()));
        }
    }
    let daemon = rig.watch(&["logs", "--close-on-exit"]);
    rig.wait_for_spans(1);
    // The parent's file comes last, since its lines were written last.
    rests.sort_by_key(|(file, _)| file.to_string_lossy().contains("PPPSukJXk0HA"));
    rests.iter().for_each(|(file, rest)| _ = rig.scratch.append(file.to_str().unwrap(), rest));
    daemon.stop();
    assert_same_spans(rig.receiver.spans(), export(&logs, &[]));
}

#[test]
fn subagents_files_without_their_main_file_are_still_qwens() {
    let logs = recording::folder("qwen", "continued").join("transcripts/projects/-tmp-demo-qwen/subagents");
    let forest = Forest::of(&logs, &[]);
    assert_has(&forest.root().attributes, json!({"tailspan.format": "qwen-log", "tailspan.outcome": "unknown"}));
    assert!(forest.0.iter().all(|span| span.error.is_none()));
}

#[test]
fn only_an_api_error_that_comes_last_fails_a_run() {
    let (prompt, answer) = (|| line("user", json!({"text": "Fix it"})), || line("assistant", json!({"text": "Done."})));
    let outline = |lines: Vec<Value>| Forest::of_text(&text_of(lines), &[]).outline();
    assert_eq!(outline(vec![prompt(), api_error(400)]), ["qwen-code:error"]);
    assert_eq!(outline(vec![prompt(), answer(), api_error(400)]), ["qwen-code:ok"]);
    let mut late_answer = answer();
    late_answer["timestamp"] = "2026-03-01T10:01:00Z".into();
    assert_eq!(outline(vec![prompt(), api_error(429), late_answer]), ["qwen-code:ok"]);
}

#[test]
fn an_older_versions_api_error_keeps_its_message() {
    let mut error = api_error(0);
    error["systemPayload"]["uiEvent"] =
        json!({"event.name": "qwen-code.api_error", "error": "Slow", "status_code": "Slow"});
    let forest = Forest::of_text(&text_of([line("user", json!({"text": "Fix it"})), error]), &[]);
    assert_eq!(forest.root().error.as_deref(), Some("Slow"));
}

#[test]
fn thoughts_are_counted_once_with_either_api() {
    for (output, total) in [(30, 130), (20, 130)] {
        let mut answer = line("assistant", json!({"text": "Done."}));
        answer["usageMetadata"] = json!({
            "promptTokenCount": 100, "candidatesTokenCount": output, "thoughtsTokenCount": 10, "totalTokenCount": total,
        });
        let forest = Forest::of_text(&text_of([line("user", json!({"text": "Fix it"})), answer]), &[]);
        assert_has(&forest.root().attributes, json!({"tailspan.usage.output_tokens": 30}));
    }
}
