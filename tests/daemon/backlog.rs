//! Files that change after another thread has read them ahead, and before their turn.

use crate::lines::{many_runs, showcase_halves};
use crate::rig::{Rig, assert_same_spans};
use crate::support::export;
use crate::support::template::Template;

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
