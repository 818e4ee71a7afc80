//! Codex's rollouts and its stream.

use std::fs;
use std::path::{Path, PathBuf};

use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::support::spans::{Span, by_id, from_lines};
use crate::support::{Scratch, export, run};
use crate::threads::{Site, assert_true, outline, recording};

const RECORDINGS: [&str; 4] = ["showcase", "followup", "sigint", "v0.116.0-fork"];
const ROOT: &str = "01a00000-0001-7000-8000-000000000001";
const CHILD: &str = "01a00000-0002-7000-8000-000000000002";

fn sessions(name: &str) -> PathBuf {
    recording("codex", name).join("transcripts")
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

fn trace(payloads: &[Value]) -> Vec<Span> {
    let scratch = Scratch::new();
    export(&scratch.write("root.jsonl", rollout(0, json!({"id": ROOT, "cli_version": "0.130.0"}), payloads)), &[])
}

#[test]
fn rollouts_give_the_truth() {
    for name in RECORDINGS {
        assert_true(&export(&sessions(name), &[]), &recording("codex", name));
    }
}

#[test]
fn the_stream_says_only_what_it_knows_of_subagents() {
    let stream = |name| recording("codex", name).join("stream.jsonl");
    let outcome = run(Scratch::new().tailspan(["export", "--output", "-"]).arg(stream("followup"))).expect_code(0);
    let spans = from_lines(&outcome.stdout);
    assert_eq!(outline(&spans), ["codex:ok(spawn_agent:ok(default:unknown) wait_agent:ok wait_agent:ok)"]);
    assert_eq!(outcome.stderr.matches("~/.codex/sessions").count(), 1, "{}", outcome.stderr);
    assert!(spans.iter().all(|span| span.number("tailspan.usage.output_tokens").is_none()));
    let older = outline(&export(&stream("v0.116.0-fork"), &[]));
    assert_eq!(older[0], "codex:ok(spawn_agent:ok(default:ok) wait_agent:ok wait_agent:ok)");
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
    let files =
        ["followup", "showcase"].map(|name| fs::read_to_string(recording("codex", name).join("stream.jsonl")).unwrap());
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
    let (site, files) = (Site::new(), rollouts("v0.116.0-fork"));
    let path = |folder: &str, name: &str| site.scratch.path(&format!("logs/{folder}/{name}"));
    files.iter().for_each(|(name, text)| _ = site.scratch.write(&format!("logs/sessions/{name}"), text));
    let daemon = site.watch("logs", &[]);
    site.wait_for_runs(2);
    daemon.stop();
    let count = site.receiver.spans().len();
    let migrate = |text: &str| -> String {
        let kept = text.lines().filter(|line| !line.contains(r#""agent_reasoning""#)).enumerate();
        kept.map(|(number, line)| format!("{{\"ordinal\":{number},{}\n", &line[1..])).collect()
    };
    for (name, text) in &files {
        fs::rename(site.scratch.write("new", migrate(text)), path("sessions", name)).unwrap();
    }
    assert_eq!(site.finish("logs").len(), count, "migrated");
    fs::create_dir(path("archived_sessions", "")).unwrap();
    files.iter().for_each(|(name, _)| fs::rename(path("sessions", name), path("archived_sessions", name)).unwrap());
    assert_eq!(site.finish("logs").len(), count, "archived");
    for (name, text) in &files {
        fs::write(path("archived_sessions", &format!("{name}.zst")), compress(&migrate(text))).unwrap();
        fs::remove_file(path("archived_sessions", name)).unwrap();
    }
    assert_eq!(site.finish("logs").len(), count, "compressed");
}

#[test]
fn children_that_are_written_first_wait_for_their_calls_across_kills() {
    let (site, files) = (Site::new(), rollouts("showcase"));
    for (name, text) in files.iter().rev() {
        let (first, second) = text.as_bytes().split_at(text.len() / 2);
        site.scratch.append(&format!("logs/{name}"), first);
        let daemon = site.watch("logs", &[]);
        site.scratch.append(&format!("logs/{name}"), second);
        daemon.kill();
    }
    assert_eq!(by_id(site.finish("logs")), by_id(export(&sessions("showcase"), &[])));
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
    assert_eq!(outline(&trace(&[&spawn[..], &end].concat())), ["codex:ok(spawn_agent:ok(explorer:unknown))"]);
    let told = outline(&trace(&[&spawn[..], &wait, &end].concat()));
    assert_eq!(told, ["codex:ok(spawn_agent:error(explorer:error) wait_agent:ok)"]);
}

#[test]
fn a_reviewer_stands_under_the_turn_that_it_reviews_or_else_alone() {
    let scratch = Scratch::new();
    let meta = json!({"id": CHILD, "parent_thread_id": ROOT, "source": {"subagent": {"other": "guardian"}}});
    scratch.write("logs/child.jsonl", rollout(3, meta, &[started(2), answer(), complete()]));
    assert_eq!(outline(&export(&scratch.path("logs"), &[])), ["codex:ok"]);
    let turn =
        [started(1), prompt(), call("view_image", json!({})), output("view_image", ""), answer(), answer(), complete()];
    scratch.write("logs/root.jsonl", rollout(0, json!({"id": ROOT}), &turn));
    assert_eq!(outline(&export(&scratch.path("logs"), &[])), ["codex:ok(view_image:ok guardian:ok(guardian:ok))"]);
}

#[test]
fn a_fork_keeps_its_own_conversation_and_leaves_out_what_it_copied() {
    let old = json!({"type": "task_started", "turn_id": "01a00000-0001-7000-8000-00000000000f"});
    let copied = [json!({"id": ROOT}), old, prompt(), answer(), complete()];
    let lines = [&copied[..], &[started(1), prompt(), answer(), complete()]].concat();
    let text = rollout(0, json!({"id": CHILD, "forked_from_id": ROOT}), &lines);
    let spans = export(&Scratch::new().write("fork.jsonl", text), &[]);
    assert_eq!(outline(&spans), ["codex:ok"]);
    assert_eq!(spans[0].text("gen_ai.conversation.id"), Some(CHILD));
}

#[test]
fn only_evidence_makes_a_turn_fail() {
    let silent = || json!({"type": "task_complete", "last_agent_message": null});
    let plan = json!({"type": "item_completed", "item": {"type": "Plan", "text": "1. Read"}});
    let cases: [(&[Value], &[&str]); 6] = [
        (&[silent(), started(2), prompt(), answer(), complete()], &["codex:ok"]),
        (&[prompt(), plan, silent()], &["codex:ok"]),
        (&[prompt(), answer()], &["codex:ok"]),
        (&[prompt(), call("request_user_input", json!({}))], &["codex:unknown(request_user_input:interrupted)"]),
        (&[prompt(), started(2), prompt(), answer(), complete()], &["codex:interrupted", "codex:ok"]),
        (&[prompt(), call("exec_command", json!({}))], &["codex:incomplete(exec_command:incomplete)"]),
    ];
    for (lines, due) in cases {
        assert_eq!(outline(&trace(&[&[started(1)], lines].concat())), due);
    }
    let error = json!({"type": "error", "message": "Limit reached", "codex_error_info": "usage_limit_exceeded"});
    let root = trace(&[started(1), prompt(), error, silent()]).pop().unwrap();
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
        let spans = trace(&[started(1), prompt(), call(tool, json!({})), output(tool, text), answer(), complete()]);
        assert_eq!(outline(&spans), [format!("codex:ok({tool}:{outcome})")], "{text}");
    }
}

#[test]
fn no_words_are_exported_without_content() {
    let has_words = |path: &Path, content| format!("{:?}", export(path, &["--content", content])).contains("src/");
    for path in [sessions("showcase"), recording("codex", "showcase").join("stream.jsonl")] {
        assert!(has_words(&path, "all") && !has_words(&path, "none"));
    }
}
