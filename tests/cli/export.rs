//! What `export` picks, says and exits with.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;
use serde_json::json;

use crate::forest::{Forest, assert_says, export_bytes, only, recorded};
use crate::process;
use crate::script::*;
use crate::support::receiver::{Answer, Receiver};
use crate::support::spans::{self, Span};
use crate::support::{self, Scratch, run, wait_until};

#[test]
fn the_summary_has_each_run_with_its_id_or_link_and_no_content() {
    let (scratch, receiver) = (Scratch::new(), Receiver::start());
    let lines = [init(), user("Secret plan"), delegate("a", "Look"), returns("a", "No"), answer("Done"), result()];
    scratch.write("run.jsonl", stream(lines));
    let export = |flags: &[&str]| {
        run(scratch.tailspan(["export", "run.jsonl", "--endpoint", &receiver.url()]).args(flags)).expect_code(0).stdout
    };
    let summary = export(&[]);
    let (url, id) = (receiver.url(), receiver.spans()[0].trace.clone());
    assert_eq!(
        summary,
        format!("Sent 5 spans of 1 run to {url}/v1/traces\n  {id}  {}  ok, 1 subagent\n", timestamp(0))
    );
    assert_says(
        &export(&["--trace-url", "http://ui.test/trace/{trace_id}"]),
        &format!("  http://ui.test/trace/{id}  "),
    );
}

#[test]
fn a_long_summary_lists_the_latest_runs() {
    let log = export_bytes(stream(vec![[init(), result()]; 25].concat()), &[]).expect_code(0).stderr;
    assert_says(&log, "5 earlier runs not listed");
    assert!(log.lines().count() == 22 && log.contains(&timestamp(48)), "{log}");
}

#[test]
fn an_output_file_is_private_replaced_and_written_beside_a_named_endpoint() {
    let (scratch, receiver) = (Scratch::new(), Receiver::start());
    scratch.write("run.jsonl", recorded("nested"));
    run(&mut scratch.tailspan(["export", ".", "-o", "spans.jsonl"])).expect_code(0);
    run(&mut scratch.tailspan(["export", ".", "-o", "spans.jsonl", "--endpoint", &receiver.url()])).expect_code(0);
    assert_eq!(spans::from_lines(&fs::read_to_string(scratch.path("spans.jsonl")).unwrap()), receiver.spans());
    assert_eq!(scratch.path("spans.jsonl").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!scratch.path("home").exists(), "export keeps no state");
}

#[test]
fn an_output_that_would_destroy_an_input_or_cannot_be_written_is_refused() {
    let scratch = Scratch::new();
    scratch.write("logs/run.jsonl", recorded("nested"));
    for (input, output, cause) in [
        ("logs/run.jsonl", "./logs/run.jsonl", "would overwrite"),
        ("logs", "logs/run.jsonl", "would overwrite"),
        ("logs/*.jsonl", "logs/run.jsonl", "would overwrite"),
        ("logs", "nowhere/spans.jsonl", "cannot write to nowhere/spans.jsonl"),
    ] {
        assert_says(&run(&mut scratch.tailspan(["export", input, "-o", output])).expect_code(2).stderr, cause);
    }
    let mut piped = scratch.tailspan(["export", "-", "-o", "logs/run.jsonl"]);
    piped.stdin(File::open(scratch.path("logs/run.jsonl")).unwrap());
    for command in [&mut piped, &mut scratch.tailspan(["watch", "logs", "-o", "logs/run.jsonl"])] {
        assert_says(&run(command).expect_code(2).stderr, "would overwrite");
    }
    run(&mut scratch.tailspan(["export", "mistyped", "-o", "logs/run.jsonl"])).expect_code(1);
    assert_eq!(fs::read_to_string(scratch.path("logs/run.jsonl")).unwrap(), recorded("nested"));
}

#[test]
fn one_run_is_picked_by_the_start_of_its_id() {
    let input = support::transcripts("multi-turn");
    let all = Forest::of(&input, &[]);
    let wanted = &all.roots()[1].trace;
    let expected = spans::by_id(all.0.iter().filter(|span| span.trace == *wanted).cloned().collect());
    let flags = ["--run", &wanted[..8].to_uppercase()];
    assert_eq!(spans::by_id(Forest::of(&input, &flags).0), expected);

    let finished = run(Scratch::new().tailspan(["export", "-o", "-"]).arg(&input)).stdout;
    assert_eq!(spans::by_id(Forest::of_text(&finished, &flags).0), expected);
    for text in [finished, recorded("nested")] {
        assert_says(&export_bytes(text, &["--run", "00000000"]).expect_code(1).stderr, "no run's trace id starts with");
    }
}

#[test]
fn a_damaged_line_in_a_file_of_spans_is_named_and_costs_only_itself() {
    let request = export_bytes(recorded("nested"), &[]).stdout;
    let outcome = export_bytes(format!("{{\"resourceSpans\":\"private\"}}\n{request}{}", &request[..99]), &[]);
    assert_says(&outcome.stderr, "input.jsonl:1: skipped this line: it is no valid OTLP/JSON");
    assert_says(&outcome.stderr, "input.jsonl:3: skipped this line");
    assert!(!outcome.stderr.contains("private"));
    assert_eq!(outcome.expect_code(0).stdout, request);
}

#[test]
fn old_and_excluded_files_are_passed_over() {
    let scratch = Scratch::new();
    let old = scratch.write("logs/old.jsonl", recorded("parallel"));
    File::open(old).unwrap().set_modified(SystemTime::now() - Duration::from_secs(3 * 86_400)).unwrap();
    scratch.write("logs/new.jsonl", recorded("foreground"));
    scratch.write("logs/private/run.jsonl", recorded("nested"));
    let export = |flags: &[&str]| run(scratch.tailspan(["export", "-o", "-", "logs"]).args(flags));
    let runs = |flags: &[&str]| Forest::of_output(&export(flags).expect_code(0)).roots().len();
    assert_eq!([runs(&[]), runs(&["--since", "4d"]), runs(&["--since", "2d"])], [3, 3, 2]);
    assert_eq!(
        [runs(&["--exclude", "private"]), runs(&["--exclude", "**/private/*", "--exclude", "o*.jsonl"])],
        [2, 1]
    );
    for written in ["private/", "./logs/private", "logs//private/./", "~/logs/private"] {
        let mut command = scratch.tailspan(["export", "-o", "-", "logs", "--exclude", written]);
        let outcome = run(command.env("HOME", scratch.path("").canonicalize().unwrap())).expect_code(0);
        assert_eq!(Forest::of_output(&outcome).roots().len(), 2, "{written}");
    }
    let nothing = export(&["--since", "2d", "--exclude", "{new,run}.jsonl"]).expect_code(1);
    assert_says(&nothing.stderr, "try a longer --since");
}

#[test]
fn a_failed_subagent_changes_the_exit_code_only_on_request() {
    let code = |recording, flags: &[&str]| export_bytes(recorded(recording), flags).code.unwrap();
    let strict = ["--fail-on-subagent-error"];
    assert_eq!(code("parallel-one-fails", &[]), 0);
    assert_eq!(["parallel-one-fails", "sigkill", "sigint", "main-400"].map(|name| code(name, &strict)), [3, 3, 0, 0]);
    assert_eq!(code("parallel-one-fails", &["--fail-on-subagent-error", "gone.jsonl"]), 1);
}

#[test]
fn runs_that_were_still_open_get_a_warning() {
    assert_says(&export_bytes(recorded("sigkill"), &[]).expect_code(0).stderr, "1 run still open");
}

#[test]
fn runs_nest_under_the_span_in_traceparent() {
    let (trace, parent) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331");
    let export = |value: &str| {
        let scratch = Scratch::new();
        let mut command = scratch.tailspan(["export", "-o", "-"]);
        run(command.arg(support::stream("multi-turn")).env("TRACEPARENT", value).env("TRACESTATE", "a=b"))
            .expect_code(0)
    };
    let nested = export(&format!("00-{trace}-{parent}-01"));
    let spans = spans::from_lines(&nested.stdout);
    assert!(spans.iter().all(|span| span.trace == trace));
    let below: Vec<&Span> = spans.iter().filter(|span| span.parent.as_deref() == Some(parent)).collect();
    assert_eq!(below.iter().map(|span| &span.name).collect::<Vec<_>>(), ["invoke_agent claude-code"; 2]);
    assert_says(&nested.stderr, trace);
    assert_says(&nested.stdout, r#""traceState":"a=b""#);

    let broken = export("00-nonsense");
    assert_says(&broken.stderr, "TRACEPARENT is not a W3C trace context");
    assert_eq!(Forest::of_output(&broken).roots().len(), 2);
}

#[test]
fn standard_input_is_passed_on_and_exported_while_it_is_open() {
    let (scratch, receiver) = (Scratch::new(), Receiver::start());
    let lines = stream([init(), call("a", "Bash", json!({})), returns("a", ""), answer("Done"), result()]);
    let (early, late) = lines.split_at(lines.find("Done").unwrap());
    let mut child = process::start(&mut scratch.tailspan(["export", "-", "--tee", "--endpoint", &receiver.url()]));
    for (part, span) in [(early, "execute_tool Bash"), (late, "invoke_agent claude-code")] {
        child.stdin.as_mut().unwrap().write_all(part.as_bytes()).unwrap();
        process::expect_output(&mut child, part);
        wait_until(span, || receiver.spans().iter().any(|sent| sent.name == span));
    }
    let outcome = process::finish(child).expect_code(0);
    assert_eq!(outcome.stdout, "");
    assert_says(&outcome.stderr, "Sent 4 spans");
}

#[test]
fn standard_input_is_exported_whole_though_its_reader_has_gone() {
    let (scratch, (reader, writer)) = (Scratch::new(), std::io::pipe().unwrap());
    drop(reader);
    let mut command = scratch.tailspan(["export", "-", "--tee", "-o", "spans.jsonl"]);
    run(command.stdin(File::open(support::stream("showcase")).unwrap()).stdout(writer)).expect_code(0);
    let written = spans::from_lines(&fs::read_to_string(scratch.path("spans.jsonl")).unwrap());
    assert_eq!(spans::by_id(written), spans::by_id(support::export(&support::stream("showcase"), &[])));
}

#[test]
fn a_signal_ends_live_input_and_its_open_run_is_sent() {
    let (scratch, lines) = (Scratch::new(), stream([init(), delegate("a", "Look"), inside("a", think("Hm"))]));
    let mut child = process::start(&mut scratch.tailspan(["export", "-", "--tee", "-o", "spans.jsonl"]));
    let mut input = child.stdin.take().unwrap();
    input.write_all(lines.as_bytes()).unwrap();
    process::expect_output(&mut child, &lines);
    process::send(&child, Signal::TERM);
    process::finish(child).expect_code(0);
    let forest = Forest::new(spans::from_lines(&fs::read_to_string(scratch.path("spans.jsonl")).unwrap()));
    assert_eq!(forest.outline(), ["claude-code:incomplete[Agent:incomplete[Explore:incomplete]]"]);
}

#[test]
fn what_came_through_a_pipe_is_kept_if_it_cannot_be_delivered() {
    let (scratch, receiver) = (Scratch::new(), Receiver::start());
    receiver.behave(|_| Answer::status(401));
    let mut command = scratch.tailspan(["export", "-", "--state-dir", "state", "--endpoint", &receiver.url()]);
    let outcome = run(command.stdin(File::open(support::stream("nested")).unwrap())).expect_code(1);
    assert_says(&outcome.stderr, "run: tailspan export ");
    let kept = only(fs::read_dir(scratch.path("state/undelivered")).unwrap().collect()).unwrap().path();
    assert_eq!(Forest::of(&kept, &[]).subagents().len(), 3);
}

#[test]
fn a_reader_that_has_gone_is_no_error_and_hides_none() {
    let (scratch, receiver) = (Scratch::new(), Receiver::start());
    receiver.behave(|request| Answer::status(if request.spans().iter().any(Span::is_root) { 400 } else { 200 }));
    let export = |flags: [&str; 2]| {
        let (_, closed) = std::io::pipe().unwrap();
        run(scratch.tailspan(["export"]).args(flags).arg(support::stream("nested")).stdout(closed))
    };
    assert!(!export(["--output", "-"]).expect_code(0).stderr.contains("error"));
    export(["--endpoint", &receiver.url()]).expect_code(1);
}

#[test]
fn logs_can_be_json() {
    let log = export_bytes(recorded("sigkill"), &["--log-format", "json"]).expect_code(0).stderr;
    let level = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["level"].take();
    assert_eq!(log.lines().map(level).collect::<Vec<_>>(), ["WARN", "INFO", "INFO"]);
}

#[test]
fn a_json_log_escapes_the_controls_that_json_allows() {
    let scratch = Scratch::new();
    let flags = ["export", "--log-format", "json", "--output", "-", "a\u{9b}2J\u{7f}"];
    let log = run(&mut scratch.tailspan(flags)).expect_code(1).stderr;
    assert!(log.contains(r"a\u009b2J\u007f does not exist"), "{log}");
    assert!(log.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()));
}
