//! Several agents' files in one place.

use std::convert::identity;
use std::fs;

use crate::forest::assert_says;
use crate::recording::{self, copy_logs};
use crate::rig::{Rig, assert_same_spans};
use crate::support::{Scratch, export, fixture, run, spans};

/// Each agent's name, one of its recordings, and where below the home folder those logs belong.
const AGENTS: [(&str, &str, &str); 6] = [
    ("claude-code", "recordings/nested", ".claude/projects"),
    ("codex", "agents/recordings/codex/showcase", ".codex"),
    ("copilot-cli", "agents/recordings/copilot/nested", ".copilot"),
    ("gemini-cli", "agents/recordings/gemini/resume", ".gemini"),
    ("opencode", "agents/recordings/opencode/showcase", ".local/share/opencode"),
    ("qwen-code", "agents/recordings/qwen/nested", ".qwen"),
];

#[test]
fn one_folder_gives_each_agent_its_own_traces() {
    let (scratch, mut apart) = (Scratch::new(), Vec::new());
    for (name, recording, _) in AGENTS {
        let (recording, stream) = (fixture(recording), fixture(recording).join("stream.jsonl"));
        scratch.write(&format!("all/{name}.jsonl"), fs::read(&stream).unwrap());
        copy_logs(&recording, &scratch, "all", identity);
        let own = [stream, copy_logs(&recording, &scratch, name, identity)].map(|input| export(&input, &[])).concat();
        assert!(own.iter().all(|span| span.resource["service.name"] == name));
        apart.extend(own);
    }
    let outcome = run(&mut scratch.tailspan(["export", "--output", "-", "all"])).expect_code(0);
    assert!(!outcome.stderr.to_lowercase().contains("warn"), "{}", outcome.stderr);
    assert_same_spans(spans::from_lines(&outcome.stdout), apart.clone());
    apart.retain(|span| span.resource["service.name"] == "qwen-code");
    assert_same_spans(export(&scratch.path("all"), &["--agent", "qwen-code"]), apart);
}

#[test]
fn the_default_places_are_found_and_read_on_request() {
    for (flags, read) in [(&[][..], 1), (&["--agent=claude-code,codex"], 2), (&["--agent=all"], 6)] {
        let rig = Rig::new();
        for (_, recording, place) in AGENTS {
            copy_logs(&fixture(recording), &rig.scratch, &format!("home/{place}"), identity);
        }
        let findings = run(&mut rig.command("check", flags)).expect_code(0).stdout;
        AGENTS.iter().for_each(|(name, ..)| assert_says(&findings, &format!("agent:         {name}: ")));
        assert_eq!(findings.matches("not read").count(), AGENTS.len() - read, "{findings}");
        rig.watch(&[flags, &["--since=100years", "--close-on-exit", "--shutdown-timeout=1m"]].concat()).stop();
        let is_sent = |name| rig.receiver.spans().iter().any(|span| span.resource["service.name"] == name);
        assert!(AGENTS.iter().enumerate().all(|(place, (name, ..))| is_sent(*name) == (place < read)), "{flags:?}");
    }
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
