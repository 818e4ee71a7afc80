//! Transcripts that are still being written give the traces that `export` makes of the finished files.

use std::time::Duration;

use crate::replay::{Order, Replay, assert_same_as_export};
use crate::rig::Rig;
use crate::support::recordings;

const AT_ONCE: usize = 14;
const PIECES: u32 = 24;

fn replay_all(order: Order, flags: &[&str]) {
    let rig = Rig::new();
    let daemon = rig.watch(&[&["logs", "--close-on-exit", "--shutdown-timeout", "1m"], flags].concat());
    let mut replays: Vec<Replay> =
        recordings().iter().zip(0..).map(|(name, copy)| Replay::of_transcripts(&rig, name, copy, order)).collect();
    for group in replays.chunks_mut(AT_ONCE) {
        while !group.iter().all(Replay::is_over) {
            group.iter_mut().for_each(|replay| _ = replay.advance(&rig, 1.0 / f64::from(PIECES)));
            std::thread::sleep(Duration::from_millis(40));
        }
    }
    let log = daemon.stop();
    assert!(!log.contains("WARN"), "{log}");
    assert_same_as_export(&rig, &replays);
}

#[test]
fn in_the_recorded_order() {
    replay_all(Order::AsRecorded, &[]);
}

#[test]
fn with_no_notifications() {
    replay_all(Order::AsRecorded, &["--poll"]);
}

#[test]
fn with_subagents_files_before_their_calls() {
    replay_all(Order::SubagentsFirst, &[]);
}

#[test]
fn with_subagents_files_after_their_calls() {
    replay_all(Order::SubagentsLate, &[]);
}

#[test]
fn with_meta_files_after_their_subagents_first_lines() {
    replay_all(Order::MetaFilesLate, &[]);
}
