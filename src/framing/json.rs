//! Finds JSON records in bytes, whatever they are wrapped in: lines, an array, or a log with a prefix on each line.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::{self, Finder};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::model::time::Time;

pub const MAX_LINE_BYTES: usize = 256 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
/// Bounds the search for a whole record inside a torn line.
const MAX_RECORD_STARTS: usize = 256;
/// Bounds the search for a whole record among objects that open inside each other and never close.
const MAX_UNCLOSED: u8 = 8;
const MAX_PREFIX_BYTES: usize = 512;

/// A place in the input, between two frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Framer {
    lines: u64,
    in_array: bool,
    /// The rest of the line is being passed over.
    skipping: bool,
    /// Another record follows on the same line.
    #[serde(default)]
    mid_line: bool,
    /// The line up to which objects were found not to close, and how many of them there were.
    #[serde(default)]
    unclosed: (u64, u8),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Frame {
    pub piece: Piece,
    /// How many bytes it takes.
    pub length: usize,
    pub after: Framer,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Piece {
    Record {
        json: Range<usize>,
        prefix_time: Option<Time>,
    },
    Blank,
    /// Text that is not JSON.
    Text,
    /// The start of a record that never ends.
    Torn,
    Oversized,
}

enum Value {
    Whole(usize),
    /// Each with the number of lines that were read.
    Unfinished(usize),
    Broken(usize),
}

impl Framer {
    /// The number of the line that the next frame starts on.
    pub fn line(self) -> u64 {
        self.lines + 1
    }

    /// Whether the next frame ends with its line, and so cannot be known before that.
    pub fn needs_whole_line(self) -> bool {
        !self.in_array && !self.skipping && !self.mid_line
    }

    /// Passes over a line that is known to be too long.
    pub fn skip_line(self) -> Frame {
        Frame { piece: Piece::Oversized, length: 0, after: Self { skipping: true, in_array: false, ..self } }
    }

    /// The frame that `bytes` opens with, or `None` if that takes more bytes.
    ///
    /// A line that looks like one object is given unchecked, since its parser is about to check it. If that fails,
    /// ask again with `checked`.
    pub fn next(self, bytes: &[u8], at_end: bool, checked: bool) -> Option<Frame> {
        let first = *bytes.first()?;
        if self.skipping {
            let newline = memchr::memchr(b'\n', bytes);
            let after = Self { skipping: newline.is_none(), ..self };
            return Some(after.frame(Piece::Blank, bytes, newline.map_or(bytes.len(), |at| at + 1)));
        }
        if first != b'{'
            && let Some(frame) = self.separator(bytes)
        {
            return Some(frame);
        }
        let too_long = || (bytes.len() > MAX_LINE_BYTES).then(|| self.skip_line());
        if self.mid_line
            && !self.in_array
            && let Value::Whole(length) = measure(bytes)
        {
            return Some(self.record(bytes, 0..length));
        }
        if self.in_array && first == b'{' {
            match measure(bytes) {
                Value::Whole(length) => return Some(self.record(bytes, 0..length)),
                Value::Unfinished(_) if !at_end => return too_long(),
                Value::Unfinished(_) => {
                    return Some(Self { in_array: false, ..self }.frame(Piece::Torn, bytes, bytes.len()));
                }
                Value::Broken(_) => {}
            }
        }
        let Some(length) = memchr::memchr(b'\n', bytes).map(|at| at + 1).or(at_end.then_some(bytes.len())) else {
            return too_long();
        };
        if length > MAX_LINE_BYTES + 1 {
            return Some(self.skip_line());
        }
        let line = bytes[..length].trim_ascii_end();
        if first == b'{' && line.ends_with(b"}") && !checked && !self.in_array {
            let piece = Piece::Record { json: 0..line.len(), prefix_time: None };
            return Some(Frame { piece, length, after: Self { lines: self.lines + 1, mid_line: false, ..self } });
        }
        let unclosed = if self.lines < self.unclosed.0 { self.unclosed.1 } else { 0 };
        if line.ends_with(b"{") && memchr::memchr(b'{', line) == Some(line.len() - 1) && unclosed < MAX_UNCLOSED {
            let start = line.len() - 1;
            match measure(&bytes[start..]) {
                Value::Whole(length) if !self.in_array => return Some(self.record(bytes, start..start + length)),
                Value::Unfinished(_) if !at_end => return too_long(),
                Value::Unfinished(lines) | Value::Broken(lines) => {
                    let unclosed = (self.lines + lines as u64 - 1, unclosed + 1);
                    return Some(Self { unclosed, ..self }.search(bytes, line, length));
                }
                Value::Whole(_) => {}
            }
        }
        Some(self.search(bytes, line, length))
    }

    /// What stands between records. Zero bytes are what a writer leaves when its file is truncated under it.
    fn separator(self, bytes: &[u8]) -> Option<Frame> {
        let between = |byte: &&u8| byte.is_ascii_whitespace() || **byte == 0 || self.in_array && **byte == b',';
        let blank = bytes.iter().take_while(between).count();
        let (length, in_array) = match bytes {
            _ if blank > 0 => (blank, self.in_array),
            _ if bytes.starts_with(BYTE_ORDER_MARK) => (BYTE_ORDER_MARK.len(), self.in_array),
            [b']', ..] if self.in_array => (1, false),
            [b'[', rest @ ..] if matches!(rest.trim_ascii_start(), [b'{' | b']', ..]) => (1, true),
            [b'[', b'\r' | b'\n', ..] => (1, true),
            _ => return None,
        };
        Some(Self { in_array, ..self }.frame(Piece::Blank, bytes, length))
    }

    /// Looks for a record in a line that is not simply one.
    fn search(self, bytes: &[u8], line: &[u8], length: usize) -> Frame {
        let mut starts = memchr::memchr_iter(b'{', line)
            .filter(|start| line[start + 1..].trim_ascii_start().starts_with(b"\""))
            .take(MAX_RECORD_STARTS)
            .peekable();
        let first_start = starts.peek().copied();
        let record = starts.find_map(|start| match measure(&line[start..]) {
            Value::Whole(length) => {
                let stands_alone = start == 0 || matches!(line[start + length..].trim_ascii_start(), [] | [b'{', ..]);
                stands_alone.then_some(start..start + length)
            }
            _ => None,
        });
        let outside_array = Self { in_array: self.in_array && first_start.is_none(), ..self };
        match (record, first_start) {
            (_, Some(start))
                if line[..start].ends_with(b"[") && line.ends_with(b"]") && prefix_time(&line[..start]).is_some() =>
            {
                Self { in_array: true, ..self }.frame(Piece::Blank, bytes, start)
            }
            (Some(json), Some(start)) if json.start == start => outside_array.record(bytes, json),
            // Another line was written into the middle of this one.
            (Some(json), _) => outside_array.frame(Piece::Torn, bytes, json.start),
            (None, Some(_)) => outside_array.frame(Piece::Torn, bytes, length),
            (None, None) if line.ends_with(b"{") => self.frame(Piece::Torn, bytes, length),
            (None, None) if is_only_a_time(line) => self.frame(Piece::Blank, bytes, length),
            (None, None) => self.frame(Piece::Text, bytes, length),
        }
    }

    fn record(self, bytes: &[u8], json: Range<usize>) -> Frame {
        let (prefix_time, length) = (prefix_time(&bytes[..json.start]), json.end);
        self.frame(Piece::Record { json, prefix_time }, bytes, length)
    }

    fn frame(self, piece: Piece, bytes: &[u8], length: usize) -> Frame {
        let lines = self.lines + memchr::memchr_iter(b'\n', &bytes[..length]).count() as u64;
        let mid_line = matches!(piece, Piece::Record { .. }) && bytes.get(length) == Some(&b'{');
        Frame { piece, length, after: Self { lines, mid_line, ..self } }
    }

    /// The place after `bytes`, which another framing has read.
    pub fn after(self, bytes: &[u8]) -> Self {
        self.frame(Piece::Blank, bytes, bytes.len()).after
    }
}

fn measure(bytes: &[u8]) -> Value {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<IgnoredAny>();
    match values.next() {
        Some(Ok(_)) => Value::Whole(values.byte_offset()),
        // A number that is cut off is reported as a wrong number, not as the end of the input.
        Some(Err(error)) if !error.is_eof() && !ends_at(bytes, &error) => Value::Broken(error.line().max(1)),
        Some(Err(error)) => Value::Unfinished(error.line().max(1)),
        None => Value::Unfinished(1),
    }
}

fn ends_at(bytes: &[u8], error: &serde_json::Error) -> bool {
    let last_line = memchr::memrchr(b'\n', bytes).map_or(bytes.len(), |at| bytes.len() - at - 1);
    error.column() == last_line && error.line() == memchr::memchr_iter(b'\n', bytes).count() + 1
}

fn prefix_time(prefix: &[u8]) -> Option<Time> {
    let prefix = String::from_utf8_lossy(&prefix[..prefix.len().min(MAX_PREFIX_BYTES)]);
    prefix.split([' ', '\t', '[', ']', '\u{feff}']).find_map(Time::parse)
}

/// A blank line, as a log with timestamps shows it.
fn is_only_a_time(line: &[u8]) -> bool {
    str::from_utf8(line).is_ok_and(|line| Time::parse(line).is_some())
}

/// A record's text. Half a surrogate pair, which JSON allows and Rust's strings do not, becomes U+FFFD.
pub fn to_text(json: &[u8]) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Finder> = LazyLock::new(|| memmem::Finder::new(br"\u"));
    let surrogate = |at: usize| match json.get(at..at + 4)? {
        [b'\\', b'u', b'd' | b'D', b'8' | b'9' | b'a' | b'b' | b'A' | b'B'] => Some(Half::High),
        [b'\\', b'u', b'd' | b'D', b'c'..=b'f' | b'C'..=b'F'] => Some(Half::Low),
        _ => None,
    };
    let mut bytes = Cow::Borrowed(json);
    let mut paired = None;
    for at in ESCAPE.find_iter(json).filter(|at| at + 6 <= json.len()) {
        let Some(half) = surrogate(at).filter(|_| paired != Some(at)) else { continue };
        let is_escaped_backslash = json[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
        match (half, surrogate(at + 6)) {
            _ if is_escaped_backslash => {}
            (Half::High, Some(Half::Low)) => paired = Some(at + 6),
            _ => bytes.to_mut()[at + 2..at + 6].copy_from_slice(b"fffd"),
        }
    }
    match bytes {
        Cow::Borrowed(bytes) => {
            simdutf8::basic::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::from)
        }
        Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
    }
}

enum Half {
    High,
    Low,
}
