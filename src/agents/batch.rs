//! Turns a chunk of bytes into parsed records. It needs no reader, so any thread can do it.

use std::borrow::Cow;

use self_cell::self_cell;

use super::{Format, Marks, Record, formats, parser};
use crate::framing::LineError;
use crate::framing::container::{self, Entry};
use crate::framing::json::{Framer, MAX_LINE_BYTES, Piece, to_text};
use crate::model::time::Time;

/// Bounds the memory of a batch of very short lines.
const MAX_FRAMES: usize = 4096;

/// Where decoding begins, and how far it goes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Decoder {
    pub framer: Framer,
    /// The input's format, if an earlier record has shown it.
    pub format: Option<&'static Format>,
    /// The format of the log's earlier parts, for a first line that has no mark of its own.
    pub inherited: Option<&'static Format>,
    /// The format that the user named, which replaces a detected one.
    pub forced: Option<&'static Format>,
    /// No more bytes will follow, so a last line needs no newline.
    pub at_end: bool,
    pub first_record_only: bool,
}

pub struct Frame<'a> {
    pub content: Content<'a>,
    /// Where it ends in the batch's bytes.
    pub end: usize,
    pub after: Framer,
}

pub enum Content<'a> {
    Blank,
    Record(Parsed<'a>),
    /// A request that `--output` wrote.
    Otlp(Cow<'a, str>),
    /// JSON that does not show which format this is.
    OtherJson,
    Error(LineError),
}

pub struct Parsed<'a> {
    pub format: &'static Format,
    /// The record's own time, or that of its log prefix.
    pub time: Option<Time>,
    record: RecordText<'a>,
}

enum RecordText<'a> {
    Borrowed(BoxedRecord<'a>),
    Repaired(RepairedRecord),
}

impl Parsed<'_> {
    pub fn record(&self) -> &dyn Record {
        match &self.record {
            RecordText::Borrowed(record) => &**record,
            RecordText::Repaired(repaired) => &**repaired.borrow_dependent(),
        }
    }
}

type BoxedRecord<'a> = Box<dyn Record + 'a>;
type Frames<'a> = Vec<Frame<'a>>;

self_cell!(
    /// A record whose text differs from its bytes, and so has to be kept with it.
    struct RepairedRecord {
        owner: String,
        #[covariant]
        dependent: BoxedRecord,
    }
);

self_cell!(
    /// Bytes, and the frames that borrow from them.
    pub struct Batch {
        owner: Vec<u8>,
        #[covariant]
        dependent: Frames,
    }
);

impl Batch {
    pub fn bytes(&self) -> &[u8] {
        self.borrow_owner()
    }

    pub fn frames(&self) -> &[Frame<'_>] {
        self.borrow_dependent()
    }

    pub fn records(&self) -> impl Iterator<Item = &Parsed<'_>> {
        self.frames().iter().filter_map(|frame| match &frame.content {
            Content::Record(parsed) => Some(parsed),
            _ => None,
        })
    }

    pub fn opens_with_json(&self) -> bool {
        self.frames().first().is_some_and(|frame| !matches!(frame.content, Content::Blank | Content::Error(_)))
    }

    /// For a line that was found to be too long without being held. `bytes` are those before it.
    pub fn oversized(bytes: Vec<u8>, framer: Framer) -> Self {
        let after = framer.skip_line().after;
        Self::new(bytes, |read| vec![Frame { content: Content::Error(LineError::Oversized), end: read.len(), after }])
    }
}

impl Decoder {
    /// Decodes the whole frames of `bytes` from `start` on.
    pub fn decode(mut self, bytes: Vec<u8>, start: usize) -> Batch {
        Batch::new(bytes, |bytes| {
            let mut frames: Vec<Frame> = Vec::new();
            while let Some(frame) = self.next(bytes, frames.last().map_or(start, |frame| frame.end)) {
                let is_enough = self.first_record_only && matches!(frame.content, Content::Record(_));
                self.framer = frame.after;
                frames.push(frame);
                if is_enough || frames.len() == MAX_FRAMES {
                    break;
                }
            }
            frames
        })
    }

    fn next<'a>(&mut self, bytes: &'a [u8], start: usize) -> Option<Frame<'a>> {
        let bytes = &bytes[start..];
        let may_be_wrapped = self.framer.needs_whole_line() && container::may_open(bytes);
        let (content, length) = match may_be_wrapped.then(|| container::next(bytes, self.at_end)).flatten() {
            None => return self.next_json(bytes, to_text).map(|frame| Frame { end: start + frame.end, ..frame }),
            Some(Entry::Unfinished) if bytes.len() <= MAX_LINE_BYTES => return None,
            Some(Entry::Unfinished) => (Content::Error(LineError::Oversized), memchr::memrchr(b'\n', bytes)? + 1),
            Some(Entry::Error(length)) => (Content::Blank, length),
            Some(Entry::Output { line, time, length }) => (self.unwrapped(line, time), length),
        };
        Some(Frame { content, end: start + length, after: self.framer.after(&bytes[..length]) })
    }

    /// What a container printed as one line.
    fn unwrapped<'a>(&mut self, line: Cow<'a, [u8]>, written: &str) -> Content<'a> {
        let mut inner = Self { framer: Framer::default(), at_end: true, ..*self };
        let frame = match line {
            Cow::Borrowed(line) => inner.next_json(line.trim_ascii(), to_text),
            Cow::Owned(line) => inner.next_json(line.trim_ascii(), |json| to_text(json).into_owned().into()),
        };
        self.format = inner.format;
        match frame.map_or(Content::Blank, |frame| frame.content) {
            Content::Record(parsed) => {
                Content::Record(Parsed { time: parsed.time.or_else(|| Time::parse(written)), ..parsed })
            }
            content => content,
        }
    }

    fn next_json<'b, 'a>(&mut self, bytes: &'b [u8], text: impl Fn(&'b [u8]) -> Cow<'a, str>) -> Option<Frame<'a>> {
        let mut checked = false;
        loop {
            let frame = self.framer.next(bytes, self.at_end, checked)?;
            let content = match frame.piece {
                Piece::Blank => Content::Blank,
                Piece::Text => Content::Error(LineError::NotJson),
                Piece::Torn => Content::Error(LineError::Torn),
                Piece::Oversized => Content::Error(LineError::Oversized),
                Piece::Record { json, prefix_time } => match self.parse(text(&bytes[json]), prefix_time) {
                    Ok(content) => content,
                    Err(_) if checked => Content::Error(LineError::Torn),
                    Err(_) => {
                        checked = true;
                        continue;
                    }
                },
            };
            return Some(Frame { content, end: frame.length, after: frame.after });
        }
    }

    fn parse<'a>(&mut self, json: Cow<'a, str>, prefix_time: Option<Time>) -> parser::Result<Content<'a>> {
        let format = match self.format {
            Some(format) => format,
            None => {
                let marks = Marks::parse(&json)?;
                if marks.has("resourceSpans") {
                    return Ok(Content::Otlp(json));
                }
                let Some(detected) = formats().find(|format| (format.detect)(&marks)).or(self.inherited) else {
                    return Ok(Content::OtherJson);
                };
                self.forced.unwrap_or(detected)
            }
        };
        let record = match json {
            Cow::Borrowed(json) => RecordText::Borrowed((format.parse)(json)?),
            Cow::Owned(json) => RecordText::Repaired(RepairedRecord::try_new(json, |json| (format.parse)(json))?),
        };
        self.format = Some(format);
        let mut parsed = Parsed { format, time: None, record };
        parsed.time = parsed.record().line().time().or(prefix_time);
        Ok(Content::Record(parsed))
    }
}
