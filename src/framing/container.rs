//! The logs of container runtimes, which wrap each line that a program prints and split long ones into fragments.
//!
//! CRI: `2026-01-01T00:00:00.1Z stdout P text`, with `F` on a line's last fragment.
//! Docker: `{"log":"text\n","stream":"stdout","time":"…"}`, with the newline on a line's last fragment.

use std::borrow::Cow;

use serde::Deserialize;

/// A time with nanoseconds and an offset, and the space after it.
const MAX_TIME_BYTES: usize = 36;

/// What a container's log opens with.
#[derive(Debug, PartialEq, Eq)]
pub enum Entry<'a> {
    /// A whole line of standard output, when its last fragment was written, and how many bytes of the log it takes.
    Output {
        line: Cow<'a, [u8]>,
        time: &'a str,
        length: usize,
    },
    /// A fragment of standard error, and its length.
    Error(usize),
    Unfinished,
}

struct Fragment<'a> {
    text: Cow<'a, [u8]>,
    time: &'a str,
    is_output: bool,
    is_last: bool,
}

/// `None` unless the first line of `bytes` is a runtime's. Standard error between two fragments is left out.
pub fn next(bytes: &[u8], at_end: bool) -> Option<Entry<'_>> {
    let (mut texts, mut time, mut length) = (Vec::new(), "", 0);
    loop {
        let rest = &bytes[length..];
        let end = memchr::memchr(b'\n', rest).map(|at| at + 1).or((at_end && !rest.is_empty()).then_some(rest.len()));
        let Some(fragment) = end.and_then(|end| parse(&rest[..end])) else {
            match end {
                _ if texts.is_empty() => return None,
                None if !at_end => return Some(Entry::Unfinished),
                _ => break,
            }
        };
        length += end?;
        if fragment.is_output {
            time = fragment.time;
            if fragment.is_last && texts.is_empty() {
                return Some(Entry::Output { line: fragment.text, time, length });
            }
            texts.push(fragment.text);
            if fragment.is_last {
                break;
            }
        } else if texts.is_empty() {
            return Some(Entry::Error(length));
        }
    }
    Some(Entry::Output { line: texts.concat().into(), time, length })
}

/// A cheap test that rules out nearly all other lines.
pub fn may_open(bytes: &[u8]) -> bool {
    bytes.first().is_some_and(u8::is_ascii_digit) || bytes.starts_with(br#"{"log":""#)
}

fn parse(line: &[u8]) -> Option<Fragment<'_>> {
    if line.starts_with(b"{") { parse_docker(line) } else { parse_cri(line.strip_suffix(b"\n").unwrap_or(line)) }
}

fn parse_cri(line: &[u8]) -> Option<Fragment<'_>> {
    let mut fields = line.splitn(4, |byte| *byte == b' ');
    let time = str::from_utf8(fields.next().filter(|time| time.len() < MAX_TIME_BYTES)?).ok()?;
    let is_output = is_output(fields.next()?)?;
    // Further tags may follow the first, after a colon.
    let is_last = match fields.next()?.trim_ascii_end() {
        [b'F'] | [b'F', b':', ..] => true,
        [b'P'] | [b'P', b':', ..] => false,
        _ => return None,
    };
    Some(Fragment { text: fields.next().unwrap_or_default().into(), time, is_output, is_last })
}

fn parse_docker(line: &[u8]) -> Option<Fragment<'_>> {
    #[derive(Deserialize)]
    struct Line<'a> {
        log: serde_bytes::ByteBuf,
        stream: &'a str,
        time: &'a str,
    }
    let Line { log, stream, time } = serde_json::from_slice(line).ok()?;
    let (is_output, is_last) = (is_output(stream.as_bytes())?, log.ends_with(b"\n"));
    Some(Fragment { text: log.into_vec().into(), time, is_output, is_last })
}

fn is_output(stream: &[u8]) -> Option<bool> {
    matches!(stream, b"stdout" | b"stderr").then_some(stream == b"stdout")
}
