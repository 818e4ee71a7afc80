//! GitHub Copilot CLI. The invented lines follow what published logs of interactive sessions hold.

use serde_json::{Value, json};

use crate::forest::{Forest, assert_has};
use crate::recording::text_of;

fn event(kind: &str, data: Value) -> Value {
    json!({"type": kind, "data": data})
}

fn of_subagent(id: &str, mut event: Value) -> Value {
    event["agentId"] = id.into();
    event
}

fn prompt(words: &str) -> Value {
    event("user.message", json!({"content": words, "delivery": "idle"}))
}

fn answer() -> Value {
    event("assistant.message", json!({"content": "Done.", "outputTokens": 5, "toolRequests": []}))
}

fn call(id: &str, tool: &str, arguments: Value) -> Value {
    let request = json!({"toolCallId": id, "name": tool, "arguments": arguments});
    event("assistant.message", json!({"content": "", "outputTokens": 7, "toolRequests": [request]}))
}

fn result(id: &str) -> Value {
    event("tool.execution_complete", json!({"toolCallId": id, "success": true}))
}

fn session(events: impl IntoIterator<Item = Value>) -> Forest {
    let context = json!({"cwd": "/src/shop", "branch": "main"});
    let start = event("session.start", json!({"sessionId": "s", "copilotVersion": "1.0.77", "context": context}));
    Forest::of_text(&text_of([start].into_iter().chain(events)), &[])
}

#[test]
fn steering_and_the_programs_own_messages_start_no_run() {
    let forest = session([
        prompt("Fix it"),
        event("user.message", json!({"content": "Use tabs", "delivery": "steering"})),
        event("user.message", json!({"content": "A skill's text", "source": "skill-plan"})),
        answer(),
        prompt(""),
        event("assistant.turn_start", json!({})),
        call("a", "task_complete", json!({})),
        result("a"),
        event("session.task_complete", json!({"summary": "Fixed."})),
    ]);
    assert_eq!(forest.outline(), ["copilot-cli:ok[task_complete:ok]"]);
    assert_eq!(forest.root().blocks("prompt"), ["Fix it", "Use tabs"]);
    let about = json!({"tailspan.project": "shop", "vcs.ref.head.name": "main", "tailspan.usage.output_tokens": 12});
    assert_has(&forest.root().attributes, about);
}

#[test]
fn a_run_that_waits_for_a_person_is_no_failure() {
    let asking = || [prompt("Fix it"), call("a", "bash", json!({})), event("permission.requested", json!({}))];
    assert_eq!(session(asking()).outline(), ["copilot-cli:unknown[bash:unknown]"]);
    let left = asking().into_iter().chain([event("session.shutdown", json!({"shutdownType": "routine"}))]);
    assert_eq!(session(left).outline(), ["copilot-cli:interrupted[bash:interrupted]"]);
    let granted = asking().into_iter().chain([event("permission.completed", json!({}))]);
    assert_eq!(session(granted).outline(), ["copilot-cli:incomplete[bash:incomplete]"]);
}

#[test]
fn a_background_subagent_outlives_the_next_prompt() {
    let forest = session([
        prompt("Review it"),
        call("a", "task", json!({"prompt": "Look", "mode": "background"})),
        of_subagent("a", event("subagent.started", json!({"toolCallId": "a", "agentName": "reviewer"}))),
        result("a"),
        answer(),
        prompt("And meanwhile?"),
        answer(),
        of_subagent("a", event("subagent.failed", json!({"toolCallId": "a", "error": "No such model"}))),
    ]);
    assert_eq!(forest.outline(), ["copilot-cli:ok[task:error[reviewer:error]]", "copilot-cli:ok"]);
    assert_eq!(forest.subagent().error.as_deref(), Some("No such model"));
}

#[test]
fn an_api_error_keeps_its_reason() {
    let older = event("session.error", json!({"errorType": "model_call", "message": "Bad Request"}));
    assert_has(&session([prompt("Fix it"), older]).root().attributes, json!({"error.type": "api_error"}));
    let error = event("session.error", json!({"errorType": "rate_limit", "message": "Slow down", "statusCode": 429}));
    let forest = session([prompt("Fix it"), error, event("session.shutdown", json!({"shutdownType": "routine"}))]);
    assert_has(&forest.root().attributes, json!({"error.type": "api_error", "tailspan.error.reason": "rate_limit"}));
}
