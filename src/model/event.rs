//! What a reader tells the span tree. Nothing here knows which agent is being traced.
//!
//! A reader gives each agent invocation and tool call a [`NodeId`], and emits events about these nodes:
//!
//! ```text
//! RunStarted(main), ContentBlock(Prompt)
//!   ModelCall, ContentBlock(Thinking), CallStarted(call), ModelCallEnded
//!   Briefed(call), SubagentStarted(sub, call), AllCallsVisible(sub)
//!     ModelCall, ContentBlock(Text), ModelCallEnded
//!   Active(sub), OutcomeSet(sub), Ended(sub)
//!   Active(call), OutcomeSet(call), Ended(call)
//!   ModelCall, ContentBlock(Text), ModelCallEnded
//! Active(main), OutcomeSet(main), Ended(main)
//! ```
//!
//! An event happens at the time of its line, unless [`Event::At`] comes before it. A span is sent once, so a node
//! must stay open for as long as a later line can add to it. Its end time does not depend on when it is ended.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::attribute::{Attribute, Attributes, Name, Value};
use crate::model::content::Text;
use crate::model::time::Time;

/// How deep subagents may nest.
pub const MAX_DEPTH: u64 = 1_000;

/// A reader's handle for an agent invocation or a tool call, unique in its conversation.
/// A run goes by the handle of its main agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u64);

impl NodeId {
    /// Uses `self` as a counter, and gives a handle that it has not given before.
    pub fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

/// One thing that happened. An event about a node whose span has been sent is ignored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// Opens a trace and its root. `name` is the agent program's name, and the default `service.name`.
    /// The trace id is a hash of the format and `seed`, so `seed` must be unique among all conversations.
    /// Without one, the conversation's id and the run's number are used. A run that starts `mid_run`, with no
    /// prompt of its own, links to the run before it.
    RunStarted { agent: NodeId, name: Name, seed: Option<Name>, mid_run: bool },
    /// Opens a tool call. `agent` is its parent: an agent, or another call for what a script ran inside that call.
    /// `id` is the input's own. A call directly under an agent is part of that agent's current model call.
    CallStarted { call: NodeId, agent: NodeId, tool: Name, id: Option<Name> },
    /// Opens a call that the input implies but does not show, as the parent of a subagent that has none.
    /// `seed` tells it from the agent's other such calls.
    CallInferred { call: NodeId, agent: NodeId, tool: Name, seed: Name },
    /// The line of an inferred call arrived after all, and names the tool.
    CallConfirmed { call: NodeId, tool: Name },
    /// What a call asks of the subagent that it may start. The subagent gets the description, and the prompt too
    /// unless its own first event is a prompt.
    Briefed { call: NodeId, description: Option<Text>, prompt: Option<Text> },
    /// Opens a subagent of the type `name`. It starts with its first event, or with its call if that is no prompt.
    /// `sole` says that the call exists to run this one subagent, and so fails or is interrupted with it.
    SubagentStarted { agent: NodeId, call: NodeId, name: Name, sole: bool },
    /// The input's own id for an agent or a call. A subagent with the id of an earlier one links to it.
    Identified { node: NodeId, id: Name },
    /// The subagent, or the call, stays open when its parent ends. Only the end of the run ends it too.
    Backgrounded { agent: NodeId },
    /// The input shows every model call of this subagent, so their sum is its usage. Without this event, neither
    /// the subagent nor any agent above it has summed totals.
    #[serde(rename = "Witnessed")]
    AllCallsVisible { agent: NodeId },
    /// Sets an attribute of the node's span. The last value stands. An agent's `Provider` also goes on its model
    /// calls, and a root's `Project` on every span of the run that is sent from then on.
    Described { node: NodeId, attribute: Attribute, value: Value },
    /// A whole prompt, thought or text, as an event of the agent's span. Thoughts and texts are also part of the
    /// agent's current model call, so emit [`Event::ModelCall`] first. `content` is `None` when that kind of content
    /// is not exported. `response` is the API's id of the reply.
    #[serde(rename = "Said")]
    ContentBlock { agent: NodeId, voice: Voice, content: Option<Text>, response: Option<Name> },
    /// The final answer as someone else repeats it. A subagent with no text of its own gets it as its text.
    Reported { agent: NodeId, answer: Option<Text> },
    /// A retry, a compaction or the like, as an event of the agent's span.
    Noted { agent: NodeId, note: Note, attributes: Attributes },
    /// The agent's next model call starts no earlier than now. A prompt and a tool's result imply this.
    Ready { agent: NodeId },
    /// Opens the model call with this key, or adds to it, and makes it the agent's current one. Lines of several
    /// calls may alternate or repeat: each key gives one span and is counted once.
    ModelCall { agent: NodeId, call: ModelCall },
    /// Sends the current model call. Emit it as soon as the call's blocks and counts are all in. Without it, the
    /// call waits for the agent's next one. A failure goes to the current call if that is `pending`, and is
    /// otherwise a call of its own that got no answer.
    ModelCallEnded { agent: NodeId, ending: Ending },
    /// The node lasts at least until now. On a call, this is the time of its result.
    Active { node: NodeId },
    /// How the node ends if nothing more happens; `None` while it is at work. The last one stands.
    #[serde(rename = "Judged")]
    OutcomeSet { node: NodeId, ending: Option<Ending> },
    /// Ends the node and all under it that is not in the background. What has no outcome by then is `interrupted`
    /// or `unknown` under a node that is, and else `incomplete`. A run that was `ok` is `incomplete` if a subagent
    /// becomes so here. The span is sent once its children have ended.
    Ended { node: NodeId },
    /// Usage and dollars that the input states for a run with all under it, added to what it stated before.
    /// They take the place of the sum of the model calls.
    #[serde(rename = "Spent")]
    UsageReported { run: NodeId, tokens: Option<Tokens>, cost: Option<f64> },
    /// The events that follow from this line happened at this time, not at the line's.
    At(Time),
    /// A stated duration that ends now. It only matters where the input has no times.
    Lasted { node: NodeId, duration: Duration },
    /// The input has moved on from the agent's reply. Sends the current model call if that has a finish reason and
    /// an output count. This is for formats that put the finish reason on each line of a reply.
    ReplyWritten { agent: NodeId },
    /// A hash of a call's arguments, by which a loop is found even if they are not exported. Emit it before them.
    Fingerprinted { call: NodeId, hash: u64 },
    /// Whether a call may be waiting for a person, so that silence is no stall. On a run, it holds for the calls that
    /// say nothing else. Without it, they may be unless the format is headless.
    MayAskPerson { node: NodeId, may_ask: bool },
    /// The agent has ended its turn, whatever it has left open. Its silence is no stall until its next prompt or reply.
    Idle { agent: NodeId },
    /// The current model call was given up in mid-reply, and gets no span. What it had said stays the agent's.
    ModelCallDropped { agent: NodeId },
    /// The next run begins now, although it is opened only at the line that gives it a seed.
    RunAnnounced,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Voice {
    Prompt,
    Thinking,
    WithheldThinking,
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Note {
    ApiRetry,
    Compaction,
    PermissionDenied,
    Hook,
    ModelFallback,
    Refusal,
    /// Earlier output of the agent was withdrawn.
    Retraction,
    RateLimit,
    McpServerFailed,
    CompactionFailed,
    /// The provider searched the web in the course of a model call.
    WebSearch,
}

/// What one line says of a model call. A later line's values replace an earlier one's, and are never added to them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ModelCall {
    /// The same on all lines of one call, and different for each call of the agent. The reader may make it up.
    /// With `None`, the line is a call of its own.
    pub key: Option<Name>,
    /// The API's id of the reply.
    pub response: Option<Name>,
    pub model: Option<Name>,
    pub finish_reason: Option<Name>,
    pub usage: Usage,
    /// The dollars that the agent states for this call. A run's cost is their sum, if every answered call has one.
    pub cost: Option<f64>,
    /// The request is out and no whole reply has come back. A call that stays so adds nothing to the totals,
    /// whereas an answered call with no counts makes them unknown.
    pub pending: bool,
    /// The line was written some time after the reply, so it does not move the end of a call that is open.
    pub late: bool,
    /// How long the call took. It sets the start on a call's first line, and on a `late` one.
    pub duration: Option<Duration>,
    /// The model that was asked for, where that is not `model`.
    pub request_model: Option<Name>,
    /// A finished call that the provider made inside the agent's open one, which goes on. Its key is new.
    pub nested: bool,
}

/// Final counts only: a placeholder is `None`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// Includes `cache_read` and `cache_creation`.
    pub input: Option<u64>,
    /// Includes `reasoning`.
    pub output: Option<u64>,
    pub cache_read: Option<u64>,
    pub cache_creation: Option<u64>,
    /// The part of `cache_creation` that is kept for an hour, at a higher price.
    pub cache_creation_1h: Option<u64>,
    pub reasoning: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
}

impl Tokens {
    /// What was added to a running total since `earlier`. `None` if it has fallen.
    pub fn since(self, earlier: Self) -> Option<Self> {
        Some(Self { input: self.input.checked_sub(earlier.input)?, output: self.output.checked_sub(earlier.output)? })
    }

    pub fn plus(self, other: Self) -> Self {
        Self { input: self.input.saturating_add(other.input), output: self.output.saturating_add(other.output) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Ok,
    /// The input states a failure.
    Error(ErrorType, Option<Text>),
    /// A person, a hook or its parent stopped it.
    Interrupted,
    /// It was at work when its input ended.
    Incomplete,
    /// It ended, and the input cannot say how. This is no failure.
    Unknown,
    /// It is still at work. Only previews of open spans have this, and no reader emits it.
    Running,
}

impl Ending {
    /// The value of `tailspan.outcome`.
    pub fn outcome(&self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Error(..) => "error",
            Self::Interrupted => "interrupted",
            Self::Incomplete => "incomplete",
            Self::Unknown => "unknown",
            Self::Running => "running",
        }
    }

    /// The value of `error.type`, for the endings that are failures.
    pub fn error_type(&self) -> Option<&'static str> {
        match self {
            Self::Ok | Self::Interrupted | Self::Unknown | Self::Running => None,
            Self::Incomplete => Some("incomplete"),
            Self::Error(ErrorType::Api, _) => Some("api_error"),
            Self::Error(ErrorType::MaxTurns, _) => Some("max_turns"),
            Self::Error(ErrorType::Tool, _) => Some("tool_error"),
            Self::Error(ErrorType::PermissionDenied, _) => Some("permission_denied"),
            Self::Error(ErrorType::Other, _) => Some("_OTHER"),
            Self::Error(ErrorType::MaxBudget, _) => Some("max_budget"),
            Self::Error(ErrorType::InvalidOutput, _) => Some("invalid_output"),
        }
    }

    pub fn is_failure(&self) -> bool {
        self.error_type().is_some()
    }

    /// Why it failed: in the input's words where those are exported, else in ours.
    pub fn cause(&self) -> Option<&str> {
        match self {
            Self::Ok | Self::Interrupted | Self::Unknown | Self::Running => None,
            Self::Incomplete => Some("the input ended while this was still at work"),
            Self::Error(_, Some(message)) => Some(message.as_str()),
            Self::Error(ErrorType::Api, None) => Some("the model call failed"),
            Self::Error(ErrorType::MaxTurns, None) => Some("stopped at its turn limit"),
            Self::Error(ErrorType::Tool, None) => Some("the tool failed"),
            Self::Error(ErrorType::PermissionDenied, None) => Some("permission was denied"),
            Self::Error(ErrorType::Other, None) => Some("failed"),
            Self::Error(ErrorType::MaxBudget, None) => Some("stopped at its budget"),
            Self::Error(ErrorType::InvalidOutput, None) => Some("the model gave no valid output"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorType {
    Api,
    MaxTurns,
    Tool,
    PermissionDenied,
    Other,
    MaxBudget,
    InvalidOutput,
}
