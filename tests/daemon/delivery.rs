//! Whatever the receiver does, the spans are kept, the log says why once, and the daemon recovers by itself.

use std::fs;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::lines::{many_runs, runs};
use crate::rig::{Rig, conversation};
use crate::support::daemon::Daemon;
use crate::support::receiver::{Answer, Request};
use crate::support::{self, run, spans, wait_until};

const LOG: &str = "logs/run.jsonl";

fn reply(status: u16, header: (&'static str, &str), body: &str) -> Answer {
    Answer::Reply { status, headers: vec![(header.0, header.1.to_owned())], body: body.into() }
}

#[track_caller]
fn expect_recovery(fault: impl Fn(&Request) -> Answer + Send + Sync + 'static, words: &str) {
    let rig = Rig::new();
    rig.receiver.behave(fault);
    rig.scratch.write(LOG, runs(&["a"]));
    let daemon = rig.watch(&["logs", "--timeout", "2s"]);
    daemon.wait_for_log(words);
    wait_until("it is tried again", || rig.receiver.attempts() >= 2);
    wait_until("status has the error", || rig.status()["last_error"].as_str().is_some_and(|why| why.contains(words)));
    rig.scratch.append(LOG, runs(&["b"]));
    rig.wait_for_status("outbox_spans", 2);
    rig.answer(200);
    rig.wait_for_status("outbox_spans", 0);
    let log = daemon.stop();
    assert_eq!(log.matches(words).count(), 1, "{log}");
    assert!(log.contains("is taking spans again"), "{log}");
    let mut received = rig.runs();
    received.dedup();
    assert_eq!(received, ["a", "b"]);
}

#[test]
fn unavailable() {
    expect_recovery(|_| Answer::status(503), "HTTP 503");
}

#[test]
fn an_internal_error() {
    expect_recovery(|_| Answer::status(500), "HTTP 500");
}

#[test]
fn a_wrong_token() {
    expect_recovery(|_| Answer::status(401), "check the credentials");
}

#[test]
fn a_wrong_path() {
    expect_recovery(|_| Answer::status(404), "check the address and its path");
}

#[test]
fn a_web_page_in_place_of_a_receiver() {
    expect_recovery(|_| reply(200, ("Content-Type", "text/html"), "<html>"), "not from an OTLP receiver");
}

#[test]
fn a_connection_that_is_closed_with_no_answer() {
    expect_recovery(|_| Answer::HangUp { stored: true }, "cannot deliver spans");
}

#[test]
fn a_receiver_that_hangs() {
    let hang = |_: &Request| {
        std::thread::sleep(Duration::from_secs(30));
        Answer::HangUp { stored: false }
    };
    expect_recovery(hang, "no answer in time");
}

#[test]
fn what_waited_for_a_dead_address_goes_to_the_next_one() {
    // The listener is never accepted from, and keeps its port from being anyone else's.
    let (rig, dead) = (Rig::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    rig.scratch.write(LOG, runs(&["a", "b"]));
    let endpoint = format!("http://{}", dead.local_addr().unwrap());
    let arguments = ["watch", "logs", "--state-dir", "state", "--endpoint", &endpoint, "--timeout", "100ms"];
    let daemon = Daemon::start(&mut rig.scratch.tailspan(arguments));
    daemon.wait_for_log("cannot deliver spans");
    daemon.kill();
    rig.remove(LOG);
    rig.watch(&["logs"]).stop();
    assert_eq!(rig.runs(), ["a", "b"]);
}

#[test]
fn retry_after_is_honoured() {
    let (rig, attempts) = (Rig::new(), Arc::new(Mutex::new(Vec::new())));
    let times = attempts.clone();
    rig.receiver.behave(move |_| {
        let mut times = times.lock().unwrap();
        times.push(Instant::now());
        if times.len() == 1 { reply(429, ("Retry-After", "2"), "") } else { Answer::status(200) }
    });
    rig.scratch.write(LOG, runs(&["a"]));
    let _daemon = rig.watch(&["logs"]);
    rig.wait_for_run("a");
    let times = attempts.lock().unwrap();
    assert!(times[1] - times[0] >= Duration::from_secs(2));
}

#[test]
fn a_partial_success_is_logged_and_not_resent() {
    let rig = Rig::new();
    let body = r#"{"partialSuccess": {"rejectedSpans": "1", "errorMessage": "too old"}}"#;
    rig.receiver.behave(|_| reply(200, ("Content-Type", "application/json"), body));
    rig.scratch.write(LOG, runs(&["a", "b"]));
    let log = rig.watch(&["logs"]).stop();
    assert!(log.contains("rejected 1 of 2 spans: too old"), "{log}");
    rig.watch(&["logs"]).stop();
    assert_eq!(rig.receiver.attempts(), 1);
}

#[test]
fn a_request_that_is_too_large_is_halved() {
    let rig = Rig::new();
    rig.receiver.behave(|request| Answer::status(if request.body.len() > 20_000 { 413 } else { 200 }));
    rig.scratch.write(LOG, many_runs("run", 50, 3_000));
    rig.watch(&["logs"]).stop();
    assert_eq!(rig.runs().len(), 50);
    assert_eq!(rig.status()["set_aside_spans"], 0);
}

#[test]
fn a_poisonous_span_is_set_aside_and_can_be_sent_later() {
    let rig = Rig::new();
    rig.receiver.behave(|request| {
        Answer::status(if request.spans().iter().any(|span| conversation(span) == "c") { 400 } else { 200 })
    });
    rig.scratch.write(LOG, runs(&["a", "b", "c", "d", "e"]));
    let log = rig.watch(&["logs"]).stop();
    assert!(log.contains("refused a span, which is set aside in state/set-aside.jsonl"), "{log}");
    assert_eq!(rig.runs(), ["a", "b", "d", "e"]);
    assert_eq!(rig.status()["set_aside_spans"], 1);
    rig.answer(200);
    run(&mut rig.command("export", &["state/set-aside.jsonl"])).expect_code(0);
    assert_eq!(rig.runs(), ["a", "b", "c", "d", "e"]);
}

#[test]
fn spans_stay_in_the_outbox_when_no_more_can_be_set_aside() {
    const RUNS: usize = 60;
    let rig = Rig::new();
    let is_refused = |span: &spans::Span| !conversation(span).ends_with(['0', '5']);
    rig.receiver.behave(move |request| Answer::status(if request.spans().iter().any(is_refused) { 400 } else { 200 }));
    rig.scratch.write(LOG, many_runs("run", RUNS, 30_000));
    let daemon = rig.watch(&["logs", "--outbox-limit", "1"]);
    daemon.wait_for_log("set-aside.jsonl has reached its limit of 1 MiB");
    rig.answer(200);
    daemon.stop();
    let set_aside = fs::read_to_string(rig.scratch.path("state/set-aside.jsonl")).unwrap();
    assert!(set_aside.len() < (1 << 20) + 100_000);
    assert_eq!(spans::from_lines(&set_aside).len() + rig.runs().len(), RUNS);
}

#[test]
fn batches_that_always_fail_let_later_ones_pass_and_are_then_set_aside() {
    let rig = Rig::new();
    let is_bad = |span: &spans::Span| conversation(span).starts_with("bad");
    rig.receiver.behave(move |request| Answer::status(if request.spans().iter().any(is_bad) { 500 } else { 200 }));
    let daemon = rig.watch(&["logs"]);
    for count in 1..=4 {
        rig.scratch.append(LOG, runs(&[&format!("bad{count}")]));
        rig.wait_for_status("outbox_spans", count);
    }
    assert_eq!(rig.status()["set_aside_spans"], 0, "nothing shows yet that the receiver works");
    rig.scratch.append(LOG, runs(&["a", "bad5", "b", "c"]));
    rig.wait_for_status("set_aside_spans", 5);
    daemon.stop();
    assert_eq!(rig.runs(), ["a", "b", "c"]);
}

#[test]
fn a_receiver_that_refuses_everything_does_not_empty_the_outbox() {
    let rig = Rig::new();
    rig.receiver.behave(|_| reply(422, ("Content-Type", "text/plain"), "name an experiment"));
    rig.scratch.write(LOG, many_runs("run", 500, 10));
    let daemon = rig.watch(&["logs"]);
    daemon.wait_for_log("name an experiment");
    rig.answer(200);
    daemon.stop();
    assert_eq!(rig.runs().len(), 500);
}

#[test]
fn requests_shrink_until_a_slow_link_carries_them_in_time() {
    let rig = Rig::new();
    rig.receiver.behave(|request| {
        if request.body.len() < 100_000 {
            return Answer::status(200);
        }
        std::thread::sleep(Duration::from_secs(2));
        Answer::HangUp { stored: false }
    });
    rig.scratch.write(LOG, many_runs("run", 100, 3_000));
    run(&mut rig.command("export", &["logs", "--timeout", "1s"])).expect_code(0);
    let mut received = rig.runs();
    received.dedup();
    assert_eq!(received.len(), 100);
}

#[test]
fn a_damaged_row_is_kept_and_reported_and_the_others_are_delivered() {
    let cut_short = "substr(cargo, 1, length(cargo) - 9)";
    let garbled_span = format!("CAST({cut_short} || x'ffffffffffffffffff' AS BLOB)");
    for damage in [cut_short, &garbled_span, "'text'"] {
        let rig = Rig::new();
        rig.answer(503);
        let daemon = rig.watch(&["logs"]);
        for (name, count) in ["a", "b", "c"].into_iter().zip(1..) {
            rig.scratch.append(LOG, runs(&[name]));
            rig.wait_for_status("outbox_spans", count);
        }
        daemon.kill();
        let database = rusqlite::Connection::open(rig.scratch.path("state/state.db")).unwrap();
        assert_eq!(database.execute(&format!("UPDATE outbox SET cargo = {damage} WHERE id = 2"), []), Ok(1));
        drop(database);
        rig.answer(200);
        let log = rig.watch(&["logs"]).stop();
        assert!(
            log.contains("row 2 of the outbox, with 1 span, is damaged") && !log.contains("all that was read"),
            "{log}"
        );
        assert_eq!(rig.runs(), ["a", "c"]);
        assert_eq!(rig.status()["outbox_spans"], 1);
        let report = run(&mut rig.command("check", &["logs"])).expect_code(1).stdout;
        assert!(report.contains("1 damaged row, from row 2"), "{report}");
    }
}

/// What was saved under `all`, in the outbox and in open runs, must come out as if it had been read under the new choice.
#[test]
fn a_narrower_content_holds_for_what_was_saved() {
    for (recording, content) in [
        ("showcase", "none"),
        ("showcase", "prompts,errors"),
        ("showcase", "thinking,tool-input"),
        ("tool-error-recovers", "text,tool-output"),
        ("subagent-api-400", "prompts,thinking,text,tool-input,errors"),
    ] {
        let (rig, input) = (Rig::new(), support::stream(recording));
        let lines = fs::read_to_string(&input).unwrap();
        let last_line = lines.trim_end().rfind('\n').unwrap() + 1;
        rig.answer(503);
        rig.scratch.write(LOG, &lines[..last_line]);
        rig.watch(&["logs", "--content=all", "--span-names=detailed", "--shutdown-timeout=300ms"]).stop();
        let narrower = ["logs", "--content", content, "--span-names=detailed"];
        rig.watch(&[&narrower[..], &["--shutdown-timeout=0s"]].concat()).stop();
        rig.answer(200);
        rig.scratch.append(LOG, &lines[last_line..]);
        rig.watch(&[&narrower[..], &["--close-on-exit"]].concat()).stop();
        let [expected, received] = [support::export(&input, &narrower[1..]), rig.receiver.spans()].map(|mut spans| {
            // The keys of a message that lost a part are in another order.
            for messages in spans.iter_mut().filter_map(|span| span.attributes.get_mut("gen_ai.output.messages")) {
                *messages = serde_json::from_str(messages.as_str().unwrap()).unwrap();
            }
            spans::by_id(spans)
        });
        assert_eq!(received.len(), expected.len());
        received.values().zip(expected.values()).for_each(|(span, expected)| assert_eq!(span, expected, "{content}"));
    }
}
