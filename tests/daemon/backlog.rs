//! Files that are there before the daemon starts, which other threads read ahead.

use std::fs;

use serde_json::json;

use crate::lines::{many_runs, showcase_halves};
use crate::replay::{Order, Replay};
use crate::rig::{Rig, assert_same_spans};
use crate::support::template::Template;
use crate::support::{export, fixture};

const FILES: u64 = 30;

#[test]
fn a_backlog_that_grows_and_rotates_while_reading_is_paused_loses_nothing() {
    let (rig, (first, second)) = (Rig::new(), showcase_halves());
    let [first, second] = [first, second].map(|half| Template::new(half.as_bytes()));
    let name = |number| format!("logs/{number}.jsonl");
    for number in 0..FILES {
        let opening = [many_runs(&format!("long-{number}-"), 2, 50_000).into_bytes(), first.copy(number)].concat();
        rig.scratch.write(&name(number), &opening);
        rig.scratch.write(&format!("whole/{number}.jsonl"), [opening, second.copy(number)].concat());
    }
    rig.answer(503);
    let daemon = rig.watch(&["logs", "--outbox-limit", "1"]);
    daemon.wait_for_log("so reading pauses");
    assert!(rig.status()["unread_bytes"].as_u64().unwrap() > 1_000_000);
    for number in 0..FILES {
        if number % 2 == 0 {
            rig.rename(&name(number), &(name(number) + ".1"));
        }
        rig.scratch.append(&name(number), second.copy(number));
    }
    rig.answer(200);
    let expected = export(&rig.scratch.path("whole"), &[]);
    rig.wait_for_spans(expected.len());
    daemon.stop();
    assert_same_spans(rig.receiver.spans(), expected);
}

/// A teammate's session is a child of the lead's, and has a folder of its own.
#[test]
fn a_subagent_of_a_teammate_in_its_own_pane_is_in_the_run_of_the_lead() {
    const TEAMMATE: &str = "880c9592-ed1f-4491-ab37-c7baf0d6b651";
    let rig = Rig::new();
    for file in fs::read_dir(fixture("interactive/team-panes/transcripts/-tmp-demo-interactive")).unwrap().flatten() {
        let (name, text) = (file.file_name().into_string().unwrap(), fs::read_to_string(file.path()).unwrap());
        let tool = if name.starts_with(TEAMMATE) { r#""name":"Agent""# } else { r#""name":"Bash""# };
        rig.scratch.write(&format!("logs/{name}"), text.replace(r#""name":"Bash""#, tool));
    }
    let line = |role: &str, text: &str| {
        let message = json!({"id": role, "model": "model", "content": text, "stop_reason": "end_turn"});
        let time = "2026-12-26T17:14:33.900Z";
        json!({"type": role, "sessionId": TEAMMATE, "isSidechain": true, "timestamp": time, "message": message})
    };
    let file = format!("logs/{TEAMMATE}/subagents/agent-a1");
    rig.scratch.write(&format!("{file}.jsonl"), format!("{}\n{}\n", line("user", "Look"), line("assistant", "Seen")));
    rig.scratch.write(&format!("{file}.meta.json"), r#"{"toolUseId":"toolu_01wAbmT2JkjwYbksVXcBMTxA"}"#);

    let exported = export(&rig.scratch.path("logs"), &[]);
    let subagent = exported.iter().find(|span| span.blocks("text") == ["Seen"]).unwrap();
    assert_eq!(subagent.number("tailspan.agent.depth"), Some(2));
    assert_same_spans(rig.finish("logs"), exported);
}

#[test]
fn many_subagents_need_few_descriptors() {
    let rig = Rig::new();
    for copy in 0..8 {
        let mut replay = Replay::of_transcripts(&rig, "showcase", copy, Order::AsRecorded);
        replay.advance(&rig, 1.0);
        assert!(replay.is_over());
    }
    let log = rig.watch_under("-n 80", &["logs", "--close-on-exit", "--shutdown-timeout", "1m"]).stop();
    assert!(!log.contains("open files"), "{log}");
    assert_same_spans(rig.receiver.spans(), export(&rig.scratch.path("logs"), &[]));
}
