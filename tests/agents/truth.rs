//! Compares traces with a `truth.json`, which the scripted model wrote without reading the agent's output.

use std::path::Path;

use serde_json::{Value, json};

use crate::forest::{AGENT, CHAT, Forest, TOOL, assert_has, only};
use crate::support::spans::Span;

/// `input` is the key in the truth's `visible` that says what the traced input lacks.
pub fn check(truth: &Path, input: &str, forest: &Forest) {
    let truth: Value = serde_json::from_slice(&std::fs::read(truth).unwrap()).unwrap();
    let (roots, visible) = (forest.roots(), &truth["visible"][input]);
    let comparison = Comparison { forest, visible };
    assert_eq!(roots.len(), list(&truth["user_prompts"]).len(), "one trace for each prompt");
    // Codex's stream has neither the model's ids nor its tools, and has tests of its own.
    if visible["call_ids"].is_array() {
        return;
    }
    for (run, (root, outcome)) in roots.iter().zip(list(&truth["run_outcomes"])).enumerate().rev().skip(1) {
        comparison.outcome(root, outcome, &json!(format!("run {run}")));
    }
    comparison.agent(&truth["main"], &roots, &json!("main"));
    // The truths of Codex and OpenCode only say whether the total can be known.
    if visible["unknowable_totals"].is_boolean() {
        return;
    }
    let totals = roots.iter().filter_map(|root| root.number("tailspan.usage.output_tokens"));
    assert_eq!(totals.reduce(|sum, total| sum + total), visible["output_tokens"].as_u64(), "the runs' output tokens");
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

struct Comparison<'a> {
    forest: &'a Forest,
    visible: &'a Value,
}

impl Comparison<'_> {
    fn is_listed(&self, key: &str, item: &Value) -> bool {
        list(&self.visible[key]).contains(item)
    }

    fn below(&self, spans: &[&Span], kind: &str) -> Vec<&Span> {
        spans.iter().flat_map(|span| self.forest.under(span, kind)).collect()
    }

    /// Where the input cannot tell, the outcome must not be a false `ok`. Gemini CLI's stream never can for a subagent.
    fn outcome(&self, span: &Span, truth: &Value, label: &Value) {
        let is_from_gemini_stream = self.forest.roots()[0].text("tailspan.format") == Some("gemini-stream");
        if is_from_gemini_stream && span.is_subagent() {
            assert!(matches!(span.outcome(), Some("unknown" | "incomplete")), "{span:#?}");
        } else if self.is_listed("unknowable_outcomes", label) {
            assert!(span.outcome() != Some("ok") || truth == "ok", "{span:#?}");
        } else {
            assert_eq!(span.outcome(), truth.as_str(), "the outcome of {label}");
        }
    }

    /// One agent has several spans if it had several runs or was continued.
    fn agent(&self, agent: &Value, spans: &[&Span], label: &Value) {
        self.outcome(spans.last().unwrap(), &agent["outcome"], label);
        for name in ["thinking", "text"] {
            let said = list(&agent[name]);
            let found = spans.iter().flat_map(|span| self.forest.blocks(span, name)).map(Value::from);
            // A subagent's report may be one more text.
            let found: Vec<Value> = found.filter(|block| said.contains(block) || spans[0].is_root()).collect();
            let due = said.iter().filter(|block| found.contains(block) || !self.is_listed("missing_blocks", block));
            assert_eq!(found, due.cloned().collect::<Vec<_>>(), "the {name} events of {label}");
        }
        self.model_calls(agent, self.below(spans, CHAT));
        let (tools, calls) = (self.below(spans, TOOL), list(&agent["tool_calls"]));
        let is = |tool: &Span, call: &Value| tool.text("gen_ai.tool.call.id") == call["id"].as_str();
        for tool in &tools {
            assert!(calls.iter().any(|call| is(tool, call)), "{tool:#?} is no call of {label}");
        }
        for call in calls {
            let found: Vec<&Span> = tools.iter().copied().filter(|tool| is(tool, call)).collect();
            if !found.is_empty() || !self.is_listed("missing_tool_ids", &call["id"]) {
                self.call(agent, call, only(found));
            }
        }
    }

    /// Calls whose ids the input lacks are paired with their spans in order.
    fn model_calls(&self, agent: &Value, mut chats: Vec<&Span>) {
        let may_be_uncounted = self.visible["no_response_ids"] != true;
        chats.retain(|chat| {
            chat.error.is_none() && (may_be_uncounted || chat.number("gen_ai.usage.input_tokens").is_some())
        });
        let mut unnamed = chats.iter().filter(|chat| chat.text("gen_ai.response.id").is_none());
        for call in list(&agent["model_calls"]).iter().filter(|call| !call["message_id"].is_null()) {
            let id = &call["message_id"];
            let is_missing = self.is_listed("missing_message_ids", id);
            let has_no_ids = self.visible["no_response_ids"] == true;
            let chat = if self.is_listed("unnamed_message_ids", id) || has_no_ids && !is_missing {
                unnamed.next().unwrap()
            } else if is_missing {
                continue;
            } else {
                only(chats.iter().filter(|chat| chat.text("gen_ai.response.id") == id.as_str()).collect())
            };
            let count = |name| call["usage"][name].as_u64().filter(|_| !self.is_listed("missing_usage", id));
            let cached = count("cache_read_input_tokens");
            let input: Option<u64> =
                [count("input_tokens"), count("cache_creation_input_tokens"), cached].into_iter().sum();
            let usage = json!({
                "gen_ai.usage.input_tokens": input,
                "gen_ai.usage.cache_read.input_tokens": cached,
                "gen_ai.usage.output_tokens": count("output_tokens"),
            });
            assert_has(&chat.attributes, usage);
        }
        assert!(unnamed.all(|chat| chat.number("gen_ai.usage.input_tokens").is_none()), "a model call too many");
    }

    fn call(&self, agent: &Value, call: &Value, tool: &Span) {
        let (id, subagent) = (&call["id"], &call["subagent"]);
        assert_eq!(tool.text("gen_ai.tool.name"), call["name"].as_str());
        let is_known = !self.is_listed("missing_tool_results", id) && !self.is_listed("unknowable_outcomes", id);
        if let Some(is_error) = call["is_error"].as_bool().filter(|_| is_known && agent["outcome"] != "interrupted") {
            assert_eq!(tool.outcome() == Some("error"), is_error || subagent["outcome"] == "error", "{tool:#?}");
        }
        let (ran, due) = (self.forest.under(tool, TOOL), list(&call["inner"]));
        assert_eq!(ran.len(), due.len(), "what {id} ran");
        ran.iter().zip(due).for_each(|(tool, call)| self.call(agent, call, tool));
        let mut spans = self.forest.under(tool, AGENT);
        assert_eq!(spans.len(), usize::from(!subagent.is_null() || !call["resumes"].is_null()), "{tool:#?}");
        if !subagent.is_null() {
            assert_eq!(spans[0].text("gen_ai.agent.name"), subagent["type"].as_str().or(Some("default")));
            assert!(subagent["id"].is_null() || spans[0].text("tailspan.agent.id") == subagent["id"].as_str());
            // Codex encrypts the prompt of a subagent that has a task name.
            if subagent["task_name"].is_null() {
                assert_eq!(spans[0].blocks("prompt").first().copied(), subagent["prompt"].as_str());
            }
            let messages = list(&agent["tool_calls"]).iter().filter(|other| other["resumes"] == *id);
            spans.extend(messages.map(|message| self.forest.spawned_by(message["id"].as_str().unwrap())));
            self.agent(subagent, &spans, id);
        }
    }
}
