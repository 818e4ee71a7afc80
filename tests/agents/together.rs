//! Several agents' files in one place.

use std::fs;

use walkdir::WalkDir;

use crate::recording;
use crate::rig::{Rig, assert_same_spans};
use crate::support::{Scratch, export, fixture, spans};

#[test]
fn one_folder_gives_each_agent_its_own_traces() {
    let agents = fs::read_dir(fixture("agents/recordings")).unwrap().map(|agent| agent.unwrap().file_name());
    let mut recordings: Vec<_> = agents.map(|agent| recording::all(agent.to_str().unwrap()).remove(0)).collect();
    recordings.push(fixture("recordings/nested"));
    let (scratch, mut apart) = (Scratch::new(), Vec::new());
    for (number, recording) in recordings.iter().enumerate() {
        let (stream, logs) = (recording.join("stream.jsonl"), recording.join("transcripts"));
        scratch.write(&format!("all/{number}.jsonl"), fs::read(&stream).unwrap());
        apart.extend(export(&stream, &[]));
        if !logs.exists() {
            continue;
        }
        for file in WalkDir::new(&logs).into_iter().map(Result::unwrap).filter(|it| it.file_type().is_file()) {
            let inside = file.path().strip_prefix(&logs).unwrap();
            scratch.write(&format!("all/{}", inside.display()), fs::read(file.path()).unwrap());
        }
        apart.extend(export(&logs, &[]));
    }
    let outcome = crate::support::run(&mut scratch.tailspan(["export", "--output", "-", "all"])).expect_code(0);
    assert!(!outcome.stderr.to_lowercase().contains("warn"), "{}", outcome.stderr);
    assert_same_spans(spans::from_lines(&outcome.stdout), apart);
}

#[test]
fn a_state_that_took_a_file_for_another_agents_corrects_itself() {
    let rig = Rig::new();
    let stream = fs::read_to_string(recording::folder("qwen", "nested").join("stream.jsonl")).unwrap();
    let (start, result) = stream.trim_end().rsplit_once('\n').unwrap();
    let path = rig.scratch.write("logs/run.jsonl", format!("{start}\n"));
    let mistaken = rig.watch(&["logs", "--format", "claude-stream"]);
    rig.wait_until_saved(1);
    mistaken.stop();
    assert_eq!(rig.status()["open_runs"], 1);
    rig.scratch.append("logs/run.jsonl", format!("{result}\n"));
    let before = rig.receiver.spans().len();
    for _ in 0..2 {
        rig.watch(&["logs", "--close-on-exit"]).stop();
    }
    let (received, expected) = (rig.receiver.spans().split_off(before), export(&path, &[]));
    assert_eq!(received.len(), expected.len());
    assert_same_spans(received, expected);
}
