//! Numbers, events and causes in a few words.

use std::time::Duration;

use anstyle::Style;

use super::palette::{BAD, FAINT, NOTICE, PLAIN, THOUGHT};
use crate::model::attribute::{Attribute, Attributes};
use crate::model::event::Note;
use crate::model::span::{EventName, SpanEvent};

/// At most six cells.
pub fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    match duration.as_millis() {
        millis @ ..1_000 => format!("{millis}ms"),
        1_000..59_950 => format!("{:.1}s", duration.as_secs_f64()),
        59_950..60_000 => "1m00s".to_owned(),
        60_000..3_600_000 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        3_600_000..360_000_000 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d", seconds / 86_400),
    }
}

pub fn amount(count: u64) -> String {
    match count {
        ..1_000 => count.to_string(),
        1_000..9_950 => format!("{:.1}k", count as f64 / 1e3),
        9_950..999_500 => format!("{:.0}k", count as f64 / 1e3),
        999_500..999_950_000 => format!("{:.1}M", count as f64 / 1e6),
        _ => format!("{:.2}B", count as f64 / 1e9),
    }
}

pub fn dollars(cost: f64) -> String {
    if cost > 0.0 && cost < 0.01 { format!("${cost:.4}") } else { format!("${cost:.2}") }
}

/// Enough of a trace id for `--run`.
pub fn short_id(trace: u128) -> String {
    format!("{:08x}", trace >> 96)
}

/// A failure's first line, and the later line most likely to say why: a command's output begins with its exit code.
pub fn gist(cause: &str) -> String {
    let mut lines = cause.lines().map(str::trim).filter(|line| line.chars().any(char::is_alphanumeric));
    let first = lines.next().unwrap_or(cause);
    match lines.clone().rfind(|line| line.to_lowercase().contains("error")).or(lines.next_back()) {
        Some(telling) => format!("{first} … {telling}"),
        None => first.to_owned(),
    }
}

/// An event as it is shown.
pub struct EventText<'a> {
    pub mark: &'static str,
    pub style: Style,
    pub text: std::borrow::Cow<'a, str>,
}

/// `None` for a block without words, and for a hook that went well unless `full`.
pub fn event_text(event: &SpanEvent, full: bool) -> Option<EventText<'_>> {
    let attributes = &event.attributes;
    let content = attributes.text(Attribute::Content);
    let (mark, style, text) = match event.name {
        EventName::Prompt => ("❯", FAINT, content?.into()),
        EventName::Thinking if full && attributes.get(Attribute::Withheld).is_some() => {
            ("∴", THOUGHT, "(thinking withheld)".into())
        }
        EventName::Thinking => ("∴", THOUGHT, content?.into()),
        EventName::Text => ("»", PLAIN, content?.into()),
        EventName::Note(Note::ApiRetry) => ("↻", NOTICE, retry(attributes).into()),
        EventName::Note(Note::Compaction) => ("≡", NOTICE, compaction(attributes).into()),
        EventName::Note(Note::PermissionDenied) => {
            let tool = attributes.text(Attribute::DeniedTool).map(|tool| format!(" for {tool}"));
            ("!", NOTICE, format!("permission denied{}", tool.unwrap_or_default()).into())
        }
        EventName::Note(Note::Hook) if hook_failed(attributes) => ("!", BAD, hook(attributes).into()),
        EventName::Note(Note::Hook) => ("·", FAINT, full.then(|| hook(attributes))?.into()),
        EventName::Note(_) => ("!", NOTICE, notice(event).into()),
    };
    Some(EventText { mark, style, text })
}

fn phrase<const N: usize>(opening: &str, parts: [Option<String>; N]) -> String {
    parts.into_iter().flatten().fold(opening.to_owned(), |phrase, part| phrase + &part)
}

/// An event's name in plain words, with what it is about.
fn notice(event: &SpanEvent) -> String {
    let part = |attribute, before| event.attributes.text(attribute).map(|text| format!("{before}{text}"));
    let parts = [
        part(Attribute::FallbackModel, " to "),
        part(Attribute::McpServer, ": "),
        part(Attribute::Limit, ": "),
        part(Attribute::Content, ": "),
    ];
    phrase(&event.name.as_str().replace('_', " "), parts)
}

fn retry(attributes: &Attributes) -> String {
    let part = |attribute, before| attributes.count(attribute).map(|count| format!("{before}{count}"));
    let attempt = part(Attribute::Attempt, " ");
    let limit = part(Attribute::MaxRetries, " of ").filter(|_| attempt.is_some());
    phrase("API retry", [attempt, limit, part(Attribute::ErrorStatus, " after status ")])
}

fn compaction(attributes: &Attributes) -> String {
    let part = |attribute, before| attributes.count(attribute).map(|count| format!(" {before} {}", amount(count)));
    let (from, to) = (part(Attribute::TokensBefore, "from"), part(Attribute::TokensAfter, "to"));
    let unit = from.as_ref().or(to.as_ref()).map(|_| " tokens".to_owned());
    phrase("context compacted", [from, to, unit, attributes.text(Attribute::Trigger).map(|why| format!(" ({why})"))])
}

fn hook_failed(attributes: &Attributes) -> bool {
    attributes.count(Attribute::ExitCode).is_some_and(|code| code != 0)
        || attributes.text(Attribute::HookOutcome).is_some_and(|outcome| outcome.contains("error"))
}

fn hook(attributes: &Attributes) -> String {
    let name = attributes.text(Attribute::HookName).or(attributes.text(Attribute::HookEvent));
    let failed = hook_failed(attributes).then(|| " failed".to_owned());
    let output = attributes.text(Attribute::Content).map(|output| format!(": {output}"));
    phrase("hook", [name.map(|name| format!(" {name}")), failed, output])
}
