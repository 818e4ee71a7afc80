//! A stream's workflows and background commands, and the turns that begin with no notification.

use serde_json::{Value, json};

use crate::forest::{Forest, assert_has, export_bytes};
use crate::script::*;

fn task(subtype: &str, fields: Value) -> Value {
    merged(json!({"type": "system", "subtype": subtype, "task_id": "t", "tool_use_id": "a"}), fields)
}

fn launch(tool: &str, task_type: &str) -> [Value; 5] {
    let started = task("task_started", json!({"task_type": task_type}));
    [init(), call("a", tool, json!({})), started, returns("a", "Launched"), answer("Waiting")]
}

fn wake(status: &str) -> [Value; 5] {
    [
        task("task_notification", json!({"status": status, "summary": "Over"})),
        init(),
        answer("Done"),
        result(),
        result(),
    ]
}

/// Each agent is its index, its id and more fields.
fn progress<const N: usize>(agents: [(u64, Option<&str>, Value); N]) -> Value {
    let entry = |(index, id, fields)| merged(json!({"type": "workflow_agent", "index": index, "agentId": id}), fields);
    task("task_progress", json!({"workflow_progress": Vec::from(agents.map(entry))}))
}

fn state(state: &str) -> Value {
    json!({"state": state, "agentType": "w"})
}

fn outline(lines: &[&[Value]]) -> Vec<String> {
    Forest::of_text(&stream(lines.concat()), &[]).outline()
}

#[test]
fn a_workflow_has_its_agents_under_its_call_and_their_failures_count() {
    let times = json!({"startedAt": nanos(3) / 1_000_000, "durationMs": 2000, "label": "Check"});
    let done = merged(times.clone(), json!({"state": "done", "resultPreview": "Fine"}));
    let failed = json!({"state": "error", "error": "API Error: 400"});
    let lists = [
        progress([(1, Some("x"), merged(times, json!({"state": "start"}))), (2, None, state("start"))]),
        progress([(1, Some("x"), done.clone()), (2, Some("y"), json!({"state": "progress"}))]),
        progress([(1, Some("x"), done), (2, Some("y"), failed)]),
    ];
    let text = stream([&launch("Workflow", "local_workflow")[..], &lists, &wake("completed")].concat());
    let forest = Forest::of_output(&export_bytes(text, &["--fail-on-subagent-error"]).expect_code(3));
    assert_eq!(forest.outline(), ["claude-code:ok[Workflow:ok[workflow-subagent:ok workflow-subagent:error]]"]);
    let [first, second] = forest.subagents()[..] else { unreachable!() };
    assert_eq!((first.start, first.end, first.blocks("text")), (nanos(3), nanos(5), vec!["Fine"]));
    assert_has(&first.attributes, json!({"tailspan.agent.id": "x", "tailspan.summary": "Check"}));
    assert_has(&second.attributes, json!({"error.type": "api_error"}));
}

#[test]
fn an_agent_at_work_ends_as_its_workflow_explains() {
    let (start, list) = (launch("Workflow", "local_workflow"), [progress([(1, Some("x"), state("start"))])]);
    assert_eq!(outline(&[&start, &list, &wake("failed")]), ["claude-code:ok[Workflow:error[w:interrupted]]"]);
    assert_eq!(outline(&[&start, &list, &wake("stopped")]), ["claude-code:ok[Workflow:interrupted[w:interrupted]]"]);
    assert_eq!(outline(&[&start, &list, &wake("completed")]), ["claude-code:ok[Workflow:ok[w:unknown]]"]);
    assert_eq!(outline(&[&start, &list]), ["claude-code:incomplete[Workflow:ok[w:incomplete]]"]);
}

#[test]
fn a_retried_agent_is_a_new_span_and_a_skipped_or_cached_one_is_no_failure() {
    let with = |word, flag: &str| merged(state(word), json!({flag: true}));
    let lists = [
        progress([(1, Some("x"), state("start")), (2, Some("old"), with("done", "cached"))]),
        progress([(1, Some("y"), state("done"))]),
        progress([(3, Some("z"), with("error", "skipped"))]),
    ];
    let found = outline(&[&launch("Workflow", "local_workflow"), &lists, &wake("completed")]);
    assert_eq!(found, ["claude-code:ok[Workflow:ok[w:interrupted w:ok w:interrupted]]"]);
}

#[test]
fn a_workflow_keeps_its_run_open_past_the_result_and_needs_no_line_in_order() {
    let [init, call, started, receipt, waiting] = launch("Workflow", "local_workflow");
    let list = [progress([(1, Some("x"), state("error"))])];
    let early = [init.clone(), call, receipt, started, waiting, result()];
    assert_eq!(outline(&[&early, &list, &wake("completed")[..4]]), ["claude-code:ok[Workflow:ok[w:error]]"]);
    assert_eq!(outline(&[&[init], &list, &wake("completed")]), ["claude-code:ok[Workflow?:ok[w:error]]"]);
}

#[test]
fn a_background_command_that_fails_fails_its_call() {
    for (status, outcome) in [("failed", "error"), ("completed", "ok"), ("stopped", "ok")] {
        assert_eq!(
            outline(&[&launch("Bash", "local_bash"), &wake(status)]),
            [format!("claude-code:ok[Bash:{outcome}]")]
        );
    }
}

#[test]
fn a_monitor_wakes_the_run_that_started_it() {
    let woken = [init(), answer("Seen")];
    let found = outline(&[&launch("Monitor", "local_bash"), &woken, &wake("completed"), &[result()]]);
    assert_eq!(found, ["claude-code:ok[Monitor:ok]"]);
}

#[test]
fn a_subagent_that_sends_a_message_wakes_its_run() {
    let started = task("task_started", json!({"task_type": "local_agent", "is_backgrounded": true}));
    let lines = [
        init(),
        delegate("a", "Look"),
        started,
        returns("a", "Async agent launched"),
        answer("Waiting"),
        inside("a", call("b", "SendMessage", json!({}))),
        inside("a", returns("b", "Sent")),
        init(),
        answer("Noted"),
    ];
    assert_eq!(
        outline(&[&lines, &wake("completed"), &[result()]]),
        ["claude-code:ok[Agent:ok[Explore:ok[SendMessage:ok]]]"]
    );
}
