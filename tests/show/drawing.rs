//! How one run is drawn.

use serde_json::json;
use unicode_width::UnicodeWidthStr;

use crate::support::script::{MAIN, Script};
use crate::support::{self, fixture, recordings, stream, transcripts};
use crate::{assert_has, show, show_lines};

#[test]
fn the_showcase_is_drawn_as_the_docs_show_it() {
    let drawn = show(&stream("showcase"), 100, &[]);
    let docs = std::fs::read_to_string(fixture("../docs/show.md")).unwrap();
    let excerpt = docs.split("```text\n").nth(1).unwrap().split("```").next().unwrap();
    assert!(excerpt.lines().count() > 10);
    let mut lines = drawn.lines();
    for line in excerpt.lines().filter(|line| *line != "⋮") {
        assert!(lines.any(|drawn| drawn == line), "`{line}` is missing from:\n{drawn}");
    }
}

#[test]
fn bars_stand_where_the_time_went() {
    let mut script = Script::new("s");
    script.call(MAIN, "a", "Read", json!({ "file_path": "/home/demo/shop/a.rs" })).result(MAIN, "a", Ok(""));
    script.call(MAIN, "b", "Bash", json!({ "command": "make" }));
    (0..4).for_each(|_| _ = script.think(MAIN, ""));
    script.result(MAIN, "b", Err("Exit code 2\ncc -o a\nerror: no main\nmake: stop")).end("Broken.");
    let expected = [
        "                                               0       10.0s",
        "● claude-code              opus ×7  ↑70  10.0s ━╾╼━━━━━━╾━━─",
        "├── Read a.rs                             1.0s  ━━",
        "└─✗ Bash make                             5.0s    ╺━━━━━━╸",
        "    Exit code 2 … error: no main",
        "  » Broken.                                               ·",
    ];
    assert_eq!(show_lines(&script.take(), 60, &[]).lines().skip(1).take(6).collect::<Vec<_>>(), expected);
}

#[test]
fn the_labels_of_the_time_axis_never_touch() {
    let mut script = Script::new("s");
    (0..1000).for_each(|_| _ = script.think(MAIN, ""));
    let lines = script.end("Done.").take();
    for width in (96..200).step_by(4) {
        let drawn = show_lines(&lines, width, &[]);
        let axis = drawn.lines().nth(1).unwrap();
        assert!(axis.ends_with(" 16m42s") && axis.split_whitespace().all(|label| label.len() <= 6), "{axis}");
    }
}

#[test]
fn every_subagent_and_call_of_every_recording_has_a_row() {
    for input in recordings().iter().flat_map(|name| [stream(name), transcripts(name)]) {
        let spans = support::export(&input, &[]);
        let drawn = show(&input, 200, &["--full"]);
        if drawn.starts_with("RUN") {
            assert_eq!(drawn.lines().count() - 3, spans.iter().filter(|span| span.is_root()).count());
            continue;
        }
        let rows: Vec<&str> = drawn.lines().filter(|line| line.contains("├─") || line.contains("└─")).collect();
        let has_subagent =
            |call: &&support::spans::Span| spans.iter().any(|span| span.parent.as_ref() == Some(&call.id));
        let calls = spans.iter().filter(|span| span.operation() == "execute_tool").filter(|call| !has_subagent(call));
        let names: Vec<&str> = calls
            .chain(spans.iter().filter(|span| span.is_subagent()))
            .map(|span| span.name.split_once(' ').unwrap().1)
            .collect();
        for name in &names {
            let (wanted, found) =
                (names.iter().filter(|other| *other == name), rows.iter().filter(|row| row.contains(name)));
            assert!(found.count() >= wanted.count(), "{} lacks a {name}:\n{drawn}", input.display());
        }
    }
}

#[test]
fn what_went_wrong_is_spelled_out_with_its_cause() {
    for (recording, parts) in [
        (
            "main-401",
            &["✗ claude-code [failed]", "↻ API retry 10 of 10 after status 401", "✗ claude-code: Invalid API key"][..],
        ),
        ("background-fails", &["✗ general-purpose [failed, background]", "✗ API Error: 400", "1 subagent, 1 failed"]),
        (
            "subagent-max-turns",
            &["✗ brief-reviewer [failed]", "✗ brief-reviewer: this agent stopped at its 2-turn limit"],
        ),
        ("sigint", &["■ claude-code [interrupted]", "■ Bash [interrupted]", "■ interrupted after"]),
        ("sigkill", &["✗ general-purpose [incomplete]", "✗ claude-code: the input ended while this was still at work"]),
        ("permission-denied", &["✗ Write NOTES.md", "Claude requested permissions", "! permission denied for Write"]),
        ("parallel-one-fails", &["3 subagents, 1 failed", "✗ general-purpose (Check "]),
    ] {
        assert_has(&show(&stream(recording), 160, &[]), parts);
    }
}

#[test]
fn an_axon_command_keeps_its_own_row_above_its_subagents() {
    let drawn = show(&fixture("axon/error.jsonl"), 120, &[]);
    assert_has(
        &drawn,
        &["❯ Will it rain?", "└─✗ ts await subagent", "└─✗ subagent [failed]", "✗ provider unavailable"],
    );
}

fn wide_run() -> String {
    let words = "返金の計算を確認する 👩‍👩‍👧‍👦 Zoe\u{308} 한국어 🇯🇵 ".repeat(12);
    let mut script = Script::new("s");
    script.spawn(MAIN, "a", "調査係", &words).think("a", &words).call("a", "b", "読む", json!({ "file_path": words }));
    script.result("a", "b", Err(&words)).finish(MAIN, "a", Err(&words)).end(&words).take()
}

fn chain(depth: usize) -> String {
    let mut script = Script::new("s");
    let id = |level: usize| if level == 0 { MAIN.to_owned() } else { format!("call-{level}") };
    for level in 1..=depth {
        script.spawn(&id(level - 1), &id(level), &format!("agent-{level}"), "Dig").think(&id(level), "Deeper.");
    }
    (1..=depth).rev().for_each(|level| _ = script.finish(&id(level - 1), &id(level), Ok("Dug.")));
    script.end("Done.").take()
}

#[test]
fn no_line_is_wider_than_the_terminal() {
    let inputs = [std::fs::read_to_string(stream("showcase")).unwrap(), wide_run(), chain(30)];
    for width in [1, 2, 7, 23, 24, 49, 50, 80, 101, 160] {
        for (input, flags) in inputs.iter().flat_map(|input| [(input, &[][..]), (input, &["--full"])]) {
            for line in show_lines(input, width, flags).lines() {
                assert!(line.width() <= width, "wider than {width}: {line}");
            }
        }
    }
}

#[test]
fn wide_characters_keep_the_columns_straight() {
    let drawn = show_lines(&wide_run(), 81, &[]);
    let ends: Vec<usize> = drawn.lines().filter_map(|line| Some(line[..line.find(".0s ")?].width())).take(3).collect();
    assert_eq!(ends, [59, 59, 59], "{drawn}");
    assert_has(&drawn, &["調査係", "返金の計算を確認する 👩‍👩‍👧‍👦 Zoe\u{308} 한국어 🇯🇵"]);
}

#[test]
fn a_deep_chain_is_whole_and_gives_its_levels_as_numbers() {
    let drawn = show_lines(&chain(100), 80, &[]);
    let rows: Vec<String> = (1..=100).map(|level| format!("● agent-{level} Dig")).collect();
    assert_has(&drawn, &rows.iter().map(String::as_str).collect::<Vec<_>>());
    assert_has(&drawn, &["100┊└─● agent-100", "100 subagents"]);
}

#[test]
fn full_shows_every_word_as_it_was_written() {
    let words: Vec<String> = (0..300).map(|number| format!("w{number}.")).collect();
    let lines = Script::new("s").think(MAIN, &words.join(" ")).end("## Plan\n\n- **one**\n  - two").take();
    assert!(!show_lines(&lines, 80, &[]).contains("w20."));
    let drawn = show_lines(&lines, 80, &["--full"]);
    assert_has(&drawn, &words.iter().map(String::as_str).collect::<Vec<_>>());
    assert!(drawn.contains("» ## Plan") && drawn.contains("\n    - **one**\n      - two\n"), "{drawn}");
}

#[test]
fn a_preview_drops_markdown_marks_but_not_code() {
    let code = "Use 2**8 and 3**2, **kwargs or src/**/*.rs and a/**/b";
    let mut script = Script::new("s");
    script.think(MAIN, "**Weighing it**\n\nIt is (**very**) so.").say(MAIN, code).say(MAIN, "f(**a, **b) # why");
    let drawn = show_lines(&script.end("## Report\n1\n2\n\n3\n4\n5\n6").take(), 120, &[]);
    assert_has(&drawn, &["∴ Weighing it It is (very) so.", code, "f(**a, **b) # why", "» Report"]);
    assert!(drawn.contains("\n    1\n    2\n    3\n    4\n    5 …\n"), "{drawn}");
}

#[test]
fn paths_are_relative_only_where_that_names_the_same_file() {
    for (command, shown) in [
        ("diff /home/demo/shop/a /home/demo/shop2/a", "diff a /home/demo/shop2/a"),
        ("cd /home/demo/shop && ls /home/demo/shop/", "ls /home/demo/shop/"),
        ("cd src && cat /home/demo/shop/a", "cd src && cat /home/demo/shop/a"),
    ] {
        let mut script = Script::new("s");
        script.call(MAIN, "a", "Bash", json!({ "command": command })).result(MAIN, "a", Ok("")).end("Done.");
        assert_has(&show_lines(&script.take(), 120, &[]), &[&format!("Bash {shown} 1.0s")]);
    }
}

#[test]
fn a_long_run_folds_streaks_but_never_a_failure() {
    let mut script = Script::new("s");
    for number in 0..60 {
        let id = number.to_string();
        script.call(MAIN, &id, "Read", json!({ "file_path": format!("{number}.rs") }));
        script.result(MAIN, &id, if number == 20 { Err("No such file") } else { Ok("") });
    }
    let lines = script.end("Done.").take();
    assert_has(
        &show_lines(&lines, 100, &[]),
        &["Read ×20 0.rs, 1.rs", "✗ Read 20.rs", "No such file", "Read ×39 21.rs"],
    );
    assert_eq!(show_lines(&lines, 100, &["--full"]).matches(" Read ").count(), 60);
}

#[test]
fn content_settings_apply() {
    let mut script = Script::new("s");
    script.think(MAIN, &format!("Try sk-ant-api03-{}", "a1B2".repeat(20))).failure("a", "Plan", "Quokka", "Wombat");
    let lines = script.end("Numbat").take();
    assert_has(&show_lines(&lines, 100, &[]), &["shop", "Try [REDACTED]", "Quokka", "Wombat", "Numbat"]);
    let bare = show_lines(&lines, 100, &["--content", "none", "--full"]);
    assert_has(&bare, &["✗ Plan [failed]"]);
    assert!(!["shop", "Try", "Quokka", "Wombat", "Numbat"].iter().any(|word| bare.contains(word)), "{bare}");
}

#[test]
fn a_folded_row_has_the_time_that_its_calls_covered() {
    let mut script = Script::new("s");
    for number in 0..60 {
        script.call(MAIN, &number.to_string(), "Fetch", json!({}));
    }
    (0..60).for_each(|number| _ = script.result(MAIN, &number.to_string(), Ok("")));
    assert_has(&show_lines(&script.end("Done.").take(), 80, &[]), &["Fetch ×60 1m59s"]);
}

#[test]
fn a_narrow_row_keeps_the_task_and_gives_up_its_tags() {
    let mut script = Script::at("s", jiff::Timestamp::now());
    script.spawn(MAIN, "a", "general-purpose", "Research the closing of accounts").think("a", "Hm.");
    assert_has(&show_lines(&script.take(), 80, &[]), &["○ general-purpose Research the closing of accounts"]);
}
