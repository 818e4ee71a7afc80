//! What the tree keeps of each open span: ids, times and counts.

use serde::{Deserialize, Serialize};

use super::progress::Repeats;
use super::{SpanRef, TimeSource};
use crate::model::attribute::{Attributes, Name};
use crate::model::content::Text;
use crate::model::event::{Ending, ModelCall, NodeId, Tokens};
use crate::model::time::Time;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub trace: u128,
    pub service: Name,
    pub time_source: TimeSource,
    pub latest: Time,
    pub subagents: u64,
    pub failed_subagents: u64,
    pub stated_tokens: Option<Tokens>,
    pub stated_cost: Option<f64>,
    #[serde(default)]
    pub project: Option<Text>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub run: NodeId,
    pub parent: Option<NodeId>,
    pub span_id: u64,
    pub subject: Name,
    pub input_id: Option<Name>,
    /// How deep the agent is nested, or for a call, the agent that made it.
    pub depth: u64,
    pub start: Time,
    pub end: Time,
    pub ending: Option<Ending>,
    pub ended: bool,
    /// Numbers its children, for their ids.
    pub children: u64,
    pub usage: Sum,
    pub role: Role,
    /// The hash of a call's arguments, or 0 if they are not known.
    #[serde(default)]
    pub arguments_hash: u64,
    #[serde(default)]
    pub may_ask_person: Option<bool>,
}

impl Node {
    pub fn cover(&mut self, start: Time, end: Time) {
        self.start = self.start.min(start);
        self.end = self.end.max(end);
    }

    pub fn next_occurrence(&mut self) -> u64 {
        self.children += 1;
        self.children
    }

    pub fn agent(&mut self) -> Option<&mut Agent> {
        match &mut self.role {
            Role::Agent(agent) => Some(agent),
            Role::Call { .. } => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Role {
    Agent(Box<Agent>),
    Call {
        inferred: bool,
        #[serde(default)]
        background: bool,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Agent {
    /// Its call exists to run only this subagent, and so shares its outcome.
    pub sole: bool,
    pub background: bool,
    #[serde(rename = "witnessed")]
    pub all_calls_visible: bool,
    /// It has shown a sign of life, so its start is known.
    pub begun: bool,
    pub has_text: bool,
    pub link: Option<SpanRef>,
    /// When it last had all it needed to call the model.
    pub ready: Time,
    /// The model call that its latest line was about.
    pub chat: Option<Chat>,
    /// A few other model calls that may get more lines.
    pub other_chats: Vec<Chat>,
    /// The last few model calls that were sent.
    pub sent_chats: Vec<SentChat>,
    /// Numbers its model calls, for their ids.
    pub chats: u64,
    pub model: Option<Name>,
    pub provider: Option<Name>,
    /// The reason and HTTP status of a failure since its last answered model call.
    #[serde(default)]
    pub failure: Attributes,
    /// The number and size of the events that have not gone out on a continuation span.
    pub held_events: usize,
    pub held_bytes: usize,
    pub continuations: u64,
    pub last_tool: Option<Name>,
    pub repeats: Repeats,
    pub is_idle: bool,
}

/// An open model call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chat {
    pub call: ModelCall,
    pub start: Time,
    pub end: Time,
    /// Its place among the agent's model calls, or 0 until it has been given one.
    #[serde(default)]
    pub number: u64,
    /// If its span has been sent before: the output tokens that were counted then.
    #[serde(default)]
    pub counted: Option<u64>,
    /// Where the tree's contents hold its reply, once it has a part.
    #[serde(default)]
    pub reply: Option<NodeId>,
}

/// Enough of a sent model call to recognise a further line of it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SentChat {
    /// A hash of its key.
    pub key: u64,
    pub input: Option<u64>,
    pub output: u64,
}

/// The usage of the model calls under a node. A figure is `None` once any call lacks it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sum {
    pub input: Option<u64>,
    pub output: Option<u64>,
    #[serde(default)]
    pub stated_cost: Option<f64>,
    #[serde(default)]
    pub estimated_cost: Option<f64>,
    pub any_call: bool,
}

impl Sum {
    pub const ZERO: Self =
        Self { input: Some(0), output: Some(0), stated_cost: Some(0.0), estimated_cost: Some(0.0), any_call: false };
    pub const UNKNOWN: Self =
        Self { input: None, output: None, stated_cost: None, estimated_cost: None, any_call: false };

    pub fn add(&mut self, other: Self) {
        let plus = |a: Option<u64>, b: Option<u64>| a?.checked_add(b?);
        self.input = plus(self.input, other.input);
        self.output = plus(self.output, other.output);
        self.stated_cost = self.stated_cost.zip(other.stated_cost).map(|(a, b)| a + b);
        self.estimated_cost = self.estimated_cost.zip(other.estimated_cost).map(|(a, b)| a + b);
        self.any_call |= other.any_call;
    }
}
