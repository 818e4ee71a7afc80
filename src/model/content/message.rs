//! Prompts and replies as the JSON of `gen_ai.input.messages` and `gen_ai.output.messages`.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::json::push_quoted;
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
                        json.extend_from_slice(br#","arguments":"#);
                        json.extend_from_slice(raw.as_bytes());
                    }
                    Some(text) => field(json, r#","arguments":"#, text),
                    None => {}
                }
                return json.push(b'}');
            }
        };
        field(json, r#"{"type":"#, kind);
        field(json, r#","content":"#, &words[..words.floor_char_boundary(limit)]);
        json.push(b'}');
    }
}

fn field(json: &mut Vec<u8>, key: &str, value: &str) {
    json.extend_from_slice(key.as_bytes());
    push_quoted(json, value);
}

impl Text {
    /// This text as the JSON of `gen_ai.input.messages` or, with a finish reason, of `gen_ai.output.messages`.
    pub fn as_message(&self, finish_reason: Option<&str>) -> Self {
        let mut content = self.as_str();
        loop {
            let mut json = Vec::with_capacity(content.len() * 9 / 8 + 200);
            field(&mut json, r#"[{"role":"#, if finish_reason.is_some() { "assistant" } else { "user" });
            field(&mut json, r#","parts":[{"type":"text","content":"#, content);
            json.extend_from_slice(b"}]");
            finish_reason.inspect(|reason| field(&mut json, r#","finish_reason":"#, reason));
            json.extend_from_slice(b"}]");
            if json.len() <= MAX_VALUE_BYTES {
                let was_cut = (content.len() < self.text.len()).then_some(self.text.len() as u64);
                return Self::of_json(&json, self.full_length.or(was_cut));
            }
            let fits = content.len() * (MAX_VALUE_BYTES - 200) / json.len();
            content = &content[..content.floor_char_boundary(fits)];
        }
    }

    fn of_json(json: &[u8], full_length: Option<u64>) -> Self {
        Self { text: simdutf8::basic::from_utf8(json).unwrap_or_default().into(), full_length }
    }

    /// `None` if no part has content. Where all do not fit in one value, the longest are cut first.
    pub fn of_reply(mut parts: &[Part], finish_reason: Option<&str>) -> Option<Self> {
        let lengths = || parts.iter().filter_map(Part::content).map(|text| text.as_str().len());
        let mut limit = lengths().max()?;
        let mut json = Vec::with_capacity(lengths().sum::<usize>() * 9 / 8 + 120 * (parts.len() + 2));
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
                return Some(Self::of_json(&json, full_length));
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
