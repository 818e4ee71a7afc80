//! The neutral vocabulary between `format` and `trace`. Nothing here knows which agent is being traced.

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

/// One thing that happened. An event about a node that is not open is ignored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// `seed` names the run's first line. A run that picks up `mid_run` links to the run before it.
    RunStarted {
        agent: NodeId,
        name: Name,
        seed: Option<Name>,
        mid_run: bool,
    },
    CallStarted {
        call: NodeId,
        agent: NodeId,
        tool: Name,
        id: Option<Name>,
    },
    /// A call that the input implies but does not show. `seed` tells it from the agent's other such calls.
    CallInferred {
        call: NodeId,
        agent: NodeId,
        tool: Name,
        seed: Name,
    },
    /// The line of an inferred call arrived after all.
    CallConfirmed {
        call: NodeId,
        tool: Name,
    },
    /// What a call asks of the subagent that it may start.
    Briefed {
        call: NodeId,
        description: Option<Text>,
        prompt: Option<Text>,
    },
    /// `sole` says that the call exists to run this one subagent, and so shares its outcome.
    SubagentStarted {
        agent: NodeId,
        call: NodeId,
        name: Name,
        sole: bool,
    },
    /// The input's own id. A subagent with the id of an earlier one continues it.
    Identified {
        node: NodeId,
        id: Name,
    },
    /// The subagent may outlive its call and its parent.
    Backgrounded {
        agent: NodeId,
    },
    /// The input shows every model call of this subagent, so their sum is its usage.
    #[serde(rename = "Witnessed")]
    AllCallsVisible {
        agent: NodeId,
    },
    Described {
        node: NodeId,
        attribute: Attribute,
        value: Value,
    },
    /// A block. It has no `content` when that kind of content is not exported.
    #[serde(rename = "Said")]
    ContentBlock {
        agent: NodeId,
        voice: Voice,
        content: Option<Text>,
        response: Option<Name>,
    },
    /// The final answer as someone else repeats it. A subagent with no text of its own gets it as its text.
    Reported {
        agent: NodeId,
        answer: Option<Text>,
    },
    Noted {
        agent: NodeId,
        note: Note,
        attributes: Attributes,
    },
    /// The agent's next model call starts no earlier than now.
    Ready {
        agent: NodeId,
    },
    /// Adds to the agent's open model call, or ends that and opens another if the key differs.
    ModelCall {
        agent: NodeId,
        call: ModelCall,
    },
    ModelCallEnded {
        agent: NodeId,
        ending: Ending,
    },
    /// The node lasts at least until now.
    Active {
        node: NodeId,
    },
    /// How the node ends if nothing more happens; `None` while it is at work.
    #[serde(rename = "Judged")]
    OutcomeSet {
        node: NodeId,
        ending: Option<Ending>,
    },
    /// Ends the node and all that depends on it. Its span follows once its children have ended.
    Ended {
        node: NodeId,
    },
    /// Usage that the input states for a run with all under it, to be added to what it stated before.
    #[serde(rename = "Spent")]
    UsageReported {
        run: NodeId,
        tokens: Option<Tokens>,
        cost: Option<f64>,
    },
    /// The events that follow from this line happened at this time, not at the line's.
    At(Time),
    /// A stated duration that ends now. It only matters where the input has no times.
    Lasted {
        node: NodeId,
        duration: Duration,
    },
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
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ModelCall {
    /// Tells this call's lines from the next call's.
    pub key: Option<Name>,
    pub response: Option<Name>,
    pub model: Option<Name>,
    pub finish_reason: Option<Name>,
    pub usage: Usage,
    /// The request is out and nothing has come back.
    pub pending: bool,
    /// For a call that the input shows only once it is over.
    pub duration: Option<Duration>,
}

/// Final counts only: a placeholder is `None`. `input` includes both cache counts.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub input: Option<u64>,
    pub output: Option<u64>,
    pub cache_read: Option<u64>,
    pub cache_creation: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
}

impl Tokens {
    pub fn plus(self, other: Self) -> Self {
        Self { input: self.input.saturating_add(other.input), output: self.output.saturating_add(other.output) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Ok,
    Error(ErrorType, Option<Text>),
    Interrupted,
    Incomplete,
}

impl Ending {
    /// The value of `tailspan.outcome`.
    pub fn outcome(&self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Error(..) => "error",
            Self::Interrupted => "interrupted",
            Self::Incomplete => "incomplete",
        }
    }

    /// The value of `error.type`, for the endings that are failures.
    pub fn error_type(&self) -> Option<&'static str> {
        match self {
            Self::Ok | Self::Interrupted => None,
            Self::Incomplete => Some("incomplete"),
            Self::Error(ErrorType::Api, _) => Some("api_error"),
            Self::Error(ErrorType::MaxTurns, _) => Some("max_turns"),
            Self::Error(ErrorType::Tool, _) => Some("tool_error"),
            Self::Error(ErrorType::PermissionDenied, _) => Some("permission_denied"),
            Self::Error(ErrorType::Other, _) => Some("_OTHER"),
        }
    }

    pub fn is_failure(&self) -> bool {
        self.error_type().is_some()
    }

    /// Why it failed: in the input's words where those are exported, else in ours.
    pub fn cause(&self) -> Option<&str> {
        match self {
            Self::Ok | Self::Interrupted => None,
            Self::Incomplete => Some("the input ended while this was still at work"),
            Self::Error(_, Some(message)) => Some(message.as_str()),
            Self::Error(ErrorType::Api, None) => Some("the model call failed"),
            Self::Error(ErrorType::MaxTurns, None) => Some("stopped at its turn limit"),
            Self::Error(ErrorType::Tool, None) => Some("the tool failed"),
            Self::Error(ErrorType::PermissionDenied, None) => Some("permission was denied"),
            Self::Error(ErrorType::Other, None) => Some("failed"),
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
}
