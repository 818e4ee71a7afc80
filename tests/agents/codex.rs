//! Codex's rollouts and its stream.

use std::fs;
use std::path::PathBuf;

use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::forest::Forest;
use crate::recording;
use crate::rig::{Rig, assert_same_spans};
use crate::site::{Site, kinds};
use crate::support::spans::by_id;
use crate::support::{Scratch, export, run};

const ROOT: &str = "01a00000-0001-7000-8000-000000000001";
const CHILD: &str = "01a00000-0002-7000-8000-000000000002";

fn sessions(name: &str) -> PathBuf {
    recording::folder("codex", name).join("transcripts")
}

/// Each file's name and text, the root's first.
fn rollouts(name: &str) -> Vec<(String, String)> {
    let files = WalkDir::new(sessions(name)).sort_by_file_name().into_iter().map(Result::unwrap);
    let read =
        |file: walkdir::DirEntry| Some((file.file_name().to_str()?.into(), fs::read_to_string(file.path()).ok()?));
    files.filter_map(read).collect()
}

fn compress(text: &str) -> Vec<u8> {
    compress_to_vec(text.as_bytes(), CompressionLevel::Fastest)
}

/// An invented rollout, with a line each second from `start` on.
fn rollout(start: i64, meta: Value, payloads: &[Value]) -> String {
    let line = |(second, payload): (i64, &Value)| {
        let kind = match payload["type"].as_str() {
            None => "session_meta",
            Some("turn_context") => "turn_context",
            Some(kind) if kind == "message" || kind.contains("_call") => "response_item",
            Some(_) => "event_msg",
        };
        let time = jiff::Timestamp::from_second(1_790_000_000 + second).unwrap().to_string();
        format!("{}\n", json!({"timestamp": time, "type": kind, "payload": payload}))
    };
    (start..).zip([&meta].into_iter().chain(payloads)).map(line).collect()
}

fn started(turn: u32) -> Value {
    json!({"type": "task_started", "turn_id": format!("01a00001-{turn:04}-7000-8000-000000000000")})
}

fn prompt() -> Value {
    json!({"type": "user_message", "message": "Check the rates"})
}

fn answer() -> Value {
    json!({"type": "message", "role": "assistant", "phase": "final_answer", "content": [{"text": "Done"}]})
}

fn complete() -> Value {
    json!({"type": "task_complete", "last_agent_message": "Done"})
}

fn call(tool: &str, arguments: Value) -> Value {
    json!({"type": "function_call", "name": tool, "call_id": tool, "arguments": arguments.to_string()})
}

fn output(tool: &str, text: impl ToString) -> Value {
    json!({"type": "function_call_output", "call_id": tool, "output": text.to_string()})
}

fn trace(payloads: &[Value]) -> Forest {
    Forest::of_text(&rollout(0, json!({"id": ROOT, "cli_version": "0.130.0"}), payloads), &[])
}

#[test]
fn the_stream_says_only_what_it_knows_of_subagents() {
    let stream = |name| recording::folder("codex", name).join("stream.jsonl");
    let outcome = run(Scratch::new().tailspan(["export", "--output", "-"]).arg(stream("followup"))).expect_code(0);
    let forest = Forest::of_output(&outcome);
    assert_eq!(forest.outline(), ["codex:ok[spawn_agent:ok[default:unknown] wait_agent:ok wait_agent:ok]"]);
    assert_eq!(outcome.stderr.matches("~/.codex/sessions").count(), 1, "{}", outcome.stderr);
    assert!(forest.0.iter().all(|span| span.number("tailspan.usage.output_tokens").is_none()));
    let older = Forest::of(&stream("v0.116.0-fork"), &[]).outline();
    assert_eq!(older[0], "codex:ok[spawn_agent:ok[default:ok] wait_agent:ok wait_agent:ok]");
}

#[test]
fn a_resumed_streams_total_is_counted_once() {
    let turn = |tokens: u64| {
        let usage = json!({"type": "turn.completed", "usage": {"input_tokens": tokens, "output_tokens": tokens}});
        format!(
            "{}\n{}\n{usage}\n",
            json!({"type": "thread.started", "thread_id": ROOT}),
            json!({"type": "turn.started"})
        )
    };
    let spans = export(&Scratch::new().write("run.jsonl", turn(100) + &turn(130)), &[]);
    let totals: Vec<_> = spans.iter().filter_map(|span| span.number("tailspan.usage.output_tokens")).collect();
    assert_eq!(totals, [100, 30]);
}

#[test]
fn threads_in_one_stream_keep_their_order() {
    let files = ["followup", "showcase"]
        .map(|name| fs::read_to_string(recording::folder("codex", name).join("stream.jsonl")).unwrap());
    let spans = export(&Scratch::new().write("run.jsonl", files.concat()), &[]);
    let root = |file: &str| {
        spans.iter().find(|span| span.is_root() && file.contains(span.text("gen_ai.conversation.id").unwrap()))
    };
    assert!(root(&files[0]).unwrap().end <= root(&files[1]).unwrap().start);
}

#[test]
fn a_named_rollout_brings_its_children_from_other_days_and_no_other_thread() {
    let (scratch, files) = (Scratch::new(), rollouts("showcase"));
    for (name, text) in files[1..].iter().chain(&rollouts("followup")) {
        scratch.write(&format!("sessions/2027/01/01/{name}"), text);
    }
    let root = scratch.write(&format!("sessions/2026/12/31/{}", files[0].0), &files[0].1);
    assert_eq!(by_id(export(&root, &[])), by_id(export(&sessions("showcase"), &[])));
}

#[test]
fn compressed_rollouts_give_the_same_spans_also_beside_their_originals() {
    let (scratch, expected) = (Scratch::new(), export(&sessions("showcase"), &[]));
    for (name, text) in rollouts("showcase") {
        let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
        scratch.write(&format!("logs/{name}.zst"), [compress(first), compress(second)].concat());
    }
    assert_eq!(by_id(export(&scratch.path("logs"), &[])), by_id(expected.clone()));
    rollouts("showcase").iter().for_each(|(name, text)| _ = scratch.write(&format!("logs/{name}"), text));
    assert_eq!(export(&scratch.path("logs"), &[]).len(), expected.len());
}

#[test]
fn a_cut_off_compressed_rollout_is_named() {
    let (scratch, bytes) = (Scratch::new(), compress(&rollouts("followup")[0].1));
    let path = scratch.write("cut.jsonl.zst", &bytes[..bytes.len() / 2]);
    let said = run(scratch.tailspan(["export", "--output", "-"]).arg(path)).expect_code(1).stderr;
    assert!(said.contains("cut.jsonl.zst: its compressed data is cut off or damaged"), "{said}");
}

#[test]
fn a_rollout_that_is_migrated_archived_or_compressed_is_not_sent_again() {
    let (rig, files) = (Rig::new(), rollouts("v0.116.0-fork"));
    let path = |folder: &str, name: &str| rig.scratch.path(&format!("logs/{folder}/{name}"));
    files.iter().for_each(|(name, text)| _ = rig.scratch.write(&format!("logs/sessions/{name}"), text));
    let daemon = rig.watch(&["logs"]);
    rig.wait_for_spans(export(&sessions("v0.116.0-fork"), &[]).len());
    daemon.stop();
    let count = rig.receiver.spans().len();
    let migrate = |text: &str| -> String {
        let kept = text.lines().filter(|line| !line.contains(r#""agent_reasoning""#)).enumerate();
        kept.map(|(number, line)| format!("{{\"ordinal\":{number},{}\n", &line[1..])).collect()
    };
    for (name, text) in &files {
        fs::rename(rig.scratch.write("new", migrate(text)), path("sessions", name)).unwrap();
    }
    assert_eq!(rig.finish("logs").len(), count, "migrated");
    fs::create_dir(path("archived_sessions", "")).unwrap();
    files.iter().for_each(|(name, _)| fs::rename(path("sessions", name), path("archived_sessions", name)).unwrap());
    assert_eq!(rig.finish("logs").len(), count, "archived");
    for (name, text) in &files {
        fs::write(path("archived_sessions", &format!("{name}.zst")), compress(&migrate(text))).unwrap();
        fs::remove_file(path("archived_sessions", name)).unwrap();
    }
    assert_eq!(rig.finish("logs").len(), count, "compressed");
}

#[test]
fn a_child_with_no_file_has_the_outcome_that_its_parent_was_told() {
    let spawn = [
        started(1),
        prompt(),
        call("spawn_agent", json!({"agent_type": "explorer"})),
        output("spawn_agent", json!({"agent_id": CHILD})),
    ];
    let wait = [call("wait_agent", json!({})), output("wait_agent", json!({"status": {CHILD: {"errored": "quota"}}}))];
    let end = [answer(), complete()];
    assert_eq!(trace(&[&spawn[..], &end].concat()).outline(), ["codex:ok[spawn_agent:ok[explorer:unknown]]"]);
    let told = trace(&[&spawn[..], &wait, &end].concat()).outline();
    assert_eq!(told, ["codex:ok[spawn_agent:error[explorer:error] wait_agent:ok]"]);
}

#[test]
fn a_reviewer_stands_under_the_turn_that_it_reviews_or_else_alone() {
    let scratch = Scratch::new();
    let meta = json!({"id": CHILD, "parent_thread_id": ROOT, "source": {"subagent": {"other": "guardian"}}});
    scratch.write("logs/child.jsonl", rollout(3, meta, &[started(2), answer(), complete()]));
    assert_eq!(Forest::of(&scratch.path("logs"), &[]).outline(), ["codex:ok"]);
    let turn =
        [started(1), prompt(), call("view_image", json!({})), output("view_image", ""), answer(), answer(), complete()];
    scratch.write("logs/root.jsonl", rollout(0, json!({"id": ROOT}), &turn));
    assert_eq!(Forest::of(&scratch.path("logs"), &[]).outline(), ["codex:ok[view_image:ok guardian?:ok[guardian:ok]]"]);
}

#[test]
fn a_fork_keeps_its_own_conversation_and_leaves_out_what_it_copied() {
    let old = json!({"type": "task_started", "turn_id": "01a00000-0001-7000-8000-00000000000f"});
    let copied = [json!({"id": ROOT}), old, prompt(), answer(), complete()];
    let lines = [&copied[..], &[started(1), prompt(), answer(), complete()]].concat();
    let text = rollout(0, json!({"id": CHILD, "forked_from_id": ROOT}), &lines);
    let forest = Forest::of_text(&text, &[]);
    assert_eq!(forest.outline(), ["codex:ok"]);
    assert_eq!(forest.root().text("gen_ai.conversation.id"), Some(CHILD));
}

#[test]
fn only_evidence_makes_a_turn_fail() {
    let silent = || json!({"type": "task_complete", "last_agent_message": null});
    let plan = json!({"type": "item_completed", "item": {"type": "Plan", "text": "1. Read"}});
    let cases: [(&[Value], &[&str]); 6] = [
        (&[silent(), started(2), prompt(), answer(), complete()], &["codex:ok"]),
        (&[prompt(), plan, silent()], &["codex:ok"]),
        (&[prompt(), answer()], &["codex:ok"]),
        (&[prompt(), call("request_user_input", json!({}))], &["codex:unknown[request_user_input:interrupted]"]),
        (&[prompt(), started(2), prompt(), answer(), complete()], &["codex:interrupted", "codex:ok"]),
        (&[prompt(), call("exec_command", json!({}))], &["codex:incomplete[exec_command:incomplete]"]),
    ];
    for (lines, due) in cases {
        assert_eq!(trace(&[&[started(1)], lines].concat()).outline(), due);
    }
    let error = json!({"type": "error", "message": "Limit reached", "codex_error_info": "usage_limit_exceeded"});
    let root = trace(&[started(1), prompt(), error, silent()]).root().clone();
    assert_eq!(
        (root.error.as_deref(), root.text("tailspan.error.reason")),
        (Some("Limit reached"), Some("usage_limit_exceeded"))
    );
}

#[test]
fn a_tools_wording_gives_its_outcome() {
    let cases = [
        ("exec_command", "Chunk ID: 1\nProcess exited with code 2\nOutput:\nno", "error"),
        ("exec_command", "Chunk ID: 1\nProcess exited with code 0\nOutput:\nExit code: 1", "ok"),
        ("exec_command", "Chunk ID: 1\nProcess running with session ID 7\nOutput:\n", "ok"),
        ("exec_command", "aborted by user after 1.0s", "interrupted"),
        ("shell", r#"{"output":"no","metadata":{"exit_code":1}}"#, "error"),
        ("apply_patch", "apply_patch verification failed: no such line", "error"),
        ("spawn_agent", "agent thread limit reached", "error"),
        ("update_plan", "Plan updated", "ok"),
    ];
    for (tool, text, outcome) in cases {
        let forest = trace(&[started(1), prompt(), call(tool, json!({})), output(tool, text), answer(), complete()]);
        assert_eq!(forest.outline(), [format!("codex:ok[{tool}:{outcome}]")], "{text}");
    }
}

fn approvals(policy: &str) -> Value {
    json!({"type": "turn_context", "approval_policy": policy, "model": "gpt-5.5"})
}

#[test]
fn a_call_that_may_await_approval_is_no_failure() {
    let outcome = |policy, arguments| {
        let forest = trace(&[started(1), approvals(policy), prompt(), call("exec_command", arguments)]);
        forest.root().outcome().unwrap().to_owned()
    };
    let escalated = || json!({"cmd": "make", "sandbox_permissions": "require_escalated"});
    assert_eq!([outcome("untrusted", json!({})), outcome("on-request", escalated())], ["unknown"; 2]);
    assert_eq!([outcome("on-request", json!({})), outcome("never", escalated())], ["incomplete"; 2]);
}

#[test]
fn a_silent_call_is_a_stall_only_if_nobody_is_asked() {
    let site = Site::new();
    let daemon = site.watch(&["--alert-on", "all", "--stall-after", "1s"]);
    for (id, policy) in [(CHILD, "on-request"), (ROOT, "never")] {
        let lines = [started(1), approvals(policy), prompt(), call("exec_command", json!({}))];
        site.append(id, rollout(0, json!({"id": id}), &lines));
    }
    site.wait_for_alerts(1);
    daemon.stop();
    let alerts = site.alerts();
    assert_eq!((kinds(&alerts), &alerts[0]["conversation_id"]), (vec!["stalled"], &ROOT.into()));
}

#[test]
fn a_command_that_keeps_failing_in_scripts_that_complete_is_a_loop() {
    let attempt = |round: usize| {
        let item =
            json!({"type": "CommandExecution", "id": format!("exec-{round}"), "command": "make", "exit_code": 2});
        let ran = json!({"type": "item_completed", "item": item});
        [call("exec", json!({"input": "make()"})), ran, output("exec", "Script completed")]
    };
    let lines = [vec![started(1), prompt()], (0..12).flat_map(attempt).collect(), vec![answer(), complete()]].concat();
    let site = Site::new();
    let path = site.scratch.write("root.jsonl", rollout(0, json!({"id": ROOT}), &lines));
    site.export(&path, &["--alert-on=all", "--content=none"]).expect_code(0);
    assert_eq!(kinds(&site.alerts()), ["looping"]);
}

#[test]
fn rotated_parts_with_one_time_are_read_by_their_numbers() {
    let (scratch, stream) = (Scratch::new(), recording::folder("codex", "showcase").join("stream.jsonl"));
    let (text, time) = (fs::read_to_string(&stream).unwrap(), std::time::SystemTime::now());
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    for (number, part) in lines.rchunks(4).enumerate() {
        let path = scratch.write(&format!("logs/run.jsonl.{}", number + 1), part.concat());
        fs::File::open(path).unwrap().set_modified(time).unwrap();
    }
    assert_same_spans(export(&scratch.path("logs"), &[]), export(&stream, &[]));
}
