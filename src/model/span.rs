//! A finished span, as every sink receives it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::model::attribute::{Attribute, Attributes, Name};
use crate::model::event::{Ending, Note};
use crate::model::time::Time;

/// Resource attributes that only one input has.
pub type Resource = Option<Arc<BTreeMap<String, String>>>;

/// It is never stored. `Deserialize` is for `store::v1`, which fills it by field name from an old outbox.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Span {
    /// The run's own trace id. Nesting under `TRACEPARENT` happens at sending.
    pub trace: u128,
    pub id: u64,
    pub parent: Option<u64>,
    pub kind: SpanKind,
    /// The agent type, tool or model: what follows the operation in the span's name.
    pub subject: Name,
    pub conversation: Name,
    /// The main agent's name, which is the default `service.name`.
    pub service: Name,
    pub start: Time,
    pub end: Time,
    pub ending: Ending,
    pub attributes: Attributes,
    pub events: Vec<SpanEvent>,
    /// For a subagent, the input's id of the call that started it.
    pub call_id: Option<Name>,
    /// The earlier invocation that this one continues.
    pub link: Option<SpanRef>,
    /// The resource attributes of its input.
    #[serde(skip)]
    pub resource: Resource,
    /// What only an alert says of an agent: its run's project and branch, and its last or current tool call.
    #[serde(skip)]
    pub context: Attributes,
    /// Its encoding, if the thread that made it has written that. Its events and attributes may then be gone.
    #[serde(skip)]
    pub protobuf: Option<Bytes>,
}

/// `gen_ai.tool.name`, as it stands in [`Span::context`].
pub const TOOL_NAME: Attribute = Attribute::DeniedTool;

/// An agent that is getting nowhere. Its run stays open.
#[derive(Debug)]
pub struct Stuck {
    pub kind: StuckKind,
    /// Its span so far, without events.
    pub agent: Span,
    /// Tells this time from the other times that the agent is stuck.
    pub episode: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum StuckKind {
    Stalled { silence: Duration },
    Looping { times: u32 },
}

impl Span {
    pub fn is_root(&self) -> bool {
        self.parent.is_none()
    }

    pub fn is_subagent(&self) -> bool {
        self.kind == SpanKind::Agent && !self.is_root()
    }

    /// Whether its run's trace id starts with these hexadecimal digits.
    pub fn is_in_run(&self, prefix: &str) -> bool {
        format!("{:032x}", self.trace).starts_with(prefix)
    }

    pub fn summary(&self) -> Option<&str> {
        self.attributes.text(Attribute::Summary)
    }

    /// An upper estimate of the bytes that it takes in an OTLP protobuf request.
    pub fn weight(&self) -> usize {
        let names = 2 * self.subject.len() + self.conversation.len() + self.ending.cause().map_or(0, str::len);
        400 + names + self.attributes.weight() + self.events.iter().map(SpanEvent::weight).sum::<usize>()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum SpanKind {
    Agent,
    Tool,
    Chat,
    /// Carries the older events of an agent that has too many for one span.
    Continued,
}

impl SpanKind {
    /// The first word of the span's name.
    pub fn operation(self) -> &'static str {
        match self {
            Self::Agent => "invoke_agent",
            Self::Tool => "execute_tool",
            Self::Chat => "chat",
            Self::Continued => "continued",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpanRef {
    pub trace: u128,
    pub span: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpanEvent {
    pub name: EventName,
    pub time: Time,
    pub attributes: Attributes,
}

impl SpanEvent {
    pub fn weight(&self) -> usize {
        40 + self.attributes.weight()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventName {
    Prompt,
    Thinking,
    Text,
    Note(Note),
}

impl EventName {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Prompt => "prompt",
            Self::Thinking => "thinking",
            Self::Text => "text",
            Self::Note(Note::ApiRetry) => "api_retry",
            Self::Note(Note::Compaction) => "compaction",
            Self::Note(Note::PermissionDenied) => "permission_denied",
            Self::Note(Note::Hook) => "hook",
            Self::Note(Note::ModelFallback) => "model_fallback",
            Self::Note(Note::Refusal) => "refusal",
            Self::Note(Note::Retraction) => "retraction",
            Self::Note(Note::RateLimit) => "rate_limit",
            Self::Note(Note::McpServerFailed) => "mcp_server_failed",
            Self::Note(Note::CompactionFailed) => "compaction_failed",
            Self::Note(Note::WebSearch) => "web_search",
        }
    }
}
