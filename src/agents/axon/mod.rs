//! Axon. Its documented thread entries and the logs that its runtime writes share an envelope and little else.

mod entry;
mod log;
mod thread;

pub use entry::Entry;
pub use log::LogReader;
pub use thread::ThreadReader;

use serde::{Deserialize, Serialize};

use crate::agents::Emitter;
use crate::model::attribute::{Attribute, Name};
use crate::model::content::{Kind, Policy, Text};
use crate::model::event::{Event, NodeId, Voice};

const MAIN_AGENT: &str = "axon";
/// Axon's subagents have no types.
const SUBAGENT: &str = "subagent";
/// Bounds the fragments that wait for the rest of their block.
const MAX_FRAGMENT_BYTES: usize = 1 << 20;

fn say(agent: NodeId, voice: Voice, words: &str, out: &mut Emitter) {
    let kind = match voice {
        Voice::Prompt => Kind::Prompts,
        Voice::Thinking | Voice::WithheldThinking => Kind::Thinking,
        Voice::Text => Kind::Text,
    };
    if !words.trim().is_empty() {
        out.emit(Event::ContentBlock { agent, voice, content: out.policy.text(kind, words), response: None });
    }
}

fn describe_command(call: NodeId, code: &str, out: &mut Emitter) {
    out.describe(call, Attribute::Summary, out.policy.summary(Kind::ToolInput, code));
    out.describe(call, Attribute::Arguments, out.policy.arguments(&serde_json::json!({ "code": code }).to_string()));
}

/// A text that arrives in pieces. A secret can span two of them, so it is redacted only as a whole.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Fragments {
    /// Ties the pieces of one text together.
    key: Option<Name>,
    /// The pieces so far, as the state directory may hold them.
    sealed: Option<Text>,
    #[serde(skip)]
    raw: String,
}

impl Fragments {
    fn push(&mut self, piece: &str) {
        if let Some(sealed) = self.sealed.take().filter(|_| self.raw.is_empty()) {
            self.raw.push_str(sealed.as_str());
        }
        self.raw.push_str(&piece[..piece.floor_char_boundary(MAX_FRAGMENT_BYTES.saturating_sub(self.raw.len()))]);
    }

    fn seal(&mut self, kind: Kind, policy: &Policy) {
        if !self.raw.is_empty() {
            self.sealed = policy.text(kind, &self.raw);
        }
    }

    fn take(&mut self) -> String {
        self.push("");
        std::mem::take(self).raw
    }
}
