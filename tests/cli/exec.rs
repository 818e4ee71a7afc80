//! `exec` traces a command and stays out of its way. The commands here are shell scripts.

use std::fs;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::forest::{Forest, assert_says, only, recorded};
use crate::process;
use crate::script::*;
use crate::servers::ClosedPort;
use crate::support::receiver::{Answer, Receiver};
use crate::support::{self, Scratch, run, spans, wait_until};

const TO_FILE: [&str; 2] = ["--output", "spans.jsonl"];

fn exec(scratch: &Scratch, flags: &[&str], script: &str) -> Command {
    let mut command = scratch.tailspan(["exec"]);
    command.args(flags).args(["--", "sh", "-c", script]);
    command
}

fn with_run(lines: impl AsRef<[u8]>) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("run.jsonl", lines);
    scratch
}

fn written(scratch: &Scratch) -> Forest {
    Forest::new(spans::from_lines(&fs::read_to_string(scratch.path("spans.jsonl")).unwrap()))
}

#[test]
fn the_streams_and_the_exit_code_pass_through_and_the_run_is_traced() {
    let bytes = [b"banner \xff\x1b[0m\r\n", recorded("nested").as_bytes(), b"\0no newline"].concat();
    let scratch = with_run(&bytes);
    let mut command = exec(&scratch, &TO_FILE, "printf 'own \\033[1mwords\\n' >&2; cat; exit 7");
    let output = command.stdin(fs::File::open(scratch.path("run.jsonl")).unwrap()).output().unwrap();
    assert!(output.stdout == bytes && output.stderr.starts_with(b"own \x1b[1mwords\n"));
    assert_eq!(output.status.code(), Some(7));
    assert_eq!(spans::by_id(written(&scratch).0), spans::by_id(support::export(&support::stream("nested"), &[])));
}

#[test]
fn output_is_not_buffered_and_spans_go_out_while_the_command_runs() {
    let (scratch, receiver) = (Scratch::new(), Receiver::start());
    let mut child = process::start(&mut exec(&scratch, &["--endpoint", &receiver.url()], "cat"));
    for piece in ["half a line", "\n", &stream([init(), call("a", "Bash", json!({})), returns("a", "")])] {
        child.stdin.as_mut().unwrap().write_all(piece.as_bytes()).unwrap();
        process::expect_output(&mut child, piece);
    }
    wait_until("the call is sent", || receiver.spans().iter().any(|span| span.name == "execute_tool Bash"));
    process::finish(child).expect_code(0);
    assert_eq!(Forest::new(receiver.spans()).outline(), ["claude-code:incomplete[Bash:ok]"]);
}

#[test]
fn the_command_gets_its_arguments_and_is_asked_for_subagent_text() {
    let scratch = Scratch::new();
    let mut command = exec(&scratch, &TO_FILE, r#"printf '%s|' "$CLAUDE_CODE_FORWARD_SUBAGENT_TEXT" "$@""#);
    command.args(["sh", "--output", "", "--", "a b", "--help"]);
    assert_eq!(run(&mut command).stdout, "1|--output||--|a b|--help|");
    assert!(run(command.env("CLAUDE_CODE_FORWARD_SUBAGENT_TEXT", "0")).stdout.starts_with("0|"));
}

#[test]
fn signals_reach_the_command_and_its_last_lines_are_traced() {
    for (signal, name) in [
        (Signal::TERM, "TERM"),
        (Signal::INT, "INT"),
        (Signal::HUP, "HUP"),
        (Signal::USR1, "USR1"),
        (Signal::ALARM, "ALRM"),
        (Signal::WINCH, "WINCH"),
    ] {
        let scratch = with_run(stream([init(), answer("Stopping"), result()]));
        let script = format!("trap 'cat run.jsonl; exit 9' {name}; echo ready; while :; do sleep 0.05; done");
        let mut child = process::start(&mut exec(&scratch, &TO_FILE, &script));
        process::expect_output(&mut child, "ready\n");
        process::send(&child, signal);
        process::finish(child).expect_code(9);
        assert_eq!(written(&scratch).root().blocks("text"), ["Stopping"]);
    }
}

#[test]
fn a_command_that_is_killed_is_traced_and_its_signal_passed_on() {
    for (name, number) in [("KILL", 9), ("TERM", 15)] {
        let scratch = with_run(recorded("sigkill"));
        let output = exec(&scratch, &TO_FILE, &format!("cat run.jsonl; kill -{name} $$")).output().unwrap();
        assert_eq!(output.status.signal(), Some(number));
        assert_eq!(written(&scratch).subagent().outcome(), Some("incomplete"));
    }
}

#[test]
fn a_reader_that_goes_away_stops_the_command_as_it_would_without_exec() {
    let scratch = Scratch::new();
    let mut child = process::start(&mut exec(&scratch, &TO_FILE, "exec yes"));
    process::expect_output(&mut child, "y\n");
    drop(child.stdout.take());
    assert_eq!(child.wait().unwrap().signal(), Some(13));
}

#[test]
fn a_process_that_the_command_leaves_behind_does_not_hold_exec() {
    let scratch = with_run(recorded("nested"));
    // The one left behind holds the output open until this test closes its input.
    let mut child = process::start(&mut exec(&scratch, &TO_FILE, "exec 3<&0; cat run.jsonl; cat <&3 &"));
    let _input = child.stdin.take();
    process::expect_output(&mut child, &recorded("nested"));
    wait_until("exec ends", || child.try_wait().unwrap().is_some());
    assert_eq!(written(&scratch).root().outcome(), Some("ok"));
}

#[test]
fn a_signal_ends_exec_when_the_output_never_ends_and_the_run_is_still_traced() {
    // Nobody reads the output. The first command leaves a process that prints for ever, and the second is itself one.
    let leaves = "cat run.jsonl; (while kill -0 $$; do sleep 0.05; done; echo >ready; exec yes) 2>&- &";
    let started = [leaves, "cat run.jsonl; head -c 70000 /dev/zero; echo >ready; exec yes"].map(|script| {
        let scratch = with_run(stream([init(), answer("Halfway")]));
        let child = process::start(&mut exec(&scratch, &TO_FILE, script));
        wait_until("the command is ready", || scratch.path("ready").exists());
        process::send(&child, Signal::TERM);
        (child, scratch)
    });
    for (mut child, scratch) in started {
        wait_until("exec ends", || child.try_wait().unwrap().is_some());
        assert_eq!(child.wait().unwrap().signal(), Some(15));
        assert_eq!(written(&scratch).root().blocks("text"), ["Halfway"]);
    }
}

#[test]
fn output_that_comes_just_after_the_commands_end_is_passed_on_and_traced() {
    let scratch = with_run(recorded("nested"));
    let outcome = run(&mut exec(&scratch, &TO_FILE, "(sleep 0.3; cat run.jsonl) &")).expect_code(0);
    assert!(outcome.stdout == recorded("nested"));
    assert_eq!(written(&scratch).root().outcome(), Some("ok"));
}

#[test]
fn output_that_cannot_be_written_is_an_error_and_the_trace_is_whole() {
    for arguments in [["exec", "-o", "spans.jsonl", "--", "cat"], ["export", "-o", "spans.jsonl", "--tee", "-"]] {
        let scratch = with_run(recorded("showcase"));
        let mut command = scratch.tailspan(arguments);
        command.stdin(fs::File::open(scratch.path("run.jsonl")).unwrap());
        let outcome = run(command.stdout(fs::File::create("/dev/full").unwrap())).expect_code(1);
        assert_says(&outcome.stderr, "cannot write to standard output: No space left");
        assert_eq!(spans::by_id(written(&scratch).0), spans::by_id(support::export(&support::stream("showcase"), &[])));
    }
}

#[test]
fn a_command_that_cannot_be_run_has_the_codes_of_a_shell() {
    let scratch = with_run("");
    for (program, code) in [("./missing", 127), ("./run.jsonl", 126)] {
        let outcome = run(&mut scratch.tailspan(["exec", "-o", "spans.jsonl", "--", program])).expect_code(code);
        assert_says(&outcome.stderr, &format!("cannot run {program}"));
    }
}

#[test]
fn a_failed_subagent_changes_the_exit_code_only_of_a_command_that_succeeded() {
    let scratch = with_run(recorded("parallel-one-fails"));
    let strict = ["-o", "spans.jsonl", "--fail-on-subagent-error"];
    run(&mut exec(&scratch, &TO_FILE, "cat run.jsonl")).expect_code(0);
    run(&mut exec(&scratch, &strict, "cat run.jsonl")).expect_code(3);
    run(&mut exec(&scratch, &strict, "cat run.jsonl; exit 5")).expect_code(5);
}

#[test]
fn a_backend_that_is_down_costs_nothing_and_the_spans_are_kept_for_the_command_that_it_names() {
    let (closed, silent, refusing) =
        (ClosedPort::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap(), Receiver::start());
    refusing.behave(|_| Answer::status(401));
    let urls = [closed.url(), format!("http://{}", silent.local_addr().unwrap()), refusing.url()];
    let started = urls.map(|url| {
        let scratch = with_run(recorded("nested"));
        let flags = ["--endpoint", &url, "--timeout", "1h", "--state-dir", "it's my state"];
        let command = exec(&scratch, &flags, "cat run.jsonl");
        std::thread::spawn(move || (run(&mut { command }), scratch))
    });
    for thread in started {
        let (outcome, scratch) = thread.join().unwrap();
        let outcome = outcome.expect_code(0);
        assert!(outcome.stdout == recorded("nested"));
        let (_, arguments) = outcome.stderr.split_once("run: tailspan ").unwrap();
        let receiver = Receiver::start();
        let line = format!("\"$0\" {} --endpoint {}", arguments.lines().next().unwrap(), receiver.url());
        let mut shell = Command::new("/bin/sh");
        run(shell.args(["-c", &line, env!("CARGO_BIN_EXE_tailspan")]).env_clear().current_dir(scratch.path("")))
            .expect_code(0);
        assert_eq!(spans::by_id(receiver.spans()), spans::by_id(support::export(&support::stream("nested"), &[])));
    }
}

#[test]
fn a_backend_that_hangs_does_not_hold_up_more_output_than_fits_in_memory() {
    let round = [call("a", "Read", json!({})), returns("a", "FILE")];
    let lines = stream([init()].into_iter().chain(vec![round; 600].concat()).chain([result()]));
    let scratch = with_run(lines.replace("FILE", &"x".repeat(50_000)));
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let flags = ["--endpoint", &url, "--timeout=1h", "--state-dir=state", "--content=all", "--no-redact"];
    run(&mut exec(&scratch, &flags, "cat run.jsonl")).expect_code(0);
    let kept = only(fs::read_dir(scratch.path("state/undelivered")).unwrap().collect()).unwrap().path();
    assert_eq!(fs::read_to_string(kept).unwrap().matches(r#""spanId""#).count(), 1_201);
}

#[test]
fn an_alert_is_posted_or_said_to_be_kept() {
    let (scratch, webhook) = (with_run(recorded("parallel-one-fails")), Receiver::start());
    let mut command = exec(&scratch, &["-o", "spans.jsonl", "--alert-webhook", &webhook.url()], "cat run.jsonl");
    run(&mut command).expect_code(0);
    assert_eq!(only(webhook.received()).json()["kind"], "subagent-error");

    webhook.behave(|_| Answer::status(404));
    let log = run(&mut command).expect_code(0).stderr;
    assert_says(&log, "1 alert not delivered");
    assert_says(&log, "kept 1 alert");
}

#[test]
fn many_run_at_once_and_can_share_an_output_file() {
    let (scratch, receiver) = (Scratch::new(), Receiver::start());
    let flags = ["--endpoint", &receiver.url(), "-o", "spans.jsonl"];
    let mut children: Vec<_> = (0..8).map(|_| process::start(&mut exec(&scratch, &flags, "cat"))).collect();
    for (number, child) in children.iter_mut().enumerate() {
        let lines = stream([init(), answer("Done"), result()]).replace(SESSION, &format!("session-{number}"));
        child.stdin.as_mut().unwrap().write_all(lines.as_bytes()).unwrap();
        process::expect_output(child, &lines);
    }
    children.into_iter().for_each(|child| _ = process::finish(child).expect_code(0));
    run(&mut exec(&scratch, &flags, "true")).expect_code(0);
    assert_eq!(written(&scratch).roots().len(), 8);
    assert_eq!(spans::by_id(receiver.spans()), spans::by_id(written(&scratch).0));
}

#[test]
fn a_command_with_no_events_is_told_which_flags_it_lacks() {
    let log = |arguments: &[&str]| {
        run(exec(&Scratch::new(), &TO_FILE, "echo Hello").arg("claude").args(arguments)).expect_code(0).stderr
    };
    assert_says(&log(&[]), "give claude `-p --output-format stream-json --verbose`");
    assert_says(&log(&["--print", "--output-format=stream-json"]), "give claude `--verbose`");
    assert_says(
        &log(&["-p", "--input-format", "stream-json", "--verbose"]),
        "give claude `--output-format stream-json`",
    );
    assert_eq!(log(&["-v"]), "");
}
