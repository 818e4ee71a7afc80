//! Streams that the recordings do not show: mixed, untimed, repetitive or begun in the middle.

use std::fs::File;
use std::io::Write;
use std::process::Stdio;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::forest::{CHAT, Forest, TOOL, assert_has, export_bytes, only, recorded};
use crate::script::*;
use crate::support::{self, Outcome, Scratch, spans};

#[test]
fn conversations_that_share_a_file_keep_their_own_traces() {
    let streams = ["nested", "background", "multi-turn"].map(recorded);
    let apart = streams.iter().flat_map(|stream| Forest::of_text(stream, &[]).0).collect();
    let mut cursors = streams.each_ref().map(|stream| stream.split_inclusive('\n'));
    let rounds = std::iter::repeat_with(|| cursors.iter_mut().filter_map(Iterator::next).collect::<String>());
    let mixed: String = rounds.take_while(|round| !round.is_empty()).collect();
    assert_eq!(spans::by_id(Forest::of_text(&mixed, &[]).0), spans::by_id(apart));
}

#[test]
fn a_killed_run_does_not_swallow_the_one_that_resumes_it() {
    let lines = [init(), delegate("a", "Look"), inside("a", think("Hm")), init(), answer("Done"), result()];
    let outline = Forest::of_text(&stream(lines), &[]).outline();
    assert_eq!(outline, ["claude-code:incomplete[Agent:incomplete[Explore:incomplete]]", "claude-code:ok"]);
}

#[test]
fn a_call_id_that_a_gateway_repeats_is_a_new_call_each_time() {
    let round = |words| [delegate("call_0", words), inside("call_0", answer(words)), returns("call_0", words)];
    let lines = [init()].into_iter().chain(round("One")).chain(round("Two")).chain([result()]);
    let forest = Forest::of_text(&stream(lines), &[]);
    assert_eq!(forest.outline(), ["claude-code:ok[Agent:ok[Explore:ok] Agent:ok[Explore:ok]]"]);
    assert_eq!(forest.subagents().iter().map(|agent| agent.blocks("text")).collect::<Vec<_>>(), [["One"], ["Two"]]);
}

#[test]
fn a_file_that_begins_inside_a_subagent_gets_an_inferred_call() {
    let forest = Forest::of_text(&stream([inside("a", answer("Found")), returns("a", "Found"), result()]), &[]);
    assert_eq!(forest.outline(), ["claude-code:ok[Agent?:ok[general-purpose:ok]]"]);
    assert_eq!(forest.spawned_by("a").blocks("text"), ["Found"]);
}

#[test]
fn lines_after_the_end_of_a_run_start_a_trace_that_links_to_it() {
    let forest = Forest::of_text(&stream([init(), answer("Done"), result(), answer("More"), result()]), &[]);
    let [first, second] = forest.roots()[..] else { panic!("{:?}", forest.outline()) };
    assert_eq!(second.links, [(first.trace.clone(), first.id.clone())]);
}

#[test]
fn a_background_shell_command_holds_no_run_open() {
    let task = json!({
        "type": "system", "subtype": "task_started", "task_id": "t", "tool_use_id": "a", "task_type": "local_bash",
    });
    let lines = [init(), call("a", "Bash", json!({"command": "serve"})), task, returns("a", "Running"), result()];
    assert_eq!(Forest::of_text(&stream(lines), &[]).outline(), ["claude-code:ok[Bash:ok]"]);
}

#[test]
fn running_totals_become_what_each_run_added() {
    let totals = |input: u64, cost: f64| {
        let usage =
            json!({"claude-test": {"inputTokens": input, "cacheReadInputTokens": input, "outputTokens": input}});
        [init(), answer("Done"), merged(result(), json!({"modelUsage": usage, "total_cost_usd": cost}))]
    };
    // The third is from a new process of a version that starts again from zero.
    let forest = Forest::of_text(&stream([totals(100, 0.5), totals(130, 0.75), totals(20, 0.125)].concat()), &[]);
    assert_eq!(forest.roots().len(), 3);
    for (root, (tokens, cost)) in forest.roots().into_iter().zip([(100, 0.5), (30, 0.25), (20, 0.125)]) {
        let expected = json!({
            "tailspan.usage.input_tokens": 2 * tokens, "tailspan.usage.output_tokens": tokens, "tailspan.cost.usd": cost,
        });
        assert_has(&root.attributes, expected);
    }
}

#[test]
fn unknown_lines_and_fields_of_the_wrong_type_are_passed_over() {
    let odd = merged(answer("Done"), json!({"usage": "many", "origin": 7, "cwd": [], "duration_ms": -1}));
    let lines = [init(), json!({"type": "hologram", "message": 3}), json!({"type": null}), odd, result()];
    let outcome = export_bytes(stream(lines), &[]).expect_code(0);
    assert_eq!(Forest::of_output(&outcome).root().blocks("text"), ["Done"]);
    assert!(!outcome.stderr.contains("warning"), "{}", outcome.stderr);
}

#[test]
fn spans_and_events_take_the_times_of_their_lines() {
    let lines = [init(), think("Hm"), call("a", "Read", json!({})), returns("a", ""), answer("Done"), result()];
    let forest = Forest::of_text(&stream(lines), &[]);
    assert_eq!((forest.root().start, forest.root().end), (nanos(0), nanos(5)));
    assert_eq!((forest.call("a").start, forest.call("a").end), (nanos(2), nanos(3)));
    assert_eq!((forest.all(CHAT)[2].start, forest.all(CHAT)[2].end), (nanos(3), nanos(4)));
    assert_eq!(forest.root().events.iter().map(|event| event.time).collect::<Vec<_>>(), [nanos(1), nanos(4)]);
}

#[test]
fn a_line_with_no_time_takes_that_of_its_prefix() {
    let untimed = recorded("v2.0.77-foreground");
    let log: String =
        (0..).zip(untimed.lines()).map(|(second, line)| format!("{} {line}\n", timestamp(second))).collect();
    let forest = Forest::of_text(&log, &[]);
    assert_eq!(forest.root().text("tailspan.time.source"), Some("recorded"));
    assert_eq!((forest.root().start, forest.root().end), (nanos(0), nanos(untimed.lines().count() as i64 - 1)));
}

#[test]
fn a_backlog_with_no_times_ends_when_its_file_was_written() {
    let (scratch, untimed) = (Scratch::new(), recorded("v2.0.77-foreground"));
    let path = scratch.write("run.jsonl", &untimed);
    File::open(&path).unwrap().set_modified(UNIX_EPOCH + Duration::from_nanos(nanos(0))).unwrap();
    let forest = Forest::of(&path, &[]);
    let result: Value = serde_json::from_str(untimed.lines().last().unwrap()).unwrap();
    let millis = (forest.root().end - forest.root().start + 500_000) / 1_000_000;
    assert_eq!((forest.root().end, Some(millis)), (nanos(0), result["duration_ms"].as_u64()));
    assert_eq!(forest.root().text("tailspan.time.source"), Some("estimated"));
    assert!(forest.all(TOOL).iter().all(|tool| tool.start < tool.end));
}

#[test]
fn live_lines_with_no_times_take_the_moment_they_arrive() {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64;
    let (scratch, before) = (Scratch::new(), now());
    let mut command = scratch.tailspan(["export", "-o", "-", "-"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(recorded("v2.0.77-foreground").as_bytes()).unwrap();
    let forest = Forest::of_output(&Outcome::from(child.wait_with_output().unwrap()).expect_code(0));
    assert_eq!(forest.root().text("tailspan.time.source"), Some("arrival"));
    assert!(before <= forest.root().start && forest.root().end <= now());
    assert_eq!(forest.root().trace, only(Forest::of(&support::stream("v2.0.77-foreground"), &[]).roots()).trace);
}
