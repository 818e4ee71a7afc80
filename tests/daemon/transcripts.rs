//! Transcripts that are still being written give the traces that `export` makes of the finished files.

use std::time::Duration;

use crate::replay::{Order, Replay, assert_same_as_export};
use crate::rig::{Rig, assert_same_spans};
use crate::support::{export, fixture, interactive_recordings, recordings};

const AT_ONCE: usize = 14;
const PIECES: u32 = 24;

fn replay_all(order: Order, flags: &[&str]) {
    let rig = Rig::new();
    let daemon = rig.watch(&[&["logs", "--close-on-exit", "--shutdown-timeout", "1m"], flags].concat());
    let mut replays: Vec<Replay> =
        recordings().iter().zip(0..).map(|(name, copy)| Replay::of_transcripts(&rig, name, copy, order)).collect();
    if matches!(order, Order::AsRecorded) {
        let folders = interactive_recordings().into_iter().map(|folder| folder.join("transcripts"));
        replays.extend(folders.zip(100..).map(|(folder, copy)| Replay::of_folder(&rig, &folder, copy, order)));
    }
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

/// Each recording is silent for longer than it takes to end a run that has answered, and then goes on.
#[test]
fn a_slow_stop_hook_or_a_background_command_does_not_split_a_run() {
    let rig = Rig::new();
    let daemon = rig.watch(&["logs"]);
    let mut rests = Vec::new();
    for (name, next) in [("stop-hook-slow", "Stop hook feedback"), ("background-bash", "<task-notification>")] {
        let project = fixture(&format!("interactive/{name}/transcripts/-tmp-demo-interactive"));
        let file = std::fs::read_dir(project).unwrap().next().unwrap().unwrap();
        let text = std::fs::read_to_string(file.path()).unwrap();
        let cut = text.split_inclusive('\n').take_while(|line| !line.contains(next)).map(str::len).sum();
        let path = format!("logs/{}", file.file_name().display());
        rig.scratch.append(&path, &text.as_bytes()[..cut]);
        rests.push((path, text[cut..].to_owned()));
    }
    // Three model calls, which do not wait for their runs.
    rig.wait_for_spans(3);
    std::thread::sleep(Duration::from_secs(7));
    assert_eq!(rig.runs(), [""; 0]);
    for (path, rest) in rests {
        rig.scratch.append(&path, rest.as_bytes());
    }
    let expected = export(&rig.scratch.path("logs"), &[]);
    rig.wait_for_spans(expected.len());
    daemon.stop();
    assert_same_spans(rig.receiver.spans(), expected);
}
