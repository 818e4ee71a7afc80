//! Reads an input record by record, finding out its format on the way.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::detect::{Detected, detect};
use super::{Format, Record};
use crate::framing::json::{Framer, MAX_LINE_BYTES, Piece, to_text};
use crate::model::time::Time;

/// Where reading stands in one input.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Bookmark {
    framer: Framer,
    pub format: Option<Format>,
    /// The conversation of the latest record.
    pub conversation: Option<u64>,
    /// Why nothing has been read, while there is no `format`.
    pub unread: Unread,
    /// The lines that were skipped, and the number of the first.
    pub skipped: u32,
    pub first_skipped: u32,
}

pub enum Next<'a> {
    Record {
        record: &'a Record<'a>,
        format: Format,
        prefix_time: Option<Time>,
        bytes: usize,
    },
    /// A request that `--output` wrote.
    Otlp(&'a str),
    /// JSON that does not say which format this is.
    Unknown,
    Flaw(Flaw),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    NotJson,
    Torn,
    Oversized,
    NotOtlp,
}

impl fmt::Display for Flaw {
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
pub enum Unread {
    #[default]
    Empty,
    Text,
    BrokenJson,
    OtherJson,
    Oversized,
    Otlp,
    Binary,
    Compressed,
    Utf16,
}

impl Unread {
    /// What the first bytes of an input rule out.
    pub fn by_opening(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [b'{' | b'[', 0, ..] | [0, b'{' | b'[', 0, ..] => Some(Self::Utf16),
            [0x1F, 0x8B, ..] | [b'P', b'K', 3, 4, ..] | [0x28, 0xB5, 0x2F, 0xFD, ..] => Some(Self::Compressed),
            _ => bytes.iter().take(64).skip_while(|byte| **byte == 0).any(|byte| *byte == 0).then_some(Self::Binary),
        }
    }
}

impl fmt::Display for Unread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Empty => "it is empty",
            Self::Text => "it is text, not JSON",
            Self::BrokenJson => "its JSON is cut off, or spread over several lines that each have a prefix; remove a prefix with `cut`",
            Self::OtherJson => "its JSON holds no agent's events at the top level; if they are wrapped in something, unwrap them, as with `jq -c`",
            Self::Oversized => return Flaw::Oversized.fmt(f),
            Self::Otlp => "it holds finished spans, which only `tailspan export FILE` sends on",
            Self::Binary => "it is not text",
            Self::Compressed => "it is compressed; unpack it first",
            Self::Utf16 => "it is UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`",
        })
    }
}

impl Bookmark {
    /// The number of the line that comes next.
    pub fn line(&self) -> u64 {
        self.framer.line()
    }

    pub fn needs_whole_line(&self) -> bool {
        self.framer.needs_whole_line()
    }

    /// Whether a last line that lacks its newline is a whole record all the same.
    pub fn ends_in_record(&self, bytes: &[u8]) -> bool {
        self.framer.next(bytes, true, true).is_some_and(|frame| matches!(frame.piece, Piece::Record { .. }))
    }

    /// For a line that is known to be too long without being held.
    pub fn skip_line(&mut self) {
        self.framer = self.framer.skip_line().after;
    }

    /// Offers what `bytes` opens with to `take`, and moves past it if that answers `Ok`. Gives how many bytes it
    /// moved, or `None` if it needs more. `forced` is the format that the user named.
    pub fn next<Refusal>(
        &mut self,
        bytes: &[u8],
        at_end: bool,
        forced: Option<Format>,
        mut take: impl FnMut(&mut Self, Next) -> Result<(), Refusal>,
    ) -> Result<Option<usize>, Refusal> {
        let mut checked = false;
        loop {
            let Some(frame) = self.framer.next(bytes, at_end, checked) else { return Ok(None) };
            let flaw = match frame.piece {
                Piece::Blank => None,
                Piece::Text => Some(Flaw::NotJson),
                Piece::Torn => Some(Flaw::Torn),
                Piece::Oversized => Some(Flaw::Oversized),
                Piece::Record { json, prefix_time } => {
                    match self.offer(&to_text(&bytes[json]), prefix_time, forced, &mut take) {
                        Ok(taken) => taken.map(|()| None)?,
                        Err(_) if checked => Some(Flaw::Torn),
                        Err(_) => {
                            checked = true;
                            continue;
                        }
                    }
                }
            };
            if let Some(flaw) = flaw {
                take(self, Next::Flaw(flaw))?;
            }
            self.framer = frame.after;
            return Ok(Some(frame.length));
        }
    }

    fn offer<Taken>(
        &mut self,
        json: &str,
        prefix_time: Option<Time>,
        forced: Option<Format>,
        mut take: impl FnMut(&mut Self, Next) -> Taken,
    ) -> serde_json::Result<Taken> {
        let format = match self.format {
            Some(format) => format,
            None => match (detect(json)?, forced) {
                (Some(Detected::Otlp), _) => return Ok(take(self, Next::Otlp(json))),
                (Some(Detected::Agent(detected)), _) => forced.unwrap_or(detected),
                (None, _) => return Ok(take(self, Next::Unknown)),
            },
        };
        let record = format.parse(json)?;
        Ok(take(self, Next::Record { record: &record, format, prefix_time, bytes: json.len() }))
    }
}
