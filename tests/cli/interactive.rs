//! Transcripts of a person at the keyboard.

use serde_json::{Value, json};

use crate::forest::{Forest, assert_has};
use crate::script::*;

fn prompts(forest: &Forest) -> Vec<Vec<&str>> {
    forest.roots().into_iter().map(|root| root.blocks("prompt")).collect()
}

fn bash(id: &str) -> Value {
    call(id, "Bash", json!({"command": "make"}))
}

fn command(name: &str, arguments: &str) -> Value {
    user(&format!("<command-name>{name}</command-name>\n<command-args>{arguments}</command-args>"))
}

fn meta(text: &str) -> Value {
    merged(user(text), json!({"isMeta": true}))
}

fn launched(id: &str, agent: &str) -> Value {
    merged(
        returns(id, "Async agent launched"),
        json!({"toolUseResult": {"status": "async_launched", "agentId": agent}}),
    )
}

fn notification(agent: &str, status: &str) -> Value {
    user(&format!("<task-notification><task-id>{agent}</task-id><status>{status}</status></task-notification>"))
}

#[test]
fn each_prompt_is_a_run_that_ends_with_its_last_line() {
    let forest = Project::new([(0, user("One")), (1, answer("1")), (600, user("Two")), (601, answer("2"))]).traces();
    assert_eq!(prompts(&forest), [["One"], ["Two"]]);
    assert_eq!(forest.roots().iter().map(|root| root.end).collect::<Vec<_>>(), [nanos(1), nanos(601)]);
    let expected = json!({"vcs.ref.head.name": "fix-checkout", "tailspan.project": "shop", "tailspan.summary": "Two"});
    assert_has(&forest.roots()[1].attributes, expected);
}

#[test]
fn an_interruption_is_no_failure_and_no_prompt() {
    let lines = [
        (0, user("Build")),
        (1, bash("a")),
        (2, user("[Request interrupted by user]")),
        (9, user("Test")),
        (10, bash("b")),
        (11, fails("b", "The user doesn't want to proceed with this tool use.")),
        (12, user("[Request interrupted by user for tool use]")),
    ];
    let forest = Project::new(lines).traces();
    assert_eq!(forest.outline(), ["claude-code:interrupted[Bash:interrupted]"; 2]);
    assert_eq!(prompts(&forest), [["Build"], ["Test"]]);
}

#[test]
fn a_run_that_was_killed_is_incomplete_and_does_not_last_until_the_next() {
    let forest =
        Project::new([(0, user("Build")), (1, bash("a")), (900, user("Again")), (901, answer("Done"))]).traces();
    assert_eq!(forest.outline(), ["claude-code:incomplete[Bash:incomplete]", "claude-code:ok"]);
    // The call that was cut off at once has the least length, a microsecond.
    assert_eq!(forest.roots()[0].end, nanos(1) + 1_000);
}

#[test]
fn a_command_is_a_run_only_if_the_model_sees_it() {
    let lines = [
        (0, meta("<local-command-caveat>Caveat</local-command-caveat>")),
        (1, command("/model", "opus")),
        (2, user("<local-command-stdout>Set model</local-command-stdout>")),
        (10, user("<bash-input>ls</bash-input>")),
        (11, user("<bash-stdout>src</bash-stdout>")),
        (20, command("/review", "42")),
        (21, meta("Review the pull request")),
        (22, answer("Fine")),
        (30, command("/exit", "")),
        (31, user("<local-command-stdout>Bye</local-command-stdout>")),
    ];
    let forest = Project::new(lines).traces();
    assert_eq!(prompts(&forest), [["/review 42"]]);
    assert_eq!((forest.root().start, forest.root().end, forest.root().outcome()), (nanos(20), nanos(22), Some("ok")));
}

#[test]
fn a_prompt_that_is_queued_during_a_turn_joins_it() {
    let queued = json!({"type": "attachment", "attachment": {"type": "queued_command", "prompt": "And lint"}});
    let lines = [(0, user("Build")), (1, bash("a")), (2, returns("a", "")), (3, queued), (4, answer("Done"))];
    assert_eq!(prompts(&Project::new(lines).traces()), [["Build", "And lint"]]);
}

#[test]
fn a_compaction_in_the_middle_of_a_turn_does_not_split_it() {
    let boundary = json!({"type": "system", "subtype": "compact_boundary", "compactMetadata": {"trigger": "auto"}});
    let summary = merged(user("This session is being continued"), json!({"isCompactSummary": true}));
    let lines =
        [(0, user("Go")), (1, bash("a")), (2, returns("a", "")), (3, boundary), (4, summary), (5, answer("Ok"))];
    let forest = Project::new(lines).traces();
    assert_eq!(forest.root().events.iter().map(|it| &it.name).collect::<Vec<_>>(), ["prompt", "compaction", "text"]);
}

fn two_prompts_and_a_background_subagent(rest: Vec<(i64, Value)>, work: Vec<(i64, Value)>) -> Forest {
    let opening = [
        (0, user("Audit")),
        (1, delegate("a", "Read it all")),
        (2, launched("a", "x1")),
        (3, answer("Started")),
        (20, user("Meanwhile")),
        (21, answer("Sure")),
    ];
    let work = [(2, user("Read it all")), (10, bash("b"))].into_iter().chain(work);
    Project::new(opening.into_iter().chain(rest)).subagent("x1", json!({"toolUseId": "a"}), work).traces()
}

#[test]
fn a_background_subagent_and_the_turn_that_it_wakes_stay_in_their_run() {
    let forest = two_prompts_and_a_background_subagent(
        vec![(41, notification("x1", "completed")), (42, answer("The audit is clean"))],
        vec![(30, returns("b", "")), (40, answer("Clean"))],
    );
    assert_eq!(forest.outline(), ["claude-code:ok[Agent:ok[Explore:ok[Bash:ok]]]", "claude-code:ok"]);
    let [audit, meanwhile] = forest.roots()[..] else { unreachable!() };
    assert_eq!((audit.blocks("text"), audit.end), (vec!["Started", "The audit is clean"], nanos(42)));
    assert_eq!((meanwhile.blocks("text"), meanwhile.end), (vec!["Sure"], nanos(21)));
}

#[test]
fn a_background_subagent_that_is_stopped_is_interrupted() {
    let forest =
        two_prompts_and_a_background_subagent(vec![(41, notification("x1", "killed")), (42, answer("Ok"))], vec![]);
    assert_eq!(forest.outline()[0], "claude-code:ok[Agent:interrupted[Explore:interrupted[Bash:interrupted]]]");
}

#[test]
fn a_background_subagent_that_never_ends_leaves_only_its_own_run_incomplete() {
    let outline = two_prompts_and_a_background_subagent(vec![], vec![]).outline();
    assert_eq!(
        outline,
        ["claude-code:incomplete[Agent:incomplete[Explore:incomplete[Bash:incomplete]]]", "claude-code:ok"]
    );
}

#[test]
fn a_prompt_that_is_sent_again_before_any_answer_interrupts_the_first() {
    let forest = Project::new([(0, user("Fix teh bug")), (8, user("Fix the bug")), (9, answer("Fixed"))]).traces();
    assert_eq!(forest.outline(), ["claude-code:interrupted", "claude-code:ok"]);
}

#[test]
fn a_prompt_that_only_mentions_a_notification_is_a_prompt() {
    let text = "Why is <task-notification><task-id>x1</task-id></task-notification> in my log?";
    assert_eq!(prompts(&Project::new([(0, user(text)), (1, answer("Because"))]).traces()), [[text]]);
}
