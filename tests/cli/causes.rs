//! Why a Claude Code run ended, and what happened inside its model calls.

use serde_json::{Value, json};

use crate::forest::{CHAT, Forest, assert_has, only};
use crate::script::*;

fn traces(lines: impl IntoIterator<Item = Value>) -> Forest {
    Forest::of_text(&stream(lines), &[])
}

/// The same lines as a stream and as a transcript.
fn both(lines: &[Value], end: Value) -> [Forest; 2] {
    let transcript = Project::new((0..).zip([user("Go")].iter().chain(lines).cloned()));
    [traces([init()].iter().chain(lines).cloned().chain([end])), transcript.traces()]
}

fn api_error(text: &str, reason: &str) -> Value {
    let message = json!({"model": "<synthetic>", "content": [{"type": "text", "text": text}]});
    json!({"type": "assistant", "message": message, "error": reason, "isApiErrorMessage": true, "apiErrorStatus": 429})
}

fn block(id: &str, block: Value, usage: Value) -> Value {
    let message = json!({"id": id, "model": "claude-test", "content": [block], "usage": usage});
    json!({"type": "assistant", "message": message})
}

#[test]
fn a_result_says_how_its_run_ended_and_why() {
    let null = Value::Null;
    let cases = [
        (json!({"terminal_reason": "hook_stopped"}), "interrupted", &null, &null),
        (json!({"terminal_reason": "tool_deferred"}), "interrupted", &null, &null),
        (json!({"terminal_reason": "stop_hook_prevented", "result": "Done"}), "ok", &null, &null),
        (json!({"num_turns": 0, "result": "UserPromptSubmit operation blocked by hook:"}), "interrupted", &null, &null),
        (json!({"terminal_reason": "prompt_too_long"}), "error", &json!("api_error"), &json!("prompt_too_long")),
        (json!({"subtype": "error_max_budget_usd"}), "error", &json!("max_budget"), &json!("max_budget")),
        (json!({"subtype": "error_max_turns"}), "error", &json!("max_turns"), &json!("max_turns")),
        (
            json!({"subtype": "error_max_structured_output_retries"}),
            "error",
            &json!("invalid_output"),
            &json!("structured_output_retry_exhausted"),
        ),
        (json!({"terminal_reason": "new_word", "is_error": true}), "error", &json!("_OTHER"), &json!("new_word")),
        (json!({"stop_reason": "tool_use", "result": ""}), "incomplete", &json!("incomplete"), &null),
        (json!({"stop_reason": "tool_use", "structured_output": {"ready": true}}), "ok", &null, &null),
    ];
    for (fields, outcome, kind, reason) in cases {
        let forest = traces([init(), call("a", "Bash", json!({})), returns("a", ""), merged(result(), fields)]);
        let expected = json!({"tailspan.outcome": outcome, "error.type": kind, "tailspan.error.reason": reason});
        assert_has(&forest.root().attributes, expected);
    }
}

#[test]
fn a_tool_that_can_end_the_turn_needs_no_answer_after_it() {
    let end = merged(result(), json!({"stop_reason": "tool_use", "result": ""}));
    let forest = traces([init(), call("a", "mcp__desk__submit", json!({})), returns("a", ""), end]);
    assert_eq!(forest.root().outcome(), Some("ok"));
}

#[test]
fn an_api_error_gives_its_reason_to_the_agent_and_the_model_call() {
    let end = merged(result(), json!({"is_error": true, "terminal_reason": "api_error"}));
    for (text, reason) in [("API Error: 429", "rate_limit"), ("Prompt is too long", "prompt_too_long")] {
        for forest in both(&[api_error(text, "rate_limit")], end.clone()) {
            assert_has(&forest.root().attributes, json!({"error.type": "api_error", "tailspan.error.reason": reason}));
            let expected = json!({"tailspan.error.reason": reason, "http.response.status_code": 429});
            assert_has(&only(forest.all(CHAT)).attributes, expected);
        }
    }
}

#[test]
fn an_agent_that_recovers_keeps_no_reason() {
    for forest in both(&[api_error("API Error: 429", "rate_limit"), answer("Done")], result()) {
        assert_has(&forest.root().attributes, json!({"tailspan.outcome": "ok", "tailspan.error.reason": null}));
    }
}

#[test]
fn a_subagent_whose_lines_are_not_shown_has_the_reason_in_its_result() {
    let cause = "Agent terminated early due to an API error: Out of credit (error type billing_error, HTTP 400)";
    let task = json!({"type": "system", "subtype": "task_started", "task_id": "t", "tool_use_id": "a"});
    let forest = traces([init(), delegate("a", "Look"), task, fails("a", cause), answer("Sorry"), result()]);
    let expected = json!({"error.type": "api_error", "tailspan.error.reason": "billing_error"});
    assert_has(&forest.subagent().attributes, expected);
}

#[test]
fn a_hook_that_stops_the_agent_of_a_transcript_interrupts_it() {
    for kind in ["hook_stopped_continuation", "hook_deferred_tool"] {
        let hook = json!({"type": "attachment", "attachment": {"type": kind, "hookEvent": "PreToolUse"}});
        let forest = Project::new((0..).zip([user("Go"), call("a", "Bash", json!({})), hook])).traces();
        assert_eq!(forest.outline(), ["claude-code:interrupted[Bash:interrupted]"]);
    }
}

#[test]
fn the_advisor_is_a_tool_call_and_its_tokens_count_once() {
    let advisor =
        json!({"type": "advisor_message", "model": "claude-wise", "input_tokens": 9000, "output_tokens": 700});
    let usage = json!({"input_tokens": 100, "output_tokens": 60, "iterations": [{"type": "message"}, advisor]});
    let blocks = [
        json!({"type": "server_tool_use", "id": "s", "name": "advisor", "input": {}}),
        json!({"type": "advisor_tool_result", "tool_use_id": "s", "content": {"text": "Column first."}}),
        json!({"type": "server_tool_use", "id": "t", "name": "advisor", "input": {}}),
        json!({"type": "advisor_tool_result", "tool_use_id": "t", "content": {"error_code": "overloaded"}}),
        json!({"type": "text", "text": "Done"}),
    ];
    for forest in both(&blocks.map(|it| block("m", it, usage.clone())), result()) {
        assert_eq!(forest.outline(), ["claude-code:ok[advisor:ok advisor:error]"]);
        let [_, advice] = forest.all(CHAT)[..] else { panic!("{:#?}", forest.all(CHAT)) };
        assert_eq!((&*advice.name, advice.start, advice.end), ("chat claude-wise", nanos(1), nanos(2)));
        assert_has(&advice.attributes, json!({"gen_ai.usage.output_tokens": 700}));
        assert_has(&forest.root().attributes, json!({"tailspan.usage.input_tokens": 9100}));
    }
}

#[test]
fn notices_become_events_and_a_retracted_call_is_interrupted() {
    let servers = json!([{"name": "desk", "status": "failed"}, {"name": "wiki", "status": "connected"}]);
    let limit = |status| json!({"type": "rate_limit_event", "rate_limit_info": {"status": status}});
    let forest = traces([
        merged(init(), json!({"mcp_servers": servers})),
        limit("allowed"),
        limit("rejected"),
        json!({"type": "system", "subtype": "status", "compact_error": "Too short"}),
        block("m", json!({"type": "server_tool_use", "name": "web_search", "input": {"query": "cents"}}), json!({})),
        call("a", "Bash", json!({})),
        merged(answer("Done"), json!({"supersedes": ["line-5"]})),
        json!({"type": "system", "subtype": "model_refusal_fallback", "fallback_model": "claude-other"}),
        result(),
    ]);
    let events = &forest.root().events;
    let names = events.iter().map(|event| &*event.name).collect::<Vec<_>>().join(" ");
    assert_eq!(names, "mcp_server_failed rate_limit compaction_failed web_search retraction text model_fallback");
    assert_has(&events[6].attributes, json!({"fallback_model": "claude-other"}));
    assert_eq!(forest.outline(), ["claude-code:ok[Bash:interrupted]"]);
}

#[test]
fn a_cloud_provider_is_named_with_its_own_id_for_the_model() {
    let cases = [
        ("us.anthropic.claude-test-v1:0", "", "aws.bedrock", "us.anthropic.claude-test-v1:0"),
        ("claude-test@20260101", "", "gcp.vertex_ai", "claude-test@20260101"),
        ("claude-test[1m]", "foundry", "azure.ai.inference", "claude-test"),
        ("claude-overloaded", "firstParty", "anthropic", "claude-test"),
    ];
    for (model, stated, provider, asked) in cases {
        let end = merged(result(), json!({"modelUsage": {model: {"provider": stated}}}));
        let forest = traces([merged(init(), json!({"model": model})), answer("Done"), end]);
        assert_has(&forest.root().attributes, json!({"gen_ai.provider.name": provider}));
        let expected = json!({
            "gen_ai.provider.name": provider, "gen_ai.request.model": asked, "gen_ai.response.model": "claude-test",
        });
        assert_has(&only(forest.all(CHAT)).attributes, expected);
    }
}

#[test]
fn a_call_with_a_very_long_id_meets_its_result() {
    let id = "é".repeat(300);
    for forest in both(&[call(&id, "Bash", json!({})), returns(&id, ""), answer("Done")], result()) {
        assert_eq!(forest.outline(), ["claude-code:ok[Bash:ok]"]);
    }
    let forest = traces([init(), delegate(&id, "Look"), inside(&id, answer("Found")), returns(&id, "Found"), result()]);
    assert_eq!(forest.outline(), ["claude-code:ok[Agent:ok[Explore:ok]]"]);
}

#[test]
fn a_model_call_has_its_counts_under_the_conventions_newer_names_too() {
    for (stated, reasoning) in [(60, json!(60)), (0, Value::Null)] {
        let mut reply = answer("Done");
        reply["message"]["usage"] = json!({
            "input_tokens": 10, "cache_creation_input_tokens": 7, "output_tokens": 100,
            "output_tokens_details": {"thinking_tokens": stated},
        });
        let [_, transcript] = both(&[reply.clone()], result());
        let expected = json!({
            "gen_ai.usage.cache_creation.input_tokens": 7, "gen_ai.usage.cache_write.input_tokens": 7,
            "gen_ai.usage.reasoning.output_tokens": reasoning,
        });
        assert_has(&only(transcript.all(CHAT)).attributes, expected);
        // With no stop reason, a stream's output count is not final, so neither is its part.
        reply["message"]["stop_reason"] = Value::Null;
        let stream = traces([init(), reply, result()]);
        assert_has(&only(stream.all(CHAT)).attributes, json!({"gen_ai.usage.reasoning.output_tokens": null}));
    }
}
