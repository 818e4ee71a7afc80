//! Turns a chunk of bytes into parsed records. It needs no reader, so any thread can do it.

use std::borrow::Cow;

use self_cell::self_cell;

use super::{Format, Marks, Record, formats};
use crate::framing::LineError;
use crate::framing::json::{Framer, Piece, to_text};
use crate::model::time::Time;

/// Bounds the memory of a batch of very short lines.
const MAX_FRAMES: usize = 4096;

/// Where decoding begins, and how far it goes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Decoder {
    pub framer: Framer,
    /// The input's format, if an earlier record has shown it.
    pub format: Option<&'static Format>,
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

    /// For a line that was found to be too long without being held.
    pub fn oversized(bytes: Vec<u8>, start: usize, framer: Framer) -> Self {
        let after = framer.skip_line().after;
        Self::new(bytes, |_| vec![Frame { content: Content::Error(LineError::Oversized), end: start, after }])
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
        let (bytes, mut checked) = (&bytes[start..], false);
        loop {
            let frame = self.framer.next(bytes, self.at_end, checked)?;
            let content = match frame.piece {
                Piece::Blank => Content::Blank,
                Piece::Text => Content::Error(LineError::NotJson),
                Piece::Torn => Content::Error(LineError::Torn),
                Piece::Oversized => Content::Error(LineError::Oversized),
                Piece::Record { json, prefix_time } => match self.parse(to_text(&bytes[json]), prefix_time) {
                    Ok(content) => content,
                    Err(_) if checked => Content::Error(LineError::Torn),
                    Err(_) => {
                        checked = true;
                        continue;
                    }
                },
            };
            return Some(Frame { content, end: start + frame.length, after: frame.after });
        }
    }

    fn parse<'a>(&mut self, json: Cow<'a, str>, prefix_time: Option<Time>) -> serde_json::Result<Content<'a>> {
        let format = match self.format {
            Some(format) => format,
            None => {
                let marks = Marks::parse(&json)?;
                if marks.has("resourceSpans") {
                    return Ok(Content::Otlp(json));
                }
                let Some(detected) = formats().find(|format| (format.detect)(&marks)) else {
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
