//! The stated limits, each with a message that names it, and nothing else lost.

use std::fs::OpenOptions;
use std::io::Write;

use serde_json::json;

use crate::lines::{init, line, many_runs, result, runs, say};
use crate::rig::Rig;
use crate::support::spans::Span;

const LOG: &str = "logs/run.jsonl";

#[test]
fn a_line_over_the_limit_is_skipped_without_being_held() {
    let rig = Rig::new();
    let path = rig.scratch.write(LOG, runs(&["a"]) + r#"{"type":"user","text":""#);
    let mut file = OpenOptions::new().append(true).open(path).unwrap();
    // A hole, so that the test writes little.
    file.set_len(257 << 20).unwrap();
    file.write_all(format!("\"}}\n{}", runs(&["b"])).as_bytes()).unwrap();
    let daemon = rig.watch_under("-d 200000", &["logs"]);
    rig.wait_for_run("b");
    let log = daemon.stop();
    assert!(log.contains("run.jsonl:2: skipped this line: it is over the limit of 256 MiB a line"), "{log}");
    assert_eq!(rig.runs(), ["a", "b"]);
}

#[test]
fn subagents_past_the_depth_limit_are_left_out() {
    let rig = Rig::new();
    let spawn = |level: usize| {
        let call = json!({"type": "tool_use", "id": format!("call{level}"), "name": "Agent", "input": {}});
        let message = json!({"id": format!("message{level}"), "model": "model", "content": [call]});
        let parent = level.checked_sub(1).map(|above| format!("call{above}"));
        line("deep", json!({"type": "assistant", "message": message, "parent_tool_use_id": parent}))
    };
    rig.scratch.write(LOG, init("deep") + &(0..1010).map(spawn).collect::<String>());
    let log = rig.watch(&["logs", "--shutdown-timeout", "1m"]).stop();
    assert!(log.contains("nested deeper than the limit of 1000"), "{log}");
    rig.scratch.append(LOG, result("deep", "done") + &runs(&["next"]));
    rig.watch(&["logs", "--close-on-exit", "--shutdown-timeout", "1m"]).stop();
    assert_eq!(rig.runs(), ["deep", "next"]);
    assert_eq!(rig.receiver.spans().iter().filter_map(|span| span.number("tailspan.agent.depth")).max(), Some(1000));
}

#[test]
fn a_full_outbox_pauses_reading() {
    const RUNS: usize = 400;
    let rig = Rig::new();
    rig.answer(503);
    rig.scratch.write(LOG, many_runs("run", RUNS, 20_000));
    let daemon = rig.watch(&["logs", "--outbox-limit", "1"]);
    daemon.wait_for_log("the outbox has reached its limit of 1 MiB, so reading pauses");
    crate::support::wait_until("it has been tried for a while", || rig.receiver.attempts() > 9);
    assert!(rig.status()["unread_bytes"].as_u64().unwrap() > 4_000_000);
    rig.answer(200);
    rig.wait_for_spans(RUNS);
    let log = daemon.stop();
    assert_eq!(log.matches("the outbox has reached").count(), 1, "{log}");
    assert_eq!(rig.runs().len(), RUNS);
}

#[test]
fn an_agent_with_100_000_blocks_loses_none() {
    const BLOCKS: usize = 100_000;
    let rig = Rig::new();
    let block = say("long", "NUMBER");
    let blocks = |numbers: std::ops::Range<usize>| -> String {
        numbers.map(|number| block.replace("NUMBER", &number.to_string())).collect()
    };
    rig.scratch.write(LOG, init("long") + &blocks(0..BLOCKS / 2 + 7));
    let daemon = rig.watch(&["logs"]);
    rig.wait_until_saved(1);
    daemon.kill();
    rig.scratch.append(LOG, blocks(BLOCKS / 2 + 7..BLOCKS) + &result("long", "done"));
    rig.watch(&["logs", "--shutdown-timeout", "1m"]).stop();

    let spans: Vec<Span> = crate::support::spans::by_id(rig.receiver.spans()).into_values().collect();
    let mut numbers: Vec<usize> =
        spans.iter().flat_map(|span| span.blocks("text")).map(|text| text.parse().unwrap()).collect();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..BLOCKS));
    assert!(spans.iter().all(|span| span.events.len() <= 1000));
}
