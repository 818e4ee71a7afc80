//! What raises an alert, and what an alert says.

mod format;
mod text;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use format::AlertFormat;
use text::harmless;

use super::filter::narrow_cause;
use super::otlp::Envelope;
use crate::model::attribute::Attribute;
use crate::model::content::{Kind, Policy};
use crate::model::event::Ending;
use crate::model::span::{Span, Stuck, StuckKind, TOOL_NAME};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum AlertKind {
    SubagentError,
    RunError,
    Incomplete,
    Stalled,
    Looping,
}

/// The JSON that `--alert-format json` posts. The outbox keeps it too, so a new field must be optional.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alert {
    id: String,
    pub(super) kind: AlertKind,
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
    time: Option<String>,
    project: Option<String>,
    branch: Option<String>,
    tool: Option<String>,
    reason: Option<String>,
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
    /// What `--alert-on` is if it is not given.
    pub const DEFAULT: [Self; 3] = [Self::SubagentError, Self::RunError, Self::Incomplete];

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
        let text = |attribute| span.attributes.text(attribute).or(span.context.text(attribute)).map(Into::into);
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
            time: Some(format!("{:.0}", span.end.timestamp())),
            project: text(Attribute::Project),
            branch: text(Attribute::Branch),
            tool: text(TOOL_NAME),
            reason: text(Attribute::ErrorReason),
        };
        // The default service name says nothing about whose run it is.
        alert.write_text(alert.job().filter(|job| **job != *span.service).cloned());
        alert
    }

    /// For a run that is still open. Its `tool_call_id` is that of the call that hangs or is repeated.
    pub fn of_stuck(Stuck { kind, agent, episode }: &Stuck, envelope: &Envelope, url: &TraceUrl) -> Self {
        let tool = agent.context.text(TOOL_NAME);
        let (kind, error_type, error) = match kind {
            StuckKind::Stalled { silence } => {
                let (silence, awaited) = (humantime::format_duration(*silence), tool.unwrap_or("the model"));
                (
                    AlertKind::Stalled,
                    "stalled",
                    format!("nothing was written for {silence}, while waiting for {awaited}"),
                )
            }
            StuckKind::Looping { times } => {
                let error = format!(
                    "the same {} call has failed {times} times, with no change between",
                    tool.unwrap_or_default()
                );
                (AlertKind::Looping, "looping", error)
            }
        };
        let base = Self::new(kind, agent, envelope, url);
        let (id, tool_call_id) =
            (format!("{}-{episode:016x}", base.id), agent.context.text(Attribute::CallId).map(Into::into));
        let place = base.place().cloned();
        let mut alert = Self { id, error, error_type: error_type.into(), tool_call_id, ..base };
        alert.write_text(place);
        alert
    }

    fn headline(&self) -> String {
        let agent = harmless(&self.agent_type);
        match self.kind {
            AlertKind::SubagentError => format!("Subagent {agent} failed"),
            AlertKind::RunError => format!("Run of {agent} failed"),
            AlertKind::Incomplete => format!("Run of {agent} was cut off"),
            AlertKind::Stalled => format!("Agent {agent} has stalled"),
            AlertKind::Looping => format!("Agent {agent} is looping"),
        }
    }

    fn job(&self) -> Option<&String> {
        ["k8s.job.name", "k8s.pod.name", "service.name"].iter().find_map(|key| self.resource.get(*key))
    }

    /// The job, if the text names it.
    fn place(&self) -> Option<&String> {
        self.job().filter(|job| self.text.starts_with(&format!("{} in {}", self.headline(), harmless(job))))
    }

    /// What happened, to whom and why.
    fn sentence(&self) -> String {
        let link = self.trace_url.as_ref().map(|url| format!(" {url}")).unwrap_or_default();
        self.text.strip_suffix(&link).unwrap_or(&self.text).to_owned()
    }

    fn write_text(&mut self, place: Option<String>) {
        let mut text = self.headline();
        text.extend(place.map(|place| format!(" in {}", harmless(&place))));
        text.extend(self.description.as_ref().map(|description| format!(" ({})", harmless(description))));
        text.extend([": ".to_owned(), harmless(&self.error)]);
        text.extend(self.trace_url.as_ref().map(|url| format!(" {url}")));
        self.text = text;
    }

    /// Removes what `policy` does not allow from an alert that was saved under a wider one.
    pub(super) fn narrow(&mut self, policy: &Policy) {
        if self.outcome == "error" {
            self.error = narrow_cause(&self.error, &self.error_type, policy);
        }
        self.description.take_if(|_| !policy.allows(Kind::Prompts));
        for place in [&mut self.project, &mut self.branch] {
            place.take_if(|place| policy.place(place).is_none());
        }
        self.write_text(self.place().cloned());
    }
}
