//! The ways in which transcripts have kept their subagents.

use serde_json::{Value, json};

use crate::forest::{CHAT, Forest, assert_has};
use crate::script::*;
use crate::support::{self, spans};

const ONE_SUBAGENT: &str = "claude-code:ok[Agent:ok[Explore:ok[Grep:ok]]]";

fn main_lines(result: Value) -> Vec<(i64, Value)> {
    vec![(0, user("Find it")), (1, delegate("a", "Search")), (10, result), (11, answer("Here"))]
}

fn search() -> Vec<(i64, Value)> {
    let grep = call("g", "Grep", json!({"pattern": "tax"}));
    vec![(2, user("Search")), (3, think("Try grep")), (4, grep), (5, returns("g", "tax.py")), (6, answer("Found"))]
}

#[track_caller]
fn assert_whole(forest: &Forest) {
    assert_eq!(forest.outline(), [ONE_SUBAGENT]);
    let said = ["prompt", "thinking", "text"].map(|name| forest.subagent().blocks(name));
    assert_eq!(said, [["Search"], ["Try grep"], ["Found"]]);
    assert_eq!(forest.all(CHAT).len(), 5);
    assert_has(&forest.root().attributes, json!({"tailspan.usage.output_tokens": 500}));
}

#[test]
fn a_file_is_tied_to_its_call_by_its_meta_file_its_id_or_its_prompt() {
    for (meta, result) in [
        (json!({"toolUseId": "a"}), returns("a", "Found")),
        (json!({"agentType": "Explore"}), returns_from("a", "x1", "Found")),
        (Value::Null, returns("a", "Found\nagentId: x1 (to resume)")),
        (Value::Null, returns("a", "Found")),
        (json!("not a meta file"), returns("a", "Found")),
    ] {
        assert_whole(&Project::new(main_lines(result)).subagent("x1", meta, search()).traces());
    }
}

#[test]
fn the_session_its_project_and_the_whole_tree_all_bring_in_the_subagents() {
    for folder in [&format!("{SESSION}/subagents"), "."] {
        let project = Project::new(main_lines(returns_from("a", "x1", "Found")));
        let project = project.subagent_in(folder, "x1", Value::Null, search());
        for input in [project.session_file(), project.folder(), project.0.path("projects")] {
            assert_whole(&Forest::of(&input, &[]));
        }
        assert_whole(&Forest::of(&project.0.path("projects/*/*.jsonl"), &[]));
    }
}

#[test]
fn a_warm_up_agent_is_left_out() {
    let project = Project::new(main_lines(returns("a", "Found"))).subagent_in(".", "x1", Value::Null, search());
    assert_whole(&project.subagent_in(".", "w1", Value::Null, [(0, user("Warmup")), (1, answer("Ready"))]).traces());
}

#[test]
fn a_subagent_file_alone_is_traced_under_an_inferred_call() {
    let project = Project::new([]).subagent("x1", json!({"agentType": "Explore"}), search());
    std::fs::remove_file(project.session_file()).unwrap();
    for input in [project.folder(), project.folder().join(format!("{SESSION}/subagents/agent-x1.jsonl"))] {
        assert_eq!(Forest::of(&input, &[]).outline(), ["claude-code:ok[Agent?:ok[Explore:ok[Grep:ok]]]"]);
    }
}

#[test]
fn a_subagent_whose_file_is_missing_has_its_report() {
    let forest = Project::new(main_lines(returns_from("a", "x1", "Found"))).traces();
    assert_eq!(forest.outline(), ["claude-code:ok[Agent:ok[Explore:ok]]"]);
    assert_eq!([forest.subagent().blocks("prompt"), forest.subagent().blocks("text")], [["Search"], ["Found"]]);
    assert_has(&forest.root().attributes, json!({"tailspan.usage.output_tokens": null}));
}

#[test]
fn subagents_with_the_same_prompt_are_told_apart_by_their_results() {
    let main = [
        (0, user("Vote")),
        (1, delegate("a", "Judge")),
        (2, delegate("b", "Judge")),
        (10, returns_from("a", "x2", "No")),
        (11, returns_from("b", "x1", "Yes")),
        (12, answer("A tie")),
    ];
    let project = Project::new(main).subagent("x1", Value::Null, [(3, user("Judge")), (5, answer("Yes"))]);
    let forest = project.subagent("x2", Value::Null, [(4, user("Judge")), (6, answer("No"))]).traces();
    assert_eq!(["a", "b"].map(|id| forest.spawned_by(id).blocks("text")), [["No"], ["Yes"]]);
}

fn inline(name: &str, lines: Vec<(i64, Value)>) -> impl Iterator<Item = Value> {
    chain(Some(name), lines).into_iter().map(|line| merged(line, json!({"agentId": null})))
}

fn in_order_of_time(lines: impl Iterator<Item = Value>) -> Project {
    let mut lines: Vec<Value> = lines.collect();
    lines.sort_by_key(|line| line["timestamp"].to_string());
    Project::of_lines(lines)
}

#[test]
fn an_inline_sidechain_is_a_subagent() {
    let main = chain(None, main_lines(returns("a", "Found")));
    assert_whole(&in_order_of_time(main.into_iter().chain(inline("x1", search()))).traces());
}

#[test]
fn inline_sidechains_that_interleave_follow_their_parents() {
    let main = [
        (0, user("Both")),
        (1, delegate("a", "North")),
        (2, delegate("b", "South")),
        (10, returns("a", "Cold")),
        (11, returns("b", "Warm")),
        (12, answer("Done")),
    ];
    let south = inline("s", vec![(3, user("South")), (6, think("Sun")), (7, answer("Warm"))]);
    let north = inline("n", vec![(4, user("North")), (5, think("Snow")), (8, answer("Cold"))]);
    let forest = in_order_of_time(chain(None, main).into_iter().chain(south).chain(north)).traces();
    assert_eq!(["a", "b"].map(|id| forest.spawned_by(id).blocks("thinking")), [["Snow"], ["Sun"]]);
}

/// The main file, with the subagent's prompt, call and result repeated in it.
fn with_progress() -> Project {
    let repeated = chain(Some("x1"), search())
        .into_iter()
        .filter(|line| !matches!(line["message"]["content"][0]["type"].as_str(), Some("text" | "thinking")));
    let progress = repeated.map(|line| {
        let data = json!({"type": "agent_progress", "agentId": "x1", "message": line});
        json!({"type": "progress", "sessionId": SESSION, "timestamp": line["timestamp"], "parentToolUseID": "a", "data": data})
    });
    in_order_of_time(chain(None, main_lines(returns_from("a", "x1", "Found"))).into_iter().chain(progress))
}

#[test]
fn progress_lines_stand_in_for_a_missing_file() {
    let forest = with_progress().traces();
    assert_eq!(forest.outline(), [ONE_SUBAGENT]);
    assert_eq!([forest.subagent().blocks("prompt"), forest.subagent().blocks("text")], [["Search"], ["Found"]]);
    assert_has(&forest.subagent().attributes, json!({"tailspan.usage.output_tokens": null}));
}

#[test]
fn progress_lines_do_not_double_a_file() {
    assert_whole(&with_progress().subagent("x1", Value::Null, search()).traces());
}

#[test]
fn a_workflow_agent_goes_under_its_call() {
    let workflow = call("w", "Workflow", json!({"name": "audit"}));
    let project = Project::new([(0, user("Audit")), (1, workflow), (10, returns("w", "Done")), (11, answer("Done"))]);
    let folder = format!("{SESSION}/subagents/workflows/wf1");
    let forest = project.subagent_in(&folder, "x1", json!({"agentType": "auditor"}), search()).traces();
    assert_eq!(forest.outline(), ["claude-code:ok[Workflow:ok[auditor:ok[Grep:ok]]]"]);
}

#[test]
fn a_placeholder_is_no_output_count() {
    let mut unfinished = answer("Done");
    unfinished["message"] = merged(
        unfinished["message"].take(),
        json!({"stop_reason": null, "usage": {"input_tokens": 9, "output_tokens": 2}}),
    );
    let forest = Project::new([(0, user("Go")), (1, unfinished)]).traces();
    let expected = json!({"gen_ai.usage.input_tokens": 9, "gen_ai.usage.output_tokens": null});
    assert_has(&forest.all(CHAT)[0].attributes, expected);
    assert_has(&forest.root().attributes, json!({"tailspan.outcome": "ok", "tailspan.usage.output_tokens": null}));
}

#[test]
fn a_run_that_a_fork_copied_comes_once_and_from_the_original() {
    let project = support::transcripts("resume-fork").join("-tmp-demo");
    let together = Forest::of(&project, &[]);
    let [first, second] = together.roots()[..] else { panic!("{:?}", together.outline()) };
    let file = |root: &spans::Span| project.join(format!("{}.jsonl", root.text("gen_ai.conversation.id").unwrap()));
    assert_eq!(Forest::of(&file(first), &[]).root(), first);

    let fork_alone = Forest::of(&file(second), &[]);
    assert_eq!(fork_alone.roots().iter().map(|root| &root.trace).collect::<Vec<_>>(), [&first.trace, &second.trace]);
    for [one, other] in [[first, second], [second, first]] {
        let named = Forest::of(&file(one), &[file(other).to_str().unwrap()]);
        assert_eq!(spans::by_id(named.0), spans::by_id(together.0.clone()));
    }
}
