//! A model's reply as the JSON of `gen_ai.output.messages`.

use std::io::Write;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::{MAX_VALUE_BYTES, Text};
use crate::model::attribute::Name;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Part {
    Reasoning(Text),
    Text(Text),
    ToolCall { tool: Name, id: Option<Name>, arguments: Option<Text> },
}

impl Part {
    fn content(&self) -> Option<&Text> {
        match self {
            Self::Reasoning(text) | Self::Text(text) => Some(text),
            Self::ToolCall { arguments, .. } => arguments.as_ref(),
        }
    }

    /// Words are cut to `limit` bytes. Longer arguments are left out, since the tool's own span has them.
    fn write(&self, limit: usize, json: &mut Vec<u8>) {
        let (kind, words) = match self {
            Self::Reasoning(words) => ("reasoning", words.as_str()),
            Self::Text(words) => ("text", words.as_str()),
            Self::ToolCall { tool, id, arguments } => {
                field(json, r#"{"type":"tool_call","name":"#, tool);
                if let Some(id) = id {
                    field(json, r#","id":"#, id);
                }
                match arguments.as_ref().map(Text::as_str).filter(|arguments| arguments.len() <= limit) {
                    Some(raw) if serde_json::from_str::<IgnoredAny>(raw).is_ok() => {
                        _ = write!(json, r#","arguments":{raw}"#);
                    }
                    Some(text) => field(json, r#","arguments":"#, text),
                    None => {}
                }
                return json.push(b'}');
            }
        };
        _ = write!(json, r#"{{"type":"{kind}""#);
        field(json, r#","content":"#, &words[..words.floor_char_boundary(limit)]);
        json.push(b'}');
    }
}

fn field(json: &mut Vec<u8>, key: &str, value: &str) {
    json.extend_from_slice(key.as_bytes());
    _ = serde_json::to_writer(json, value);
}

impl Text {
    /// `None` if no part has content. Where all do not fit in one value, the longest are cut first.
    pub fn of_reply(mut parts: &[Part], finish_reason: Option<&str>) -> Option<Self> {
        let lengths = || parts.iter().filter_map(Part::content).map(|text| text.as_str().len());
        let mut limit = lengths().max()?;
        let mut json = Vec::with_capacity(lengths().sum::<usize>() * 9 / 8 + 100 * (parts.len() + 1));
        let mut full_length = None;
        loop {
            json.extend_from_slice(br#"[{"role":"assistant","parts":["#);
            for (index, part) in parts.iter().enumerate() {
                json.extend((index > 0).then_some(b','));
                part.write(limit, &mut json);
            }
            json.push(b']');
            // The conventions' schema requires a reason, and Phoenix shows no message that lacks one.
            field(&mut json, r#","finish_reason":"#, finish_reason.unwrap_or("unknown"));
            json.extend_from_slice(b"}]");
            if json.len() <= MAX_VALUE_BYTES {
                return Some(Self { text: std::str::from_utf8(&json).ok()?.into(), full_length });
            }
            full_length.get_or_insert(json.len() as u64);
            if limit == 0 {
                parts = &parts[..parts.len() / 2];
            }
            limit = limit * (MAX_VALUE_BYTES * 9 / 10) / json.len();
            json.clear();
        }
    }
}
