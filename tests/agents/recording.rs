//! Recordings of the real programs, in `recordings/<agent>/<name>`, and the tests that every agent's get.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::forest::{Forest, export_bytes};
use crate::replay::{ORDERS, Replay};
use crate::rig::{Rig, assert_same_spans};
use crate::support::spans::by_id;
use crate::support::{export, fixture};
use crate::truth;

pub fn folder(agent: &str, name: &str) -> PathBuf {
    fixture(&format!("agents/recordings/{agent}/{name}"))
}

pub fn all(agent: &str) -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> = fs::read_dir(folder(agent, "")).unwrap().map(|it| it.unwrap().path()).collect();
    folders.sort();
    assert!(folders.len() >= 2);
    folders
}

/// Lines, each a second after the one before unless it has a `timestamp`.
pub fn text_of(lines: impl IntoIterator<Item = Value>) -> String {
    let start: jiff::Timestamp = "2026-03-01T10:00:00Z".parse().unwrap();
    let stamp = |(place, mut line): (usize, Value)| {
        let time = start + jiff::SignedDuration::from_secs(place as i64);
        line.as_object_mut().unwrap().entry("timestamp").or_insert(time.to_string().into());
        format!("{line}\n")
    };
    lines.into_iter().enumerate().map(stamp).collect()
}

/// Both inputs of each recording give what happened, under the agent's name.
pub fn assert_true(agent: &str, service: &str) {
    for recording in all(agent) {
        for (input, path) in [("stream", "stream.jsonl"), ("transcripts", "transcripts")] {
            println!("the {input} of {}", recording.display());
            let forest = Forest::of(&recording.join(path), &[]);
            assert!(forest.roots().iter().all(|root| root.name == format!("invoke_agent {service}")));
            truth::check(&recording.join("truth.json"), input, &forest);
        }
    }
}

/// With no content allowed, nothing that the agents said is exported.
pub fn assert_keeps_words_out(agent: &str) {
    for input in all(agent).iter().flat_map(|it| [it.join("stream.jsonl"), it.join("transcripts")]) {
        let spans = format!("{:?}", export(&input, &["--content", "none"]));
        assert!(!spans.contains(".py") && !spans.contains("demo-copilot"), "{}: {spans}", input.display());
    }
}

/// A stream that begins or ends at any line gives whole traces.
pub fn assert_survives_cuts(agent: &str, name: &str) {
    let stream = fs::read_to_string(folder(agent, name).join("stream.jsonl")).unwrap();
    let lines: Vec<&str> = stream.split_inclusive('\n').filter(|line| !line.contains(r#""ephemeral":true"#)).collect();
    for cut in 1..lines.len() - 1 {
        for part in [&lines[..cut], &lines[cut..]] {
            let outcome = export_bytes(part.concat(), &[]);
            if part.len() <= 2 && outcome.stderr.contains("only bookkeeping lines") {
                continue;
            }
            let forest = Forest::of_output(&outcome.expect_code(0));
            let format = Some(format!("{agent}-stream"));
            assert!(forest.roots().iter().all(|root| root.text("tailspan.format") == format.as_deref()), "at {cut}");
        }
    }
}

/// Each recording's files grow in every order while the daemon is killed, and give the spans of `export`.
pub fn assert_live_as_exported(agent: &str) {
    // Five seconds of silence rightly end a run, so a replay that a busy machine holds up says nothing if it differs.
    let is_conclusive = |is_last| {
        let (rig, mut replays) = (Rig::new(), Vec::new());
        for recording in all(agent) {
            let copy = replays.len() as u64;
            replays.push(Replay::of_file(&rig, &recording.join("stream.jsonl"), copy, &format!("{copy}.jsonl")));
            for order in ORDERS {
                replays.push(Replay::of_folder(&rig, &recording.join("transcripts"), replays.len() as u64, order));
            }
        }
        rig.scratch.write("logs/empty", "");
        for _ in 0..4 {
            let daemon = rig.watch(&["logs"]);
            for _ in 0..6 {
                replays.iter_mut().for_each(|replay| _ = replay.advance(&rig, 1.0 / 24.0));
                std::thread::sleep(std::time::Duration::from_millis(60));
            }
            daemon.kill();
        }
        assert!(replays.iter().all(Replay::is_over));
        rig.watch(&["logs", "--close-on-exit", "--shutdown-timeout", "1m"]).stop();
        let (received, expected) = (rig.receiver.spans(), export(&rig.scratch.path("whole"), &[]));
        let differ = || by_id(received.clone()) != by_id(expected.clone());
        let is_conclusive = is_last || !replays.iter().any(Replay::was_held_up) || !differ();
        if is_conclusive {
            assert_same_spans(received, expected);
        }
        is_conclusive
    };
    assert!([false, false, true].into_iter().any(is_conclusive));
}
