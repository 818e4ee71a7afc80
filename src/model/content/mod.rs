//! Decides which words of a conversation are exported, and redacts and cuts them. Every [`Text`] is made here.

mod json;
mod message;
mod redact;

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use message::Part;
pub use redact::Redactor;

/// Jaeger on Badger fails a span with a longer value.
const MAX_VALUE_BYTES: usize = 60_000;
/// The limit on each string in arguments and errors when tool output is not exported: they can carry whole files.
const MAX_EXCERPT_BYTES: usize = 2_000;
const MAX_SUMMARY_BYTES: usize = 120;

/// Content that has been allowed, redacted and cut.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Text {
    text: Arc<str>,
    /// The length in bytes before it was cut, if it was.
    full_length: Option<u64>,
}

impl Text {
    fn cut(text: &str, limit: usize) -> Self {
        let full_length = (text.len() > limit).then_some(text.len() as u64);
        Self { text: text[..text.floor_char_boundary(limit)].into(), full_length }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn full_length(&self) -> Option<u64> {
        self.full_length
    }

    /// The opening, as one short line.
    pub fn summary(&self) -> Self {
        summarize(&self.text)
    }
}

fn summarize(text: &str) -> Text {
    let mut line = String::with_capacity(MAX_SUMMARY_BYTES);
    for word in text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()) {
        if !line.is_empty() {
            line.push(' ');
        }
        line.push_str(&word[..word.floor_char_boundary(2 * MAX_SUMMARY_BYTES)]);
        if line.len() > MAX_SUMMARY_BYTES {
            line.truncate(line.floor_char_boundary(MAX_SUMMARY_BYTES - '…'.len_utf8()));
            line.push('…');
            break;
        }
    }
    Text { text: line.into(), full_length: None }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Prompts,
    Thinking,
    Text,
    ToolInput,
    ToolOutput,
    Errors,
}

const KINDS: [(Kind, &str); 6] = [
    (Kind::Prompts, "prompts"),
    (Kind::Thinking, "thinking"),
    (Kind::Text, "text"),
    (Kind::ToolInput, "tool-input"),
    (Kind::ToolOutput, "tool-output"),
    (Kind::Errors, "errors"),
];

/// The value of `--content`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kinds(u8);

impl Kinds {
    const ALL: Self = Self((1 << KINDS.len()) - 1);

    fn contains(self, kind: Kind) -> bool {
        self.0 & 1 << kind as u8 != 0
    }

    pub fn covers(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }
}

impl Default for Kinds {
    fn default() -> Self {
        Self(Self::ALL.0 & !(1 << Kind::ToolOutput as u8))
    }
}

impl FromStr for Kinds {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        list.split(',').map(str::trim).try_fold(Self(0), |kinds, word| match word {
            "all" => Ok(Self::ALL),
            "none" => Ok(kinds),
            _ => match KINDS.iter().find(|(_, name)| *name == word) {
                Some((kind, _)) => Ok(Self(kinds.0 | 1 << *kind as u8)),
                None => Err(format!("`{word}` is no kind of content; give all, none or some of {}", Self::ALL)),
            },
        })
    }
}

impl fmt::Display for Kinds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<&str> = KINDS.iter().filter(|(kind, _)| self.contains(*kind)).map(|(_, name)| *name).collect();
        f.write_str(&if names.is_empty() { "none".to_owned() } else { names.join(",") })
    }
}

#[derive(Debug, Default)]
pub struct Policy {
    pub kinds: Kinds,
    pub redactor: Redactor,
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.kinds, if self.redactor.is_off() { " (not redacted)" } else { "" })
    }
}

impl Policy {
    pub fn allows(&self, kind: Kind) -> bool {
        self.kinds.contains(kind)
    }

    pub fn text(&self, kind: Kind, raw: &str) -> Option<Text> {
        let limit = if kind == Kind::Errors { self.excerpt_limit() } else { MAX_VALUE_BYTES };
        Some(Text::cut(&self.allowed(kind, raw)?, limit))
    }

    pub fn summary(&self, kind: Kind, raw: &str) -> Option<Text> {
        Some(summarize(&self.allowed(kind, raw)?))
    }

    /// A tool's arguments, from valid JSON to compact and still valid JSON.
    pub fn arguments(&self, raw: &str) -> Option<Text> {
        self.allows(Kind::ToolInput).then(|| json::shorten(raw, self.excerpt_limit(), &self.redactor))
    }

    /// A directory or branch, which is exported with any kind of content.
    pub fn place(&self, raw: &str) -> Option<Text> {
        (self.kinds.0 != 0 && !raw.is_empty()).then(|| Text::cut(&self.redactor.apply(raw), MAX_EXCERPT_BYTES))
    }

    fn allowed<'a>(&self, kind: Kind, raw: &'a str) -> Option<Cow<'a, str>> {
        (self.allows(kind) && !raw.trim().is_empty()).then(|| self.redactor.apply(raw))
    }

    fn excerpt_limit(&self) -> usize {
        if self.allows(Kind::ToolOutput) { MAX_VALUE_BYTES } else { MAX_EXCERPT_BYTES }
    }
}
