//! Standard input and output: colour, pipes, hostile text and bad input.

use std::fs::{self, File};
use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use crate::support::script::{MAIN, Script};
use crate::support::{Outcome, Scratch, run, stream};
use crate::terminal::Terminal;
use crate::{assert_has, command, show};

#[test]
fn a_terminal_gets_colour_and_its_own_width_unless_no_color_is_set() {
    let plain = show(&stream("showcase"), 72, &[]);
    assert!(!plain.contains('\x1b'));
    for no_color in ["", "1"] {
        let scratch = Scratch::new();
        let mut command = scratch.tailspan(["show"]);
        command.arg(stream("showcase")).env("NO_COLOR", no_color);
        let terminal = Terminal::run(command, 72, 24);
        terminal.wait_for("the run is drawn", |picture| picture == plain);
        assert_eq!(terminal.raw().contains("\x1b[31mdocs-reviewer"), no_color.is_empty());
        assert_eq!(terminal.raw().contains('\x1b'), no_color.is_empty());
    }
}

#[test]
fn colour_can_be_forced_for_a_pager() {
    let outcome = run(command(&Scratch::new(), 80).arg(stream("showcase")).env("CLICOLOR_FORCE", "1")).expect_code(0);
    assert!(outcome.stdout.contains("\x1b[31mdocs-reviewer"));
}

#[test]
fn no_control_character_of_the_input_reaches_the_output() {
    let hostile = "a\x1b]0;title\x07b\x1b[2J\r\u{9b}31m\x08\u{202e}c\u{7f}\0\x0c\u{85}\n\x1bPd";
    let run_of = |session: &str| {
        let mut script = Script::new(session);
        script.say_with(MAIN, hostile, hostile).spawn(MAIN, "a", hostile, hostile).think("a", hostile);
        script.call("a", "b", hostile, json!({ "command": hostile })).result("a", "b", Err(hostile));
        script.finish(MAIN, "a", Err(hostile)).end(hostile).take().replace("shop", r"sh\u001b[5mop")
    };
    let scratch = Scratch::new();
    scratch.write("one.jsonl", run_of("s"));
    scratch.write("many\x1b[1m.jsonl", ["p", "q", "r", "s"].map(run_of).join("\x1b[2J\n"));
    for flags in [&["one.jsonl"][..], &["one.jsonl", "--full"], &["."], &["-", "--follow"]] {
        let input = File::open(scratch.path("one.jsonl")).unwrap();
        let outcome = run(command(&scratch, 200).args(flags).stdin(input)).expect_code(0);
        assert_has(&outcome.stdout, &["a␛]0;title"]);
        let text = outcome.stdout + &outcome.stderr;
        assert!(!text.contains(|c: char| c != '\n' && c.is_control() || c == '\u{202e}'), "{text:?}");
    }
}

#[test]
fn standard_input_is_drawn_like_a_file() {
    let scratch = Scratch::new();
    let mut child = command(&scratch, 100).arg("-").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(&fs::read(stream("showcase")).unwrap()).unwrap();
    let outcome = Outcome::from(child.wait_with_output().unwrap()).expect_code(0);
    assert_eq!(outcome.stdout, show(&stream("showcase"), 100, &[]));
}

#[test]
fn a_closed_pipe_is_a_quiet_success() {
    let scratch = Scratch::new();
    scratch.write("empty.jsonl", "");
    let showcase = stream("showcase");
    for flags in
        [&[showcase.to_str().unwrap()][..], &[showcase.to_str().unwrap(), "--follow"], &["empty.jsonl", "--follow"]]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let outcome = run(command(&scratch, 100).args(flags).stdout(writer)).expect_code(0);
        assert!(!outcome.stderr.contains("error"), "{}", outcome.stderr);
    }
}

#[test]
fn bad_input_exits_with_1_and_says_why() {
    let scratch = Scratch::new();
    scratch.write("empty.jsonl", "");
    scratch.write("prose.txt", "Dear diary\n");
    scratch.write("other.jsonl", "{\"level\":\"info\"}\n");
    fs::create_dir(scratch.path("folder")).unwrap();
    run(scratch.tailspan(["export", "--output", "otlp.jsonl"]).arg(stream("foreground"))).expect_code(0);
    for (flags, message) in [
        (&["missing.jsonl"][..], "missing.jsonl does not exist"),
        (&["empty.jsonl"], "no agent events in"),
        (&["prose.txt"], "it is text, not JSON"),
        (&["other.jsonl"], "no agent events in"),
        (&["folder"], "there are no files to read"),
        (&["otlp.jsonl"], "not OTLP"),
        (&["-"], "no agent events in standard input"),
        (&["-", "--follow"], "no agent events in standard input"),
        (&[], ".claude/projects does not exist"),
        (&[], "looked in the default folder of every agent"),
    ] {
        let outcome = run(command(&scratch, 100).args(flags)).expect_code(1);
        assert_has(&outcome.stderr, &[message]);
        assert_eq!(outcome.stdout, "");
    }
}

#[test]
fn what_can_be_read_is_still_drawn() {
    let (scratch, mut script) = (Scratch::new(), Script::new("s"));
    let opening = script.think(MAIN, "Before.").take();
    scratch.write("run.jsonl", format!("{opening}{{\"type\":\"assis\n{}", script.end("After.").take()));
    for (flags, code, message) in
        [(&["run.jsonl"][..], 0, "run.jsonl:3: skipped"), (&["run.jsonl", "gone"], 1, "gone does not")]
    {
        let outcome = run(command(&scratch, 100).args(flags)).expect_code(code);
        assert_has(&outcome.stdout, &["Before.", "After.", "✓ ok"]);
        assert_has(&outcome.stderr, &[message]);
    }
}
