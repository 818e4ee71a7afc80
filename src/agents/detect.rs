//! Tells a file's format from one of its records.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Format;
use super::lenient::{Count, Object, Str};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detected {
    Agent(Format),
    /// An OTLP/JSON request, as `--output` writes it.
    Otlp,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Marks<'a> {
    #[serde(rename = "type")]
    kind: Str<'a>,
    subtype: Str<'a>,
    #[serde(rename = "session_id")]
    stream_session: Str<'a>,
    session_id: Str<'a>,
    thread_id: Str<'a>,
    message: Object<Message>,
    time: Object<Clock>,
    payload: Option<IgnoredAny>,
    data: Option<IgnoredAny>,
    resource_spans: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    content: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Clock {
    ms: Count,
}

/// `None` where this record does not settle it, as with bookkeeping lines and other programs' JSON.
pub fn detect(json: &str) -> serde_json::Result<Option<Detected>> {
    let marks: Marks = serde_json::from_str(json)?;
    if marks.resource_spans.is_some() {
        return Ok(Some(Detected::Otlp));
    }
    let kind = marks.kind.text();
    let axon_envelope = kind.contains(':') && marks.time.get().is_some_and(|time| time.ms.is_some());
    let has_content = marks.message.get().is_some_and(|message| message.content.is_some());
    let format = match kind {
        _ if kind.contains(':') && marks.thread_id.is_some() && marks.payload.is_some() => Format::AxonThread,
        _ if axon_envelope && marks.data.is_some() => Format::AxonLog,
        "session:header" => Format::AxonLog,
        "user" | "assistant" | "system" | "attachment" | "progress" | "queue-operation"
            if marks.session_id.is_some() =>
        {
            Format::ClaudeTranscript
        }
        "user" | "assistant" if has_content => Format::ClaudeStream,
        "system" | "result" | "stream_event" | "tool_progress" if marks.stream_session.is_some() => {
            Format::ClaudeStream
        }
        "system" if marks.subtype.text() == "init" => Format::ClaudeStream,
        _ => return Ok(None),
    };
    Ok(Some(Detected::Agent(format)))
}
