//! Inputs that are very deep, very long or very wordy.

use std::io::{Seek, SeekFrom, Write};

use serde_json::{Value, json};

use crate::forest::{CONTINUED, Forest, assert_has, assert_says, export_bytes};
use crate::script::*;
use crate::support::{Scratch, run};

fn depths(forest: &Forest) -> Vec<u64> {
    forest.subagents().iter().map(|agent| agent.number("tailspan.agent.depth").unwrap()).collect()
}

/// A stream in which each subagent starts the next.
fn nested_stream(depth: u64) -> String {
    let at = |level: u64, line: Value| if level == 0 { line } else { inside(&format!("c{level}"), line) };
    let down = (0..depth).map(|level| at(level, delegate(&format!("c{}", level + 1), "Go on")));
    let up = (1..=depth).rev().flat_map(|level| {
        [at(level, answer(&format!("Level {level}"))), at(level - 1, returns(&format!("c{level}"), "Done"))]
    });
    stream([init()].into_iter().chain(down).chain(up).chain([answer("All done"), result()]))
}

#[test]
fn a_stream_with_a_chain_of_100_subagents_comes_out_whole() {
    let forest = Forest::of_text(&nested_stream(100), &[]);
    assert_eq!(depths(&forest), (1..=100).collect::<Vec<_>>());
    assert_eq!(forest.spawned_by("c100").blocks("text"), ["Level 100"]);
    assert!(forest.0.iter().all(|span| span.error.is_none()));
}

#[test]
fn transcripts_with_a_chain_of_100_subagents_come_out_whole() {
    let lines = |level: i64| {
        let id = format!("c{}", level + 1);
        let work = [(2 * level + 1, delegate(&id, "Go on")), (999 - 2 * level, returns(&id, "Done"))];
        let work = work.into_iter().filter(move |_| level < 100);
        [(2 * level, user("Go on"))].into_iter().chain(work).chain([(1000 - 2 * level, answer("Done"))])
    };
    let project = (1..=100).fold(Project::new(lines(0)), |project, level| {
        project.subagent(&format!("x{level}"), json!({"toolUseId": format!("c{level}")}), lines(level))
    });
    let forest = project.traces();
    assert_eq!(depths(&forest), (1..=100).collect::<Vec<_>>());
    assert_has(&forest.root().attributes, json!({"tailspan.outcome": "ok", "tailspan.usage.output_tokens": 20_100}));
}

#[test]
fn subagents_past_the_depth_limit_are_left_out_and_the_rest_is_read() {
    let outcome = export_bytes(nested_stream(1_003), &[]).expect_code(0);
    assert_eq!(outcome.stderr.matches("limit of 1000").count(), 1, "{}", outcome.stderr);
    let forest = Forest::of_output(&outcome);
    assert_eq!(depths(&forest), (1..=1_000).collect::<Vec<_>>());
    assert_eq!((forest.root().blocks("text"), forest.root().outcome()), (vec!["All done"], Some("ok")));
}

#[test]
fn a_line_of_70_megabytes_is_read() {
    let lines = stream([init(), call("a", "Read", json!({})), returns("a", "FILE"), answer("Big"), result()]);
    let forest = Forest::of_text(&lines.replace("FILE", &"x".repeat(70_000_000)), &["--content", "all"]);
    assert_eq!(forest.outline(), ["claude-code:ok[Read:ok]"]);
    assert_has(&forest.call("a").attributes, json!({"tailspan.truncated.gen_ai.tool.call.result": 70_000_000}));
}

#[test]
fn a_line_past_the_limit_is_named_and_the_rest_is_read() {
    let (scratch, lines) = (Scratch::new(), stream([init(), answer("Done"), result()]));
    let (first, rest) = lines.split_at(lines.find('\n').unwrap() + 1);
    // A hole in the file makes the line long without taking space.
    let mut file = std::fs::File::create(scratch.path("run.jsonl")).unwrap();
    write!(file, "{first}{{\"type\":\"").unwrap();
    file.seek(SeekFrom::Current(257 << 20)).unwrap();
    write!(file, "\"}}\n{rest}").unwrap();
    let outcome = run(&mut scratch.tailspan(["export", "-o", "-", "run.jsonl"])).expect_code(0);
    assert_says(&outcome.stderr, "run.jsonl:2: skipped this line: it is over the limit of 256 MiB");
    assert_eq!(Forest::of_output(&outcome).root().blocks("text"), ["Done"]);
}

#[test]
fn an_agent_that_says_too_much_for_one_span_loses_no_event() {
    let thoughts: Vec<String> = (0..40).map(|number| format!("{number} {}", "hm ".repeat(15_000))).collect();
    let lines = [init()].into_iter().chain(thoughts.iter().map(|words| think(words))).chain([result()]);
    let forest = Forest::of_text(&stream(lines), &[]);
    assert!(forest.blocks(forest.root(), "thinking") == thoughts);
    assert_eq!(forest.all(CONTINUED)[0].name, "continued claude-code");
    assert_has(&forest.all(CONTINUED)[0].attributes, json!({"tailspan.continuation": true}));
}

#[test]
fn json_that_nests_without_end_costs_no_more_than_its_line() {
    let lines = stream([init(), call("a", "Odd", json!("DEEP")), returns("a", ""), answer("Done"), result()]);
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    assert_eq!(Forest::of_text(&lines.replace("\"DEEP\"", &deep), &[]).root().blocks("text"), ["Done"]);
}
