//! The names of the attributes that spans and their events can have, and their values.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::content::Text;

/// An identifier or label from the input: never conversation content, and cheap to clone.
pub type Name = Arc<str>;

const MAX_NAME_BYTES: usize = 256;

pub fn name(text: &str) -> Name {
    clip(text).into()
}

/// The part of `text` that a [`Name`] holds.
pub fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_NAME_BYTES)]
}

macro_rules! attributes {
    ($($variant:ident = $key:literal,)*) => {
        /// The state directory stores these by position, so new ones go last.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Attribute { $($variant,)* }

        impl Attribute {
            pub fn key(self) -> &'static str {
                match self { $(Self::$variant => $key,)* }
            }
        }
    };
}

attributes! {
    Description = "gen_ai.agent.description",
    Provider = "gen_ai.provider.name",
    InputMessages = "gen_ai.input.messages",
    OutputMessages = "gen_ai.output.messages",
    Summary = "tailspan.summary",
    AgentId = "tailspan.agent.id",
    Depth = "tailspan.agent.depth",
    Background = "tailspan.agent.background",
    TotalInputTokens = "tailspan.usage.input_tokens",
    TotalOutputTokens = "tailspan.usage.output_tokens",
    Format = "tailspan.format",
    Version = "tailspan.agent.version",
    Cost = "tailspan.cost.usd",
    Subagents = "tailspan.subagents.count",
    FailedSubagents = "tailspan.subagents.failed",
    TimeSource = "tailspan.time.source",
    Cwd = "tailspan.cwd",
    Project = "tailspan.project",
    Branch = "vcs.ref.head.name",
    CallId = "gen_ai.tool.call.id",
    Arguments = "gen_ai.tool.call.arguments",
    Result = "gen_ai.tool.call.result",
    Inferred = "tailspan.inferred",
    RequestModel = "gen_ai.request.model",
    ResponseModel = "gen_ai.response.model",
    ResponseId = "gen_ai.response.id",
    FinishReasons = "gen_ai.response.finish_reasons",
    InputTokens = "gen_ai.usage.input_tokens",
    OutputTokens = "gen_ai.usage.output_tokens",
    CacheReadTokens = "gen_ai.usage.cache_read.input_tokens",
    CacheCreationTokens = "gen_ai.usage.cache_creation.input_tokens",
    Continuation = "tailspan.continuation",
    Content = "content",
    Withheld = "tailspan.withheld",
    Attempt = "attempt",
    MaxRetries = "max_retries",
    ErrorStatus = "error_status",
    RetryDelay = "retry_delay_ms",
    Trigger = "trigger",
    TokensBefore = "pre_tokens",
    TokensAfter = "post_tokens",
    DeniedTool = "gen_ai.tool.name",
    HookName = "hook_name",
    HookEvent = "hook_event",
    HookOutcome = "outcome",
    ExitCode = "exit_code",
    ReasoningTokens = "gen_ai.usage.reasoning.output_tokens",
    CacheWrite1hTokens = "tailspan.cache_write_1h.input_tokens",
    CallCost = "tailspan.cost.stated_usd",
    ErrorReason = "tailspan.error.reason",
    HttpStatus = "http.response.status_code",
    OriginalModel = "original_model",
    FallbackModel = "fallback_model",
    McpServer = "server",
    Limit = "limit",
    RetractedMessages = "messages",
    AgentName = "gen_ai.agent.name",
    AgentVersion = "gen_ai.agent.version",
    InputValue = "input.value",
    OutputValue = "output.value",
    CacheWriteTokens = "gen_ai.usage.cache_write.input_tokens",
    EstimatedCost = "tailspan.cost.estimated_usd",
    MinimumCost = "tailspan.cost.minimum_usd",
    TotalEstimatedCost = "tailspan.usage.estimated_usd",
    Waited = "tailspan.waited.seconds",
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    Name(Name),
    Text(Text),
    Int(i64),
    Float(f64),
    Bool(bool),
    List(Vec<Name>),
}

impl Value {
    pub fn as_text(&self) -> Option<&Text> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Name(name) => Some(name),
            Self::Text(text) => Some(text.as_str()),
            _ => None,
        }
    }
}

impl From<Name> for Value {
    fn from(name: Name) -> Self {
        Self::Name(name)
    }
}

impl From<Text> for Value {
    fn from(text: Text) -> Self {
        Self::Text(text)
    }
}

impl From<u64> for Value {
    fn from(count: u64) -> Self {
        Self::Int(count.try_into().unwrap_or(i64::MAX))
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self::Float(number)
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

/// Attributes in the order in which they were first set, each at most once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attributes(Vec<(Attribute, Value)>);

impl Attributes {
    pub fn with_capacity(capacity: usize) -> Self {
        Self(Vec::with_capacity(capacity))
    }

    pub fn set(&mut self, attribute: Attribute, value: impl Into<Value>) {
        match self.0.iter_mut().find(|(known, _)| *known == attribute) {
            Some((_, old)) => *old = value.into(),
            None => self.0.push((attribute, value.into())),
        }
    }

    /// Leaves the attribute out where the input has no value for it.
    pub fn with(mut self, attribute: Attribute, value: Option<impl Into<Value>>) -> Self {
        if let Some(value) = value {
            self.set(attribute, value);
        }
        self
    }

    pub fn get(&self, attribute: Attribute) -> Option<&Value> {
        self.0.iter().find(|(known, _)| *known == attribute).map(|(_, value)| value)
    }

    pub fn text(&self, attribute: Attribute) -> Option<&str> {
        self.get(attribute)?.as_str()
    }

    pub fn count(&self, attribute: Attribute) -> Option<u64> {
        match self.get(attribute)? {
            Value::Int(count) => (*count).try_into().ok(),
            _ => None,
        }
    }

    pub fn number(&self, attribute: Attribute) -> Option<f64> {
        match self.get(attribute)? {
            Value::Float(number) => Some(*number),
            _ => None,
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &(Attribute, Value)> {
        self.0.iter()
    }

    /// An upper estimate of the bytes that these take in an OTLP protobuf request.
    pub fn weight(&self) -> usize {
        self.0.iter().map(|(attribute, value)| attribute.key().len() + 16 + value.as_str().map_or(24, str::len)).sum()
    }
}
