//! The fields of a Claude Code line that matter, borrowed from the line. Streams spell them in snake case
//! and transcripts in camel case. What may be large and is often not needed stays undecoded.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::SeqAccess;
use serde_json::value::RawValue;

use crate::format::loose::{Count, Fields, Flag, Loose, Number, Object, Shape, Str, decode};
use crate::time::Time;

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Line<'a> {
    #[serde(rename = "type")]
    pub kind: Str<'a>,
    pub subtype: Str<'a>,
    pub uuid: Str<'a>,
    pub session_id: Str<'a>,
    pub timestamp: Str<'a>,
    pub written_at: Str<'a>,
    pub message: Loose<MessageField<'a>>,
    pub parent_tool_use_id: Str<'a>,
    #[serde(alias = "agentId")]
    pub agent_id: Str<'a>,
    pub subagent_type: Str<'a>,
    pub task_description: Str<'a>,
    #[serde(alias = "toolUseResult")]
    pub tool_use_result: Option<&'a RawValue>,
    pub tool_result_meta: Option<&'a RawValue>,
    #[serde(alias = "isApiErrorMessage")]
    pub is_api_error_message: Flag,
    pub error: Option<&'a RawValue>,
    #[serde(rename = "isSynthetic")]
    pub is_synthetic: Flag,
    pub origin: Object<Origin<'a>>,
    pub cwd: Str<'a>,
    pub model: Str<'a>,
    pub claude_code_version: Str<'a>,
    pub event: Object<StreamEvent<'a>>,

    pub task_id: Str<'a>,
    pub task_type: Str<'a>,
    pub parent_task_id: Str<'a>,
    pub tool_use_id: Str<'a>,
    pub description: Str<'a>,
    pub prompt: Option<&'a RawValue>,
    pub is_backgrounded: Flag,
    pub spawn_depth: Count,
    pub status: Str<'a>,
    pub summary: Option<&'a RawValue>,
    pub patch: Object<Patch<'a>>,
    pub failure: Object<Failure<'a>>,
    pub turn_limit: Option<&'a RawValue>,

    #[serde(alias = "retryAttempt")]
    pub attempt: Count,
    #[serde(alias = "maxRetries")]
    pub max_retries: Count,
    #[serde(alias = "retryInMs")]
    pub retry_delay_ms: Count,
    pub error_status: Count,
    pub subagent_retry: Option<&'a RawValue>,
    pub tool_name: Str<'a>,
    pub hook_name: Str<'a>,
    pub hook_event: Str<'a>,
    pub exit_code: Count,
    pub outcome: Str<'a>,
    pub output: Option<&'a RawValue>,
    #[serde(alias = "compactMetadata")]
    pub compact_metadata: Object<Compaction<'a>>,

    pub is_error: Flag,
    pub terminal_reason: Str<'a>,
    pub result: Option<&'a RawValue>,
    pub errors: Loose<Vec<Str<'a>>>,
    pub duration_ms: Count,
    pub num_turns: Count,
    pub usage: Object<ApiUsage>,
    #[serde(alias = "totalCostUSD")]
    pub total_cost_usd: Number,
    #[serde(rename = "modelUsage")]
    pub model_usage: Object<ModelUsages<'a>>,
    pub model_usage_since_last_result: Object<ModelUsages<'a>>,

    #[serde(rename = "sessionId")]
    pub transcript_session: Str<'a>,
    #[serde(rename = "parentUuid")]
    pub parent_uuid: Str<'a>,
    #[serde(rename = "isSidechain")]
    pub is_sidechain: Flag,
    #[serde(rename = "isMeta")]
    pub is_meta: Flag,
    #[serde(rename = "isCompactSummary")]
    pub is_compact_summary: Flag,
    #[serde(rename = "toolDenialKind")]
    pub tool_denial_kind: Str<'a>,
    #[serde(rename = "parentToolUseID")]
    pub progress_call: Str<'a>,
    #[serde(rename = "gitBranch")]
    pub git_branch: Str<'a>,
    pub version: Str<'a>,
    pub operation: Str<'a>,
    pub content: Option<&'a RawValue>,
    pub attachment: Object<Attachment<'a>>,
    pub data: Object<Progress<'a>>,
}

impl<'a> Line<'a> {
    pub fn time(&self) -> Option<Time> {
        let written = self.timestamp.get().or(self.written_at.get()).and_then(Time::parse);
        written.or_else(|| Time::from_millis(self.patch.get()?.end_time.0?))
    }

    pub fn message(&self) -> Option<&Message<'a>> {
        match self.message.as_ref()? {
            MessageField::Message(message) => Some(message),
            MessageField::Text(_) => None,
        }
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block<'a>> {
        self.message().and_then(|message| message.content.as_ref()).into_iter().flat_map(Content::blocks)
    }

    pub fn tool_results(&self) -> impl Iterator<Item = &Block<'a>> {
        self.blocks().filter(|block| block.kind.text() == "tool_result")
    }

    /// The message's text, without its other blocks.
    pub fn text(&self) -> Cow<'_, str> {
        self.message().and_then(|message| message.content.as_ref()).map(Content::text).unwrap_or_default()
    }

    /// The CLI wrote this message itself, with no model call.
    pub fn is_made_up(&self) -> bool {
        self.message().is_some_and(|message| message.model.text() == "<synthetic>")
    }

    pub fn is_api_error(&self) -> bool {
        let reports_error = || self.error.is_some() || self.text().starts_with("API Error");
        self.is_api_error_message.is_set() || self.is_made_up() && reports_error()
    }

    pub fn origin(&self) -> &str {
        self.origin.get().map_or("", |origin| origin.kind.text())
    }
}

/// `message` is an API message on most lines, and a sentence on some.
#[derive(Debug)]
pub enum MessageField<'a> {
    Message(Box<Message<'a>>),
    Text(Cow<'a, str>),
}

impl<'de: 'a, 'a> Shape<'de> for MessageField<'a> {
    fn from_text(text: Cow<'de, str>) -> Option<Self> {
        Some(Self::Text(text))
    }

    fn from_map<A: serde::de::MapAccess<'de>>(map: A) -> Result<Option<Self>, A::Error> {
        Box::deserialize(serde::de::value::MapAccessDeserializer::new(map)).map(|message| Some(Self::Message(message)))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Message<'a> {
    pub id: Str<'a>,
    pub model: Str<'a>,
    pub stop_reason: Str<'a>,
    pub usage: Object<ApiUsage>,
    pub content: Loose<Content<'a>>,
}

/// A plain string, which is read as one text block, or a list of blocks.
#[derive(Debug)]
pub struct Content<'a>(Vec<Object<Block<'a>>>);

impl<'a> Content<'a> {
    pub fn blocks(&self) -> impl Iterator<Item = &Block<'a>> {
        self.0.iter().filter_map(Object::get)
    }

    pub fn text(&self) -> Cow<'_, str> {
        let texts: Vec<&str> = self.blocks().filter_map(|block| block.text.get()).collect();
        match texts[..] {
            [text] => text.into(),
            _ => texts.join("\n").into(),
        }
    }
}

impl<'de: 'a, 'a> Shape<'de> for Content<'a> {
    fn from_text(text: Cow<'de, str>) -> Option<Self> {
        let block = Block { kind: Loose(Some("text".into())), text: Loose(Some(text)), ..Block::default() };
        Some(Self(vec![Loose(Some(Fields::new(block)))]))
    }

    fn from_list<A: SeqAccess<'de>>(list: A) -> Result<Option<Self>, A::Error> {
        Ok(Vec::from_list(list)?.map(Self))
    }
}

/// The text of an undecoded value that is a string or a list of blocks.
pub fn text_of(raw: Option<&RawValue>) -> String {
    decode::<Content>(raw).as_ref().map(|content| content.text().into_owned()).unwrap_or_default()
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Block<'a> {
    #[serde(rename = "type")]
    pub kind: Str<'a>,
    pub text: Str<'a>,
    pub thinking: Str<'a>,
    pub id: Str<'a>,
    pub name: Str<'a>,
    pub input: Option<&'a RawValue>,
    pub tool_use_id: Str<'a>,
    pub content: Option<&'a RawValue>,
    pub is_error: Flag,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ApiUsage {
    pub input_tokens: Count,
    pub output_tokens: Count,
    pub cache_read_input_tokens: Count,
    pub cache_creation_input_tokens: Count,
}

pub type ModelUsages<'a> = BTreeMap<Cow<'a, str>, Object<ModelUsage>>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ModelUsage {
    pub input_tokens: Count,
    pub output_tokens: Count,
    pub cache_read_input_tokens: Count,
    pub cache_creation_input_tokens: Count,
    #[serde(rename = "costUSD")]
    pub cost: Number,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct StreamEvent<'a> {
    #[serde(rename = "type")]
    pub kind: Str<'a>,
    pub message: Object<Message<'a>>,
    pub delta: Object<Message<'a>>,
    pub usage: Object<ApiUsage>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Origin<'a> {
    pub kind: Str<'a>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Patch<'a> {
    pub status: Str<'a>,
    pub end_time: Count,
    pub error: Str<'a>,
    pub is_backgrounded: Flag,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Failure<'a> {
    pub message: Str<'a>,
    pub status: Count,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Compaction<'a> {
    pub trigger: Str<'a>,
    #[serde(alias = "preTokens")]
    pub pre_tokens: Count,
    #[serde(alias = "postTokens")]
    pub post_tokens: Count,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Attachment<'a> {
    #[serde(rename = "type")]
    pub kind: Str<'a>,
    pub prompt: Option<&'a RawValue>,
    pub hook_name: Str<'a>,
    pub hook_event: Str<'a>,
    pub exit_code: Count,
    pub stdout: Option<&'a RawValue>,
    pub stderr: Option<&'a RawValue>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Progress<'a> {
    #[serde(rename = "type")]
    pub kind: Str<'a>,
    pub agent_id: Str<'a>,
    pub message: Option<&'a RawValue>,
}
