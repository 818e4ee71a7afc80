//! Every recording of the real CLI, against what really happened.

use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;

use crate::forest::{CHAT, Forest, TOOL, export_bytes, recorded};
use crate::support::{self, Scratch, run};
use crate::truth::Truth;

fn check_all(input: &str, path: fn(&str) -> PathBuf) {
    let recordings = support::recordings();
    assert!(recordings.len() > 50);
    let check = |name: &str| Truth::of(name).check(&Forest::of(&path(name), &[]), input);
    let is_wrong = |name: &&String| panic::catch_unwind(AssertUnwindSafe(|| check(name))).is_err();
    let wrong: Vec<&String> = recordings.iter().filter(is_wrong).collect();
    assert!(wrong.is_empty(), "wrong traces from the {input} of {wrong:?}");
}

#[test]
fn streams_give_what_happened() {
    check_all("stream", support::stream);
}

#[test]
fn transcripts_give_what_happened() {
    check_all("transcripts", support::transcripts);
}

#[test]
fn interactive_transcripts_give_the_runs_that_a_person_would_name() {
    for folder in support::interactive_recordings() {
        let truth: serde_json::Value =
            serde_json::from_slice(&std::fs::read(folder.join("truth.json")).unwrap()).unwrap();
        let (forest, name) = (Forest::of(&folder.join("transcripts"), &[]), folder.display());
        let runs = truth["runs"].as_array().unwrap();
        assert_eq!(forest.roots().len(), runs.len(), "{name}: {:?}", forest.outline());
        for (root, run) in forest.roots().into_iter().zip(runs) {
            let replies: Vec<_> = forest.under(root, CHAT).iter().map(|chat| chat.text("gen_ai.response.id")).collect();
            assert_eq!(serde_json::json!(replies), run["message_ids"], "{name}");
            assert_eq!(root.outcome(), run["outcome"].as_str(), "{name}");
            assert!(
                root.blocks("prompt")[0].ends_with(run["prompt"].as_str().unwrap().trim_start_matches('!')),
                "{name}"
            );
        }
        let failed = forest.subagents().into_iter().filter(|subagent| subagent.error.is_some());
        let failed: Vec<_> = failed.map(|subagent| forest.parent(subagent).text("gen_ai.tool.call.id")).collect();
        let due: Vec<_> = truth["alerts"].as_array().unwrap().iter().map(|it| it["tool_call_id"].as_str()).collect();
        assert_eq!(failed, due, "{name}");
    }
}

#[test]
fn teammates_workflow_agents_and_subagents_that_outlive_clear_stand_under_their_calls() {
    let agent = |calls: &str| format!("workflow-subagent:{calls}");
    let workflow = ["ok[Bash:ok]", "error[Read:ok]", "ok[Read:ok]"].map(agent).join(" ");
    for (name, calls) in [
        ("team", "Agent:ok[general-purpose:ok[Bash:ok]] Agent:error[general-purpose:error[Bash:ok]]"),
        ("team-panes", "Agent:ok[general-purpose:ok[Bash:ok]]"),
        ("clear-background", "Agent:ok[general-purpose:ok[Bash:ok Read:ok]]"),
        ("workflow", &format!("Workflow:ok[{workflow}]")),
    ] {
        let forest = Forest::of(&support::fixture(&format!("interactive/{name}/transcripts")), &[]);
        assert_eq!(forest.outline()[0], format!("claude-code:ok[{calls}]"));
    }
}

#[test]
fn only_a_call_that_was_put_to_a_person_has_waited() {
    let waits = |name: &str| -> Vec<Option<f64>> {
        let forest = Forest::of(&support::fixture(&format!("interactive/{name}/transcripts")), &[]);
        forest.all(TOOL).iter().map(|call| call.attributes.get("tailspan.waited.seconds")?.as_f64()).collect()
    };
    assert_eq!(waits("permission"), [Some(16.47), Some(2.03)]);
    assert_eq!(waits("team"), [None; 4]);
}

/// The lines of a stream, without the estimates that make up most of it.
fn lines(recording: &str) -> Vec<String> {
    let stream = recorded(recording);
    stream
        .split_inclusive('\n')
        .filter(|line| !line.contains(r#""subtype":"thinking_tokens""#))
        .map(Into::into)
        .collect()
}

/// Checks that each block and each call in a part of a stream is in its trace once.
fn check_part(part: &[String]) -> Forest {
    let forest = Forest::of_text(&part.concat(), &[]);
    for line in part.iter().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()) {
        let is_from_model = line["type"] == "assistant" && line["message"]["model"] != "<synthetic>";
        for block in line["message"]["content"].as_array().filter(|_| is_from_model).into_iter().flatten() {
            match block["type"].as_str().unwrap() {
                "tool_use" => assert_eq!(forest.call(block["id"].as_str().unwrap()).operation(), TOOL),
                name => {
                    let blocks = forest.0.iter().flat_map(|span| span.blocks(name));
                    assert_eq!(blocks.filter(|words| block[name] == *words).count(), 1, "{block}");
                }
            }
        }
    }
    forest
}

#[test]
fn a_stream_that_is_cut_off_at_any_line_gives_a_whole_incomplete_trace() {
    for recording in ["nested", "background-two", "continued-subagent", "v2.0.77-parallel"] {
        let lines = lines(recording);
        let first_result = lines.iter().position(|line| line.contains(r#""type":"result""#)).unwrap();
        for end in 1..=first_result {
            let forest = check_part(&lines[..end]);
            assert_eq!(forest.root().outcome(), Some("incomplete"), "{recording}, up to line {end}");
        }
    }
}

#[test]
fn a_stream_that_begins_at_any_line_loses_no_block() {
    for recording in ["nested", "background"] {
        let lines = lines(recording);
        for start in 1..lines.len() {
            check_part(&lines[start..]);
        }
    }
}

#[test]
fn the_same_input_gives_the_same_bytes_wherever_it_lies() {
    let export = |input| run(Scratch::new().tailspan(["export", "-o", "-"]).arg(input)).expect_code(0).stdout;
    for recording in ["showcase", "mix-1"] {
        assert_eq!(export(support::stream(recording)), export_bytes(recorded(recording), &[]).stdout);
        assert_eq!(export(support::transcripts(recording)), export(support::transcripts(recording)));
    }
}

#[test]
fn a_stream_and_its_transcript_are_separate_traces_of_one_conversation() {
    let [stream, transcript] = Forest::both("showcase");
    assert_ne!(stream.root().trace, transcript.root().trace);
    assert_eq!(stream.root().text("gen_ai.conversation.id"), transcript.root().text("gen_ai.conversation.id"));
    assert_eq!(stream.outline(), transcript.outline());
}
