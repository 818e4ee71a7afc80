//! Splits bytes into records, and says why some bytes are none.

pub mod container;
pub mod json;

use std::borrow::Cow;
use std::fmt;

use json::{Framer, MAX_LINE_BYTES};
use serde::{Deserialize, Serialize};

/// What reading has found out about one input so far. It is saved with the input's position.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DecoderState {
    pub framer: Framer,
    /// The name of the input's format, once a record has shown it.
    pub format: Option<Cow<'static, str>>,
    /// The key of the latest record's conversation.
    pub conversation: Option<u64>,
    /// Why nothing has been read, while there is no `format`.
    #[serde(rename = "unread")]
    pub skip_reason: SkipReason,
    /// How many lines were skipped, and the number of the first.
    pub skipped: u32,
    pub first_skipped: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineError {
    NotJson,
    Torn,
    Oversized,
    NotOtlp,
}

impl fmt::Display for LineError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotJson => f.write_str("it is not JSON"),
            Self::Torn => f.write_str("its JSON is cut off or broken"),
            Self::NotOtlp => f.write_str("it is no valid OTLP/JSON"),
            Self::Oversized => write!(f, "it is over the limit of {} MiB a line", MAX_LINE_BYTES >> 20),
        }
    }
}

/// Why an input gave no events, from the vaguest reason to the most telling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SkipReason {
    #[default]
    Empty,
    Text,
    BrokenJson,
    OtherJson,
    Oversized,
    OtherAgent,
    Otlp,
    Binary,
    Compressed,
    Utf16,
}

impl SkipReason {
    /// What the first bytes of an input rule out.
    pub fn by_opening(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [b'{' | b'[', 0, ..] | [0, b'{' | b'[', 0, ..] => Some(Self::Utf16),
            [0x1F, 0x8B, ..] | [b'P', b'K', 3, 4, ..] | [0x28, 0xB5, 0x2F, 0xFD, ..] => Some(Self::Compressed),
            _ => bytes.iter().take(64).skip_while(|byte| **byte == 0).any(|byte| *byte == 0).then_some(Self::Binary),
        }
    }
}

impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Empty => "it is empty",
            Self::Text => "it is text, not JSON",
            Self::BrokenJson => "its JSON is cut off, or spread over several lines that each have a prefix; remove a prefix with `cut`",
            Self::OtherJson => "its JSON holds no agent's events at the top level; if they are wrapped in something, unwrap them, as with `jq -c`",
            Self::Oversized => return LineError::Oversized.fmt(f),
            Self::OtherAgent => "it is from an agent that --agent leaves out",
            Self::Otlp => "it holds finished spans, which only `tailspan export FILE` sends on",
            Self::Binary => "it is not text",
            Self::Compressed => "it is compressed; unpack it first",
            Self::Utf16 => "it is UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`",
        })
    }
}
