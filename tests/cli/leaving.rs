//! How a transcript's runs and background work end when they do not simply answer.

use serde_json::{Value, json};

use crate::forest::{Forest, assert_has};
use crate::script::*;

const TERMINAL: [&str; 2] = ["cli", "2.1.358"];
const OLD_TERMINAL: [&str; 2] = ["cli", "2.1.80"];
const HEADLESS: [&str; 2] = ["sdk-cli", "2.1.358"];

fn project([entrypoint, version]: [&str; 2], lines: impl IntoIterator<Item = (i64, Value)>) -> Project {
    let envelope = json!({"entrypoint": entrypoint, "version": version});
    Project::new(lines.into_iter().map(|(second, line)| (second, merged(line, envelope.clone()))))
}

/// With one line every two seconds. Gives each run's outline, less the root's name.
fn runs(process: [&str; 2], lines: &[&[Value]]) -> Vec<String> {
    outline(&project(process, (0..).step_by(2).zip(lines.concat())).traces())
}

fn outline(forest: &Forest) -> Vec<String> {
    forest.outline().iter().map(|run| run.replace("claude-code:", "")).collect()
}

fn bash(id: &str) -> Value {
    call(id, "Bash", json!({"command": "make"}))
}

fn with_details(id: &str, details: Value) -> Value {
    merged(returns(id, "Started"), json!({"toolUseResult": details}))
}

fn launch() -> [Value; 4] {
    let receipt = with_details("a", json!({"status": "async_launched", "agentId": "x1"}));
    [user("Go"), delegate("a", "Look"), receipt, answer("Started")]
}

fn notification(id: &str, status: &str, summary: &str) -> Value {
    let tags = format!("<task-id>{id}</task-id><status>{status}</status><summary>{summary}</summary>");
    user(&format!("<task-notification>{tags}</task-notification>"))
}

fn system(subtype: &str, fields: Value) -> Value {
    merged(json!({"type": "system", "subtype": subtype}), fields)
}

fn cost_state(dollars: f64) -> Value {
    json!({"type": "cost-state", "totalCostUSD": dollars, "timestamp": null})
}

fn resumed() -> Value {
    let mut line = answer("No response requested.");
    line["message"]["model"] = "<synthetic>".into();
    line
}

#[test]
fn a_process_that_ends_in_mid_turn_has_failed_unless_a_person_may_have_meant_it() {
    let (work, next) = ([user("Go"), bash("a"), returns("a", "")], [user("Again"), answer("Done")]);
    for (process, between, outcome) in [
        (TERMINAL, vec![], "interrupted"),
        (TERMINAL, vec![cost_state(1.0), resumed()], "interrupted"),
        (TERMINAL, vec![resumed()], "incomplete"),
        (OLD_TERMINAL, vec![resumed()], "unknown"),
        (OLD_TERMINAL, vec![user("<command-name>/exit</command-name>"), resumed()], "interrupted"),
        (HEADLESS, vec![cost_state(1.0)], "incomplete"),
        (HEADLESS, vec![], "incomplete"),
    ] {
        assert_eq!(
            runs(process, &[&work, &between, &next]),
            [&format!("{outcome}[Bash:ok]"), "ok"],
            "{process:?} {between:?}"
        );
    }
}

#[test]
fn a_subagent_that_is_reported_lost_ends_as_its_process_did_and_not_at_the_report() {
    let lost = notification("x1", "failed", "It was running when the previous Claude Code process exited");
    for (exit, outcome) in [(vec![(4, cost_state(1.0))], "interrupted"), (vec![], "incomplete")] {
        let report = [(86_400, merged(lost.clone(), json!({"queueTranscriptOnly": true})))];
        let forest = project(TERMINAL, (0..).zip(launch()).chain(exit).chain(report)).traces();
        assert_eq!(outline(&forest), [format!("{outcome}[Agent:{outcome}[Explore:{outcome}]]")]);
        assert!(forest.root().end <= nanos(4));
    }
}

#[test]
fn an_input_that_ends_while_a_person_may_be_away_shows_no_failure() {
    let question = [user("Go"), call("q", "AskUserQuestion", json!({}))];
    assert_eq!(runs(TERMINAL, &[&question]), ["unknown[AskUserQuestion:unknown]"]);
    assert_eq!(runs(TERMINAL, &[&[user("Go")]]), ["unknown"]);
    assert_eq!(runs(TERMINAL, &[&[user("Go"), bash("a")]]), ["incomplete[Bash:incomplete]"]);
    assert_eq!(runs(HEADLESS, &[&[user("Go")]]), ["incomplete"]);
}

#[test]
fn a_spent_budget_is_the_reason() {
    let budget = json!({"type": "attachment", "attachment": {"type": "budget_usd", "total": 0.5}});
    for (dollars, reason) in [(0.6, json!("max_budget")), (0.4, Value::Null)] {
        let forest =
            project(HEADLESS, (0..).zip([user("Go"), budget.clone(), bash("a"), cost_state(dollars)])).traces();
        assert_has(
            &forest.root().attributes,
            json!({"tailspan.outcome": "incomplete", "tailspan.error.reason": reason}),
        );
    }
}

#[test]
fn a_hook_that_stops_a_prompt_or_a_turn_interrupts_it() {
    let notice = |text| system("informational", json!({"content": text, "preventContinuation": true}));
    let stopped = "Operation stopped by hook: Not today";
    assert_eq!(runs(HEADLESS, &[&[user("Go"), notice(stopped)]]), ["interrupted"]);
    assert_eq!(runs(OLD_TERMINAL, &[&[user("Go"), user(stopped)]]), ["interrupted"]);
    let after_tool = json!({"type": "attachment", "attachment": {"type": "hook_stopped_continuation"}});
    assert_eq!(runs(HEADLESS, &[&[user("Go"), bash("a"), after_tool, returns("a", "")]]), ["interrupted[Bash:ok]"]);
    let blocked = notice("UserPromptSubmit operation blocked by hook:\nNo\n\nOriginal prompt: Go");
    let forest = project(HEADLESS, [(0, blocked)]).traces();
    assert_eq!((forest.root().outcome(), forest.root().blocks("prompt")), (Some("interrupted"), vec!["Go"]));
}

#[test]
fn a_subagent_can_end_with_no_notification() {
    let output = json!({"task": {"task_id": "x1", "status": "completed", "output": "Fine"}});
    for (tool, details, outcome) in
        [("TaskStop", json!({"task_id": "x1"}), "interrupted"), ("TaskOutput", output, "ok")]
    {
        let end = [call("b", tool, json!({})), with_details("b", details), answer("Done")];
        assert_eq!(
            runs(OLD_TERMINAL, &[&launch(), &end]),
            [format!("ok[Agent:{outcome}[Explore:{outcome}] {tool}:ok]")]
        );
    }
    for (pending, due) in
        [(0, "ok[Agent:unknown[Explore:unknown]]"), (1, "incomplete[Agent:incomplete[Explore:incomplete]]")]
    {
        let end = system("turn_duration", json!({"pendingBackgroundAgentCount": pending}));
        assert_eq!(runs(TERMINAL, &[&launch(), &[end]]), [due]);
    }
}

#[test]
fn a_subagent_that_is_cancelled_with_its_failed_sibling_has_not_failed() {
    let cancelled = fails("a", "<tool_use_error>Sibling tool call errored</tool_use_error>");
    let project =
        project(OLD_TERMINAL, [(0, user("Go")), (1, delegate("a", "Look")), (5, cancelled), (6, answer("Ok"))]);
    let forest = project.subagent("x1", Value::Null, [(2, user("Look")), (3, think("Hm"))]).traces();
    assert_eq!(outline(&forest), ["ok[Agent:interrupted[Explore:interrupted]]"]);
}

#[test]
fn a_background_command_wakes_its_run_only_for_ten_minutes_and_until_the_next_prompt() {
    let start = [user("Go"), bash("a"), with_details("a", json!({"backgroundTaskId": "b1"})), answer("Started")];
    let wake = |second| [(second, notification("b1", "failed", "Exit code 1")), (second + 1, answer("It failed"))];
    let found =
        |rest: &[(i64, Value)]| outline(&project(TERMINAL, (0..).zip(start.clone()).chain(rest.to_vec())).traces());
    assert_eq!(found(&wake(500)), ["ok[Bash:error]"]);
    assert_eq!(found(&wake(700)), ["ok[Bash:ok]", "ok"]);
    assert_eq!(found(&[[(10, user("Next")), (11, answer("Done"))], wake(60)].concat()), ["ok[Bash:ok]", "ok", "ok"]);
}

#[test]
fn a_notification_that_was_held_back_until_the_turns_end_joins_the_run() {
    let end = [system("turn_duration", json!({})), notification("b1", "completed", ""), answer("Noted")];
    assert_eq!(runs(OLD_TERMINAL, &[&[user("Go"), answer("Done")], &end]), ["ok"]);
}

#[test]
fn a_teammates_further_work_stands_under_the_message_that_gave_it() {
    let from = |name: &str, body: &str| {
        user(&format!("<teammate-message teammate_id=\"{name}\">\n{body}\n</teammate-message>"))
    };
    let idle = |reason: &str| from("ada", &json!({"type": "idle_notification", "idleReason": reason}).to_string());
    let main = [
        (0, user("Go")),
        (1, delegate("a", "Look")),
        (2, with_details("a", json!({"status": "teammate_spawned", "agentId": "x1", "name": "ada"}))),
        (3, answer("Started")),
        (10, idle("available")),
        (11, call("b", "SendMessage", json!({"to": "ada", "message": "Again"}))),
        (12, returns("b", "Sent")),
        (13, answer("Asked")),
        (30, idle("failed")),
        (31, answer("It failed")),
    ];
    let work =
        [(3, from("team-lead", "Look")), (5, answer("Fine")), (14, from("team-lead", "Again")), (15, think("Hm"))];
    let forest = project(TERMINAL, main).subagent("x1", Value::Null, work).traces();
    assert_eq!(outline(&forest), ["ok[Agent:ok[Explore:ok] SendMessage:error[Explore:error]]"]);
    assert_eq!(forest.spawned_by("b").blocks("prompt"), ["Again"]);
}

#[test]
fn a_command_that_the_model_replies_to_is_the_prompt() {
    let goal = user("<command-name>/goal</command-name><command-args>Pass</command-args>");
    let lines = [goal, user("<local-command-stdout>Set</local-command-stdout>"), answer("Done")];
    assert_eq!(project(TERMINAL, (0..).zip(lines)).traces().root().blocks("prompt"), ["/goal Pass"]);
}

#[test]
fn a_fallback_to_another_model_is_an_event() {
    let fallback = system("model_fallback", json!({"originalModel": "big", "fallbackModel": "small"}));
    let forest = project(HEADLESS, (0..).zip([user("Go"), fallback, answer("Done")])).traces();
    assert_has(&forest.root().events[1].attributes, json!({"original_model": "big", "fallback_model": "small"}));
}
