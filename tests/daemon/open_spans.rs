//! `--open-spans`, and the link that a run gets when it starts.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::json;

use crate::rig::{Rig, age, assert_same_spans};
use crate::support::daemon::Daemon;
use crate::support::receiver::{Answer, Request};
use crate::support::script::{MAIN, Script};
use crate::support::spans::{Span, from_lines};
use crate::support::{export, run, wait_until};

const WATCH: [&str; 3] = ["logs", "--open-spans", "100ms"];
const LOG: &str = "logs/run.jsonl";
const OPEN: [&str; 4] =
    ["execute_tool Agent", "execute_tool Bash", "invoke_agent claude-code", "invoke_agent reviewer"];

/// A run up to the middle of its subagent's tool call.
fn begin() -> Script {
    let mut script = Script::new("one");
    script.say(MAIN, "I will ask.").spawn(MAIN, "a", "reviewer", "Review").think("a", "Tests first.");
    script.call("a", "b", "Bash", json!({ "command": "pytest" }));
    script
}

fn end(script: &mut Script) -> String {
    script.result("a", "b", Ok("passed")).finish(MAIN, "a", Err("API Error: 400")).end("Done.").take()
}

fn is_copy(span: &Span) -> bool {
    span.outcome() == Some("running")
}

fn has_copies(request: &Request) -> bool {
    request.spans().iter().any(is_copy)
}

/// What a backend holds in which the last write of an id and a start wins.
fn stored(rig: &Rig) -> Vec<Span> {
    let spans = rig.receiver.spans().into_iter().map(|span| ((span.id.clone(), span.start), span));
    let mut stored = BTreeMap::new();
    stored.extend(spans);
    stored.into_values().collect()
}

#[track_caller]
fn wait_for_open_tree(rig: &Rig) {
    wait_until("the open spans are received", || {
        let mut names: Vec<String> = stored(rig).into_iter().filter(is_copy).map(|span| span.name).collect();
        names.sort();
        names == OPEN
    });
}

#[track_caller]
fn assert_plain_trace(rig: &Rig) {
    assert_same_spans(stored(rig), export(&rig.scratch.path(LOG), &[]));
}

/// Long enough for several copies, if any were sent.
fn let_intervals_pass() {
    std::thread::sleep(Duration::from_millis(700));
}

#[test]
fn the_tree_is_whole_in_mid_run_and_plain_at_the_end() {
    let (rig, mut script) = (Rig::new(), begin());
    let daemon = rig.watch(&[&WATCH[..], &["--output", "spans.jsonl"]].concat());
    rig.scratch.append(LOG, script.take());
    wait_for_open_tree(&rig);
    let spans = stored(&rig);
    assert!(spans.iter().all(|span| span.is_root() || spans.iter().any(|it| Some(&it.id) == span.parent.as_ref())));
    let subagent = spans.iter().find(|span| span.is_subagent()).unwrap();
    assert_eq!((subagent.blocks("thinking"), &subagent.error), (vec!["Tests first."], &None));

    rig.scratch.append(LOG, end(&mut script));
    let log = daemon.stop();
    assert!(log.contains("keep duplicates or the stale copy"), "{log}");
    assert_plain_trace(&rig);
    let written = from_lines(&std::fs::read_to_string(rig.scratch.path("spans.jsonl")).unwrap());
    assert_same_spans(written, stored(&rig));
}

#[test]
fn only_what_changed_is_sent_again() {
    let (rig, mut script) = (Rig::new(), begin());
    // The run is long by now, so one more line hardly adds to any span's length.
    for _ in 0..30 {
        script.say(MAIN, "Waiting.");
    }
    let _daemon = rig.watch(&WATCH);
    rig.scratch.append(LOG, script.take());
    wait_for_open_tree(&rig);
    let copies = || rig.receiver.spans().into_iter().filter(is_copy).collect::<Vec<Span>>();
    let before = copies().len();
    let_intervals_pass();
    assert_eq!(copies().len(), before);

    rig.scratch.append(LOG, script.say(MAIN, "Still waiting.").take());
    wait_until("the new text is received", || copies().len() > before);
    let_intervals_pass();
    let [root] = &copies()[before..] else { panic!("more than the root was sent again") };
    assert_eq!(root.blocks("text").last(), Some(&"Still waiting."));
}

#[test]
fn a_copy_that_is_stored_after_the_timeout_still_comes_before_the_final_span() {
    let (rig, mut script, is_held) = (Rig::new(), begin(), Arc::new(AtomicBool::new(false)));
    let flag = is_held.clone();
    rig.receiver.behave(move |request| {
        if has_copies(request) && !flag.swap(true, Ordering::Relaxed) {
            std::thread::sleep(Duration::from_secs(2));
        }
        Answer::status(200)
    });
    let daemon = rig.watch(&[&WATCH[..], &["--timeout", "1s"]].concat());
    rig.scratch.append(LOG, script.take());
    wait_until("a copy is on its way", || is_held.load(Ordering::Relaxed));
    rig.scratch.append(LOG, end(&mut script));
    wait_until("the copy is stored", || rig.receiver.received().iter().any(has_copies));
    daemon.stop();
    assert_plain_trace(&rig);
}

#[test]
fn no_copy_is_sent_or_kept_while_spans_wait_and_a_restart_brings_the_tree() {
    let (rig, mut script, saw_copy) = (Rig::new(), begin(), Arc::new(AtomicBool::new(false)));
    let flag = saw_copy.clone();
    rig.receiver.behave(move |request| {
        flag.fetch_or(has_copies(request), Ordering::Relaxed);
        Answer::status(503)
    });
    let daemon = rig.watch(&WATCH);
    script.call("a", "c", "Read", json!({})).result("a", "c", Ok("A span that is final."));
    rig.scratch.append(LOG, script.take());
    wait_until("a delivery fails", || rig.receiver.attempts() > 0);
    let_intervals_pass();
    daemon.kill();
    assert!(!saw_copy.load(Ordering::Relaxed));

    rig.answer(200);
    let daemon = rig.watch(&WATCH);
    wait_for_open_tree(&rig);
    rig.scratch.append(LOG, end(&mut script));
    daemon.stop();
    assert_plain_trace(&rig);
}

#[test]
fn refused_copies_are_dropped_and_an_open_span_gets_a_new_one() {
    let (rig, mut script, saw_copy) = (Rig::new(), begin(), Arc::new(AtomicBool::new(false)));
    let flag = saw_copy.clone();
    rig.receiver.behave(move |request| {
        Answer::status(if has_copies(request) && !flag.swap(true, Ordering::Relaxed) { 400 } else { 200 })
    });
    let daemon = rig.watch(&WATCH);
    rig.scratch.append(LOG, script.take());
    wait_for_open_tree(&rig);
    let log = daemon.stop();
    assert!(saw_copy.load(Ordering::Relaxed) && !log.contains("set aside"), "{log}");
    assert_eq!(rig.status()["last_error"], json!(null));
}

#[test]
fn exec_and_a_piped_export_send_copies_and_count_none() {
    for (name, input) in [("exec", "cat"), ("export", "-")] {
        let (rig, mut script) = (Rig::new(), begin());
        let (reader, mut writer) = std::io::pipe().unwrap();
        let mut command = rig.command(name, &["--open-spans", "100ms", "--output", "spans.jsonl", input]);
        let summary = std::fs::File::create(rig.scratch.path("out")).unwrap();
        let mut child = Daemon::spawn(command.stdin(reader).stdout(summary));
        let mut write = |lines: String| {
            writer.write_all(lines.as_bytes()).unwrap();
            rig.scratch.append(LOG, lines);
        };
        write(script.take());
        wait_for_open_tree(&rig);
        let started = format!("run started: trace {}", stored(&rig)[0].trace);
        assert_eq!(child.log().contains(&started), name == "exec", "{}", child.log());
        write(end(&mut script));
        drop(writer);
        assert!(child.wait().success());
        assert_plain_trace(&rig);
        let said = child.log() + &std::fs::read_to_string(rig.scratch.path("out")).unwrap();
        for verb in ["Sent", "Wrote"] {
            assert!(said.contains(&format!("{verb} {} spans of 1 run", stored(&rig).len())), "{said}");
        }
    }
}

#[test]
fn without_an_endpoint_the_option_is_said_to_do_nothing() {
    let rig = Rig::new();
    let mut command = rig.scratch.tailspan(["exec", "--open-spans", "1s", "--output", "spans.jsonl", "true"]);
    assert!(run(command.stdout(Stdio::null())).expect_code(0).stderr.contains("--open-spans needs an endpoint"));
}

#[test]
fn a_run_gets_its_link_when_it_starts_but_history_does_not() {
    let (rig, mut script) = (Rig::new(), begin());
    age(&rig.scratch.write("logs/old.jsonl", Script::new("old").end("Done.").take()), Duration::from_secs(3600));
    let daemon = rig.watch(&["logs", "--trace-url", "http://ui.test/{trace_id}?span={span_id}"]);
    rig.wait_for_run("old");
    rig.scratch.append(LOG, script.take());
    daemon.wait_for_log("run started: ");
    rig.scratch.append(LOG, end(&mut script));
    let log = daemon.stop();
    let root = export(&rig.scratch.path(LOG), &[]).into_iter().find(Span::is_root).unwrap();
    assert!(log.contains(&format!("run started: http://ui.test/{}?span={}\n", root.trace, root.id)), "{log}");
    assert_eq!(log.matches("run started").count(), 1, "{log}");
    assert!(!rig.receiver.spans().iter().any(is_copy));
}
