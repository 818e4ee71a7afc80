//! The last step before spans and alerts leave: limits that also hold for what was saved under earlier settings.

use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::Span;

use super::Payload;
use super::otlp::encode::{TRUNCATED, pair};
use crate::model::content::{Kind, Kinds, Policy};
use crate::model::event::{Ending, ErrorType};

#[derive(Clone, Copy, Debug, Default)]
pub struct Filter {
    /// `--content`, if an earlier start allowed more. What is read now is filtered as it is read.
    pub content: Option<Kinds>,
    /// OpenTelemetry's limit on the length of attribute values, in characters.
    pub max_value_chars: Option<usize>,
}

impl Filter {
    pub(super) fn apply(self, mut payload: Payload) -> Payload {
        let policy = self.content.map(|kinds| Policy { kinds, ..Policy::default() });
        match &mut payload {
            Payload::Alerts(alerts) => {
                policy.inspect(|policy| alerts.iter_mut().for_each(|alert| alert.narrow(policy)));
            }
            Payload::Spans(_) if policy.is_none() && self.max_value_chars.is_none() => {}
            Payload::Spans(batch) => {
                *batch = batch.retain(|span| {
                    policy.as_ref().inspect(|policy| narrow(span, policy));
                    if let Some(limit) = self.max_value_chars {
                        cut(&mut span.attributes, limit);
                        span.events.iter_mut().for_each(|event| cut(&mut event.attributes, limit));
                    }
                    true
                });
            }
        }
        payload
    }
}

/// The cause of a failure as `policy` allows it: the saved words, or tailspan's own for that `error.type`.
pub(super) fn narrow_cause(cause: &str, error_type: &str, policy: &Policy) -> String {
    use ErrorType::{Api, InvalidOutput, MaxBudget, MaxTurns, Other, PermissionDenied, Tool};
    let ending = |kind| Ending::Error(kind, policy.text(Kind::Errors, cause));
    let errors = [Api, MaxTurns, MaxBudget, InvalidOutput, Tool, PermissionDenied].map(ending);
    let named = errors.into_iter().chain([Ending::Incomplete]).find(|ending| ending.error_type() == Some(error_type));
    named.unwrap_or(ending(Other)).cause().unwrap_or_default().to_owned()
}

fn narrow(span: &mut Span, policy: &Policy) {
    let text = |key: &str| span.attributes.iter().find(|pair| pair.key == key).and_then(text_of).map(str::to_owned);
    let (error_type, summary) = (text("error.type"), text("tailspan.summary"));
    let is_tool = text("gen_ai.operation.name").as_deref() == Some("execute_tool");
    // The arguments of a call that starts a subagent are a prompt as well.
    let hides_call =
        !policy.allows(Kind::Prompts) && text("gen_ai.tool.call.arguments").is_some_and(|json| has_prompt(&json));
    let mut cause = None;
    if let Some((status, error_type)) = span.status.as_mut().zip(error_type.as_ref()) {
        let narrowed = narrow_cause(&status.message, error_type, policy);
        cause = Some(std::mem::replace(&mut status.message, narrowed));
    }
    let keep = |kind, text: &str| policy.allows(kind).then(|| text.to_owned());
    rewrite(&mut span.attributes, |key, text| match key {
        "tailspan.summary" | "gen_ai.tool.call.arguments" if hides_call => None,
        "tailspan.summary" if is_tool => keep(Kind::ToolInput, text),
        "tailspan.summary" | "gen_ai.agent.description" | "gen_ai.input.messages" | "input.value" => {
            keep(Kind::Prompts, text)
        }
        "output.value" => keep(Kind::Text, text),
        "gen_ai.output.messages" => narrow_messages(text, policy),
        "gen_ai.tool.call.arguments" => policy.arguments(text).map(|text| text.as_str().to_owned()),
        "gen_ai.tool.call.result" if error_type.is_some() && !policy.allows(Kind::Errors) => None,
        "gen_ai.tool.call.result" if policy.allows(Kind::ToolOutput) => Some(text.to_owned()),
        // A call can fail through its subagent after it gave a result that is no error.
        "gen_ai.tool.call.result" if cause.as_ref().is_some_and(|cause| text.contains(cause)) => {
            policy.text(Kind::Errors, text).map(|text| text.as_str().to_owned())
        }
        "gen_ai.tool.call.result" => None,
        "tailspan.cwd" | "tailspan.project" | "vcs.ref.head.name" => policy.place(text).map(|_| text.to_owned()),
        _ => Some(text.to_owned()),
    });
    // A detailed name ends in the summary.
    if let Some(summary) = summary.filter(|_| !span.attributes.iter().any(|pair| pair.key == "tailspan.summary"))
        && let Some(plain) = span.name.strip_suffix(&format!(": {summary}"))
    {
        span.name.truncate(plain.len());
    }
    for event in &mut span.events {
        let kind = match &*event.name {
            "prompt" => Kind::Prompts,
            "thinking" => Kind::Thinking,
            "text" => Kind::Text,
            _ => Kind::Errors,
        };
        rewrite(&mut event.attributes, |key, text| if key == "content" { keep(kind, text) } else { Some(text.into()) });
    }
}

fn has_prompt(arguments: &str) -> bool {
    [r#""prompt":"#, r#""message":"#].iter().any(|key| arguments.contains(key))
}

/// Keeps the parts of a model's output that `policy` allows.
fn narrow_messages(json: &str, policy: &Policy) -> Option<String> {
    let original: Vec<serde_json::Value> = serde_json::from_str(json).ok()?;
    let mut messages = original.clone();
    messages.retain_mut(|message| {
        let Some(parts) = message.get_mut("parts").and_then(|parts| parts.as_array_mut()) else { return false };
        parts.retain_mut(|part| match part["type"].as_str() {
            Some("reasoning") => policy.allows(Kind::Thinking),
            Some("tool_call") => {
                let Some(arguments) = part.as_object_mut().and_then(|call| call.remove("arguments")) else {
                    return true;
                };
                let arguments =
                    Some(arguments.to_string()).filter(|json| policy.allows(Kind::Prompts) || !has_prompt(json));
                let allowed = arguments.and_then(|json| serde_json::from_str(policy.arguments(&json)?.as_str()).ok());
                if let Some(allowed) = allowed {
                    part["arguments"] = allowed;
                }
                true
            }
            _ => policy.allows(Kind::Text),
        });
        parts.iter().any(|part| part.get("content").or(part.get("arguments")).is_some())
    });
    match () {
        _ if messages.is_empty() => None,
        _ if messages == original => Some(json.to_owned()),
        _ => serde_json::to_string(&messages).ok(),
    }
}

fn text_of(pair: &KeyValue) -> Option<&str> {
    if let Value::StringValue(text) = pair.value.as_ref()?.value.as_ref()? { Some(text) } else { None }
}

/// Replaces or removes each text. The note that a text was truncated goes with it.
fn rewrite(attributes: &mut Vec<KeyValue>, mut change: impl FnMut(&str, &str) -> Option<String>) {
    let mut removed = None;
    attributes.retain_mut(|attribute| match text_of(attribute).map(|text| change(&attribute.key, text)) {
        None => removed.as_deref().is_none_or(|key| attribute.key.strip_prefix(TRUNCATED) != Some(key)),
        Some(None) => {
            removed = Some(std::mem::take(&mut attribute.key));
            false
        }
        Some(Some(text)) => {
            *attribute = pair(&attribute.key, Value::StringValue(text));
            true
        }
    });
}

fn cut(attributes: &mut Vec<KeyValue>, max_chars: usize) {
    rewrite(attributes, |_, text| Some(text.chars().take(max_chars).collect()));
}
