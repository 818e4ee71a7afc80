//! The same events in other wrappings, and input that is damaged or of another kind.

use std::io::Write;

use serde_json::{Value, json};

use crate::forest::{Forest, assert_says, export_bytes, recorded};
use crate::script::*;
use crate::support::{self, Outcome, Scratch, run, spans};

const TIME: &str = "2026-01-01T00:00:00.1234567Z";

fn each_line(stream: &str, wrap: impl Fn(&str) -> String) -> String {
    stream.lines().map(wrap).collect()
}

/// Exports bytes that come through a pipe, in pieces of this length.
fn export_piped(bytes: &[u8], piece: usize) -> Outcome {
    let scratch = Scratch::new();
    let mut child = crate::process::start(&mut scratch.tailspan(["export", "-o", "-", "-"]));
    let (mut input, bytes) = (child.stdin.take().unwrap(), bytes.to_vec());
    std::thread::spawn(move || bytes.chunks(piece).try_for_each(|piece| input.write_all(piece)));
    child.wait_with_output().unwrap().into()
}

fn wrappings(stream: &str) -> Vec<(&'static str, String)> {
    let lines: Vec<&str> = stream.lines().collect();
    let values: Vec<Value> = lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    let pretty = serde_json::to_string_pretty(&values).unwrap();
    vec![
        ("an array", format!("[{}]\n", lines.join(","))),
        ("an array of lines", format!("[\n{}\n]", lines.join(",\n"))),
        ("an array after a time", format!("{TIME} [{}]\n", lines.join(","))),
        ("a pretty array saved on Windows", format!("\u{feff}{}", pretty.replace('\n', "\r\n"))),
        ("a pretty array", pretty),
        ("pretty objects", values.iter().map(|value| format!("{value:#}\n")).collect()),
        ("two objects on a line", lines.chunks(2).map(|pair| pair.concat() + "\n").collect()),
        ("no newline at all", lines.concat()),
        ("no final newline", lines.join("\n")),
        ("CRLF", stream.replace('\n', "\r\n")),
        ("a byte-order mark", format!("\u{feff}{stream}")),
        ("blank lines and spaces", each_line(stream, |line| format!("\n  {line} \t\n \n"))),
        ("kubectl logs", each_line(stream, |line| format!("{TIME} {line}\n{TIME} \n"))),
        ("gh run view", each_line(stream, |line| format!("review\tRun claude\t{TIME} {line}\n"))),
        ("docker compose logs", each_line(stream, |line| format!("\x1b[36magent-1  | \x1b[0m{line}\n"))),
        ("a time in brackets", each_line(stream, |line| format!("[{TIME}] {line}\n"))),
        ("other text", each_line(stream, |line| format!("[info] building {{\n{line}\nnpm warn \"old\" }}\n"))),
        ("other JSON", each_line(stream, |line| format!("{{\"level\":\"info\"}}\n[1, 2]\n[]\n{line}\n"))),
    ]
}

#[test]
fn every_wrapping_gives_the_same_trace_from_a_file_or_a_pipe() {
    // Pretty-printing sorts the keys, which shows in a call's arguments.
    let stream = jsonl(recorded("nested").lines().map(|line| serde_json::from_str(line).unwrap()));
    let plain = spans::by_id(Forest::of_text(&stream, &[]).0);
    let is_same =
        |outcome: Outcome| outcome.code == Some(0) && spans::by_id(spans::from_lines(&outcome.stdout)) == plain;
    let mut wrong = Vec::new();
    for (name, text) in wrappings(&stream) {
        let same = [is_same(export_bytes(&text, &[])), is_same(export_piped(text.as_bytes(), 97))];
        wrong.extend((same != [true; 2]).then_some((name, same)));
    }
    assert!(wrong.is_empty(), "{wrong:?}");
}

#[test]
fn a_wrapping_alone_costs_no_warning() {
    for (name, text) in wrappings(&stream([init(), answer("Done"), result()])) {
        let log = export_bytes(text, &[]).expect_code(0).stderr;
        assert_eq!(log.contains("warning"), name.starts_with("other"), "{name}: {log}");
    }
}

fn three_texts() -> Vec<String> {
    let lines = stream([init(), answer("One"), answer("Two"), answer("Three"), result()]);
    lines.split_inclusive('\n').map(Into::into).collect()
}

#[test]
fn a_bad_line_is_named_once_and_costs_only_itself() {
    let lines = three_texts();
    let (half, rest) = lines[2].split_at(lines[2].len() / 2);
    for (bad, cause) in [
        (format!("Segmentation fault\n{}", lines[3]), "it is not JSON"),
        (format!("{half}\n{}", lines[3]), "its JSON is cut off"),
        (format!("{half}{}", lines[3]), "its JSON is cut off"),
        (format!("{half}\0\0{rest}{}", lines[3]), "its JSON is cut off"),
    ] {
        let outcome = export_bytes([&*lines[0], &lines[1], &bad, &lines[4]].concat(), &[]).expect_code(0);
        assert_says(&outcome.stderr, &format!("input.jsonl:3: skipped this line: {cause}"));
        assert_says(&outcome.stderr, "skipped 1 line in all");
        assert_eq!(Forest::of_output(&outcome).root().blocks("text"), ["One", "Three"]);
    }
}

#[test]
fn many_bad_lines_are_counted_without_flooding_the_log() {
    let lines = three_texts();
    let outcome = export_bytes(lines.join(&"private words\n".repeat(250)), &[]).expect_code(0);
    assert_says(&outcome.stderr, "skipped 1000 lines in all");
    assert!(outcome.stderr.lines().count() < 20 && !outcome.stderr.contains("private"), "{}", outcome.stderr);
}

#[test]
fn an_array_that_is_cut_off_keeps_its_whole_elements() {
    let array = format!("[{}", three_texts()[..4].join(",").replace('\n', ""));
    let outcome = export_bytes(&array[..array.len() - 30], &[]).expect_code(0);
    assert_says(&outcome.stderr, "its JSON is cut off");
    let forest = Forest::of_output(&outcome);
    assert_eq!((forest.root().blocks("text"), forest.root().outcome()), (vec!["One", "Two"], Some("incomplete")));
}

#[test]
fn half_a_surrogate_pair_or_a_stray_byte_costs_one_character() {
    let lines = stream([init(), answer("ONE"), answer("~"), call("a", "Echo", json!(["ONE"])), result()]);
    let lines = lines.replace("ONE", r"\ud83d\ude00 \ude00 \\ud83d \ud83d");
    let bytes: Vec<u8> = lines.bytes().map(|byte| if byte == b'~' { 0xE9 } else { byte }).collect();
    let forest = Forest::of_output(&export_bytes(bytes, &[]).expect_code(0));
    let mended = "😀 \u{fffd} \\ud83d \u{fffd}";
    assert_eq!(forest.root().blocks("text"), [mended, "\u{fffd}"]);
    assert_eq!(forest.call("a").text("gen_ai.tool.call.arguments").unwrap(), json!([mended]).to_string());
}

#[test]
fn a_form_that_is_not_read_gets_a_message_that_names_the_cause() {
    let stream = three_texts().concat();
    let values = || stream.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(stream.as_bytes()).unwrap();
    let pretty = format!("{:#}", json!(values().collect::<Vec<_>>()));
    let forms: [(Vec<u8>, &str); 11] = [
        (format!("\u{feff}{stream}").encode_utf16().flat_map(u16::to_le_bytes).collect(), "it is UTF-16"),
        (stream.encode_utf16().flat_map(u16::to_be_bytes).collect(), "it is UTF-16"),
        (gzip.finish().unwrap(), "it is compressed"),
        (b"\x7fELF\x02\x01\x01\0\0\0".into(), "it is not text"),
        (Vec::new(), "it is empty"),
        ("The tests pass.\n".into(), "it is text, not JSON"),
        (jsonl(values().map(|line| json!({"log": line.to_string()}))).into(), "unwrap them"),
        (jsonl(values().map(|line| json!({"event": line}))).into(), "unwrap them"),
        (format!("{:#}", json!({"messages": values().collect::<Vec<_>>()})).into(), "unwrap them"),
        (each_line(&pretty, |line| format!("{TIME} {line}\n")).into(), "several lines"),
        (stream[..40].into(), "its JSON is cut off"),
    ];
    for (bytes, cause) in forms {
        for (outcome, name) in
            [(export_bytes(&bytes, &[]), "input.jsonl"), (export_piped(&bytes, 4096), "standard input")]
        {
            let outcome = outcome.expect_code(1);
            assert_says(&outcome.stderr, name);
            assert_says(&outcome.stderr, cause);
            assert_eq!((outcome.stderr.lines().count(), &*outcome.stdout), (1, ""), "{}", outcome.stderr);
        }
    }
}

#[test]
fn other_files_are_passed_over_quietly_in_a_folder_and_reported_when_named() {
    let scratch = Scratch::new();
    scratch.write("logs/deep/run.log", three_texts().concat());
    scratch.write("logs/notes.md", "# Notes\n");
    scratch.write("logs/package.json", "{\n  \"type\": \"module\"\n}\n");
    scratch.write("logs/logo.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR");
    scratch.write("logs/empty.jsonl", "");
    let walked = run(&mut scratch.tailspan(["export", "-o", "-", "logs"])).expect_code(0);
    let mut logged = walked.stderr.lines().filter(|line| line.contains("tailspan:"));
    assert!(logged.all(|line| line.contains("has no price")), "{}", walked.stderr);

    let named = run(&mut scratch.tailspan(["export", "-o", "-", "logs/notes.md", "logs/deep"])).expect_code(1);
    assert_says(&named.stderr, "notes.md: it is text, not JSON");
    assert_eq!(named.stdout, walked.stdout);
}

#[test]
fn a_path_with_nothing_to_read_is_an_error_and_the_others_are_still_read() {
    let scratch = Scratch::new();
    scratch.write("notes/todo.txt", "Buy milk\n");
    scratch.write("idle.jsonl", jsonl([json!({"type": "queue-operation", "sessionId": SESSION})]));
    for (path, cause) in [
        ("gone.jsonl", "gone.jsonl does not exist"),
        ("*.log", "there are no files to read"),
        ("notes", "todo.txt: it is text"),
        ("idle.jsonl", "only bookkeeping lines"),
    ] {
        assert_says(&run(&mut scratch.tailspan(["export", "-o", "-", path])).expect_code(1).stderr, cause);
    }
    let partly = run(scratch.tailspan(["export", "-o", "-", "gone.jsonl"]).arg(support::stream("nested")));
    assert_eq!(Forest::of_output(&partly.expect_code(1)).subagents().len(), 3);
}

#[test]
fn the_format_is_detected_for_each_file() {
    let others = [support::transcripts("foreground"), support::fixture("axon/request.jsonl")];
    let forest = Forest::of(&support::stream("foreground"), &others.each_ref().map(|path| path.to_str().unwrap()));
    let mut formats: Vec<&str> = forest.roots().iter().map(|root| root.text("tailspan.format").unwrap()).collect();
    formats.sort_unstable();
    assert_eq!(formats, ["axon-thread", "claude-stream", "claude-transcript"]);
}

#[test]
fn a_named_format_overrides_detection() {
    let lines = stream([user("Go"), answer("Done")]);
    let forest = Forest::of_text(&lines, &["--format", "claude-transcript"]);
    assert_eq!(forest.root().text("tailspan.format"), Some("claude-transcript"));
    assert_says(&export_bytes(lines, &["--format", "axon-log"]).expect_code(1).stderr, "--format");
}

#[test]
fn a_number_that_is_too_large_costs_only_itself() {
    let stream =
        recorded("nested").replace(r#""type":"result""#, r#""type":"result","exit_code":1e999,"attempt":-2E+400"#);
    assert_eq!(
        spans::by_id(Forest::of_text(&stream, &[]).0),
        spans::by_id(Forest::of_text(&recorded("nested"), &[]).0)
    );
}

#[test]
fn agent_passes_over_the_files_of_others() {
    let (scratch, stream) = (Scratch::new(), support::stream("nested"));
    let export = |agents: &str| run(scratch.tailspan(["export", "-o", "-", "--agent", agents]).arg(&stream));
    assert_says(&export("axon").expect_code(1).stderr, "from an agent that --agent leaves out");
    export("axon,claude-code").expect_code(0);
}

#[test]
fn a_link_to_itself_holds_nothing_to_read() {
    let scratch = Scratch::new();
    scratch.write("logs/run.jsonl", recorded("nested"));
    std::os::unix::fs::symlink("self", scratch.path("logs/self")).unwrap();
    run(&mut scratch.tailspan(["export", "-o", "-", "logs"])).expect_code(0);
}
