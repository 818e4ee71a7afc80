//! Which finished spans are alerts, and what an alert says.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::filter::narrow_cause;
use super::otlp::Envelope;
use crate::model::attribute::Attribute;
use crate::model::content::{Kind, Policy};
use crate::model::event::Ending;
use crate::model::span::Span;

const MAX_TEXT_PART_CHARS: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum AlertKind {
    SubagentError,
    RunError,
    Incomplete,
}

/// The JSON that `--alert-format json` posts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alert {
    id: String,
    kind: AlertKind,
    text: String,
    agent_type: String,
    description: Option<String>,
    outcome: String,
    error: String,
    error_type: String,
    tool_call_id: Option<String>,
    conversation_id: String,
    trace_id: String,
    span_id: String,
    trace_url: Option<String>,
    resource: BTreeMap<String, String>,
}

/// The value of `--trace-url`.
#[derive(Clone, Debug, Default)]
pub struct TraceUrl(pub Option<String>);

impl TraceUrl {
    pub fn link(&self, trace: u128, span: u64) -> Option<String> {
        Some(
            self.0
                .as_ref()?
                .replace("{trace_id}", &format!("{trace:032x}"))
                .replace("{span_id}", &format!("{span:016x}")),
        )
    }
}

impl AlertKind {
    pub fn of(span: &Span) -> Option<Self> {
        match span.ending {
            Ending::Error(..) if span.is_subagent() => Some(Self::SubagentError),
            Ending::Error(..) if span.is_root() => Some(Self::RunError),
            Ending::Incomplete if span.is_root() => Some(Self::Incomplete),
            _ => None,
        }
    }
}

impl Alert {
    pub fn new(kind: AlertKind, span: &Span, envelope: &Envelope, url: &TraceUrl) -> Self {
        let trace = envelope.trace_of(span.trace);
        let description = span.attributes.text(Attribute::Description).or(span.summary());
        let mut alert = Self {
            id: format!("{trace:032x}-{:016x}", span.id),
            kind,
            text: String::new(),
            agent_type: span.subject.to_string(),
            description: description.map(Into::into),
            outcome: span.ending.outcome().into(),
            error: span.ending.cause().unwrap_or_default().into(),
            error_type: span.ending.error_type().unwrap_or_default().into(),
            tool_call_id: span.call_id.as_deref().map(Into::into),
            conversation_id: span.conversation.to_string(),
            trace_id: format!("{trace:032x}"),
            span_id: format!("{:016x}", span.id),
            trace_url: url.link(trace, span.id),
            resource: envelope.resource_of(&span.service).into_iter().collect(),
        };
        alert.text = alert.sentence(&span.service);
        alert
    }

    /// `service` is the default service name, which says nothing about whose run it is.
    fn sentence(&self, service: &str) -> String {
        let agent = harmless(&self.agent_type);
        let mut text = match self.kind {
            AlertKind::SubagentError => format!("Subagent {agent} failed"),
            AlertKind::RunError => format!("Run of {agent} failed"),
            AlertKind::Incomplete => format!("Run of {agent} was cut off"),
        };
        let place = ["k8s.job.name", "k8s.pod.name", "service.name"].iter().find_map(|key| self.resource.get(*key));
        text.extend(place.filter(|place| *place != service).map(|place| format!(" in {}", harmless(place))));
        text.extend(self.description.as_ref().map(|description| format!(" ({})", harmless(description))));
        text.extend([": ".to_owned(), harmless(&self.error)]);
        text.extend(self.trace_url.as_ref().map(|url| format!(" {url}")));
        text
    }

    /// Removes what `policy` does not allow from an alert that was saved under a wider one.
    pub(super) fn narrow(&mut self, policy: &Policy) {
        let error = narrow_cause(&self.error, &self.error_type, policy);
        if self.description.take_if(|_| !policy.allows(Kind::Prompts)).is_some() || error != self.error {
            self.error = error;
            self.text = self.sentence("");
        }
    }

    /// The body for Alertmanager's `/api/v2/alerts`. With no times, it fires on arrival and resolves by itself.
    pub fn for_alertmanager(&self) -> serde_json::Value {
        let name = match self.kind {
            AlertKind::SubagentError => "TailspanSubagentFailed",
            AlertKind::RunError => "TailspanRunFailed",
            AlertKind::Incomplete => "TailspanRunIncomplete",
        };
        let mut labels = json!({
            "alertname": name, "kind": self.kind, "id": self.id, "severity": "warning",
            "agent_type": harmless(&self.agent_type), "outcome": self.outcome, "error_type": self.error_type,
        });
        if let Some(labels) = labels.as_object_mut() {
            for (key, value) in &self.resource {
                let label = key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
                let prefix = if label.starts_with(|c: char| c.is_ascii_alphabetic()) { "" } else { "_" };
                labels.entry(format!("{prefix}{label}")).or_insert(value.clone().into());
            }
        }
        // Alertmanager's templates put annotations into chat messages as they are.
        let annotations = [
            ("summary", Some(self.text.clone())),
            ("description", self.description.as_deref().map(harmless)),
            ("error", Some(harmless(&self.error))),
            ("trace_id", Some(self.trace_id.clone())),
            ("span_id", Some(self.span_id.clone())),
            ("trace_url", self.trace_url.clone()),
            ("conversation_id", Some(harmless(&self.conversation_id))),
            ("tool_call_id", self.tool_call_id.as_deref().map(harmless)),
        ];
        let annotations: BTreeMap<&str, String> =
            annotations.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        let mut alert = json!({ "labels": labels, "annotations": annotations });
        if let Some(url) = &self.trace_url {
            alert["generatorURL"] = url.clone().into();
        }
        json!([alert])
    }
}

/// One short line that reads the same, but in which a chat finds no mention, markup or disguised link.
fn harmless(text: &str) -> String {
    let line = text
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(" ");
    let chars: Vec<char> = line.chars().take(MAX_TEXT_PART_CHARS).collect();
    let inside_word = |at: usize| {
        at > 0 && chars[at - 1].is_alphanumeric() && chars.get(at + 1).is_some_and(|next| next.is_alphanumeric())
    };
    let lookalike = |(at, c): (usize, &char)| match c {
        '<' => '‹',
        '>' => '›',
        '&' => '＆',
        '@' => '＠',
        '*' => '∗',
        '`' => '\'',
        '~' => '∼',
        '|' => '∣',
        '_' if !inside_word(at) => '＿',
        '(' if at > 0 && chars[at - 1] == ']' => '（',
        ':' if chars[at + 1..].starts_with(&['/', '/']) => '꞉',
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => ' ',
        _ => *c,
    };
    chars.iter().enumerate().map(lookalike).chain((line.chars().count() > chars.len()).then_some('…')).collect()
}
