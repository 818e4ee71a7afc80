//! The fields of a Claude Code line that matter, borrowed from the line. Streams spell them in snake case
//! and transcripts in camel case. What may be large and is often not needed stays undecoded.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::SeqAccess;
use serde_json::value::RawValue;

use crate::agents::lenient::{Count, Fields, Flag, Lenient, Number, Object, Shape, Str, decode, object};
use crate::model::time::Time;

object! {
    Line<'a> {
        kind: Str<'a> = "type",
        subtype: Str<'a> = "subtype",
        uuid: Str<'a> = "uuid",
        session_id: Str<'a> = "session_id",
        transcript_session: Str<'a> = "sessionId",
        timestamp: Lenient<Time> = "timestamp",
        written_at: Lenient<Time> = "written_at",
        message: Lenient<MessageField<'a>> = "message",
        parent_tool_use_id: Str<'a> = "parent_tool_use_id",
        agent_id: Str<'a> = "agent_id" | "agentId",
        subagent_type: Str<'a> = "subagent_type",
        task_description: Str<'a> = "task_description",
        tool_use_result: Option<&'a RawValue> = "tool_use_result" | "toolUseResult",
        tool_result_meta: Option<&'a RawValue> = "tool_result_meta",
        cwd: Str<'a> = "cwd",
        version: Str<'a> = "version",
        git_branch: Str<'a> = "gitBranch",
        entrypoint: Str<'a> = "entrypoint",
        parent_uuid: Str<'a> = "parentUuid",
        attachment: Object<Attachment<'a>> = "attachment",
        event: Object<StreamEvent<'a>> = "event",
        usage: Object<ApiUsage<'a>> = "usage",
        task_id: Str<'a> = "task_id",
        tool_use_id: Str<'a> = "tool_use_id",
        description: Str<'a> = "description",
        data: Object<Progress<'a>> = "data",
        is_sidechain: Flag = "isSidechain",
        is_meta: Flag = "isMeta",
    }
    rare RareFields {
        is_api_error_message: Flag = "is_api_error_message" | "isApiErrorMessage",
        error: Option<&'a RawValue> = "error",
        api_error_status: Count = "api_error_status" | "apiErrorStatus",
        is_aborted: Flag = "aborted" | "isAbortedMidStream",
        supersedes: Lenient<Vec<Str<'a>>> = "supersedes",
        is_synthetic: Flag = "isSynthetic",
        origin: Object<Origin<'a>> = "origin",
        model: Str<'a> = "model",
        claude_code_version: Str<'a> = "claude_code_version",

        task_type: Str<'a> = "task_type",
        parent_task_id: Str<'a> = "parent_task_id",
        prompt: Option<&'a RawValue> = "prompt",
        is_backgrounded: Flag = "is_backgrounded",
        spawn_depth: Count = "spawn_depth",
        status: Str<'a> = "status",
        summary: Option<&'a RawValue> = "summary",
        patch: Object<Patch<'a>> = "patch",
        failure: Object<Failure<'a>> = "failure",
        workflow_progress: Option<&'a RawValue> = "workflow_progress",
        turn_limit: Option<&'a RawValue> = "turn_limit",

        attempt: Count = "attempt" | "retryAttempt",
        max_retries: Count = "max_retries" | "maxRetries",
        retry_delay_ms: Count = "retry_delay_ms" | "retryInMs",
        error_status: Count = "error_status",
        subagent_retry: Option<&'a RawValue> = "subagent_retry",
        tool_name: Str<'a> = "tool_name",
        hook_name: Str<'a> = "hook_name",
        hook_event: Str<'a> = "hook_event",
        exit_code: Count = "exit_code",
        outcome: Str<'a> = "outcome",
        output: Option<&'a RawValue> = "output",
        compact_metadata: Object<Compaction<'a>> = "compact_metadata" | "compactMetadata",
        compact_error: Str<'a> = "compact_error",
        trigger: Str<'a> = "trigger",
        original_model: Str<'a> = "original_model" | "originalModel",
        fallback_model: Str<'a> = "fallback_model" | "fallbackModel",
        rate_limit_info: Object<RateLimit<'a>> = "rate_limit_info",
        request: Object<ControlRequest<'a>> = "request",
        mcp_servers: Lenient<Vec<Object<McpServer<'a>>>> = "mcp_servers",

        is_error: Flag = "is_error",
        stop_reason: Str<'a> = "stop_reason",
        structured_output: Option<&'a RawValue> = "structured_output",
        terminal_reason: Str<'a> = "terminal_reason",
        result: Option<&'a RawValue> = "result",
        errors: Lenient<Vec<Str<'a>>> = "errors",
        duration_ms: Count = "duration_ms",
        num_turns: Count = "num_turns",
        total_cost_usd: Number = "total_cost_usd" | "totalCostUSD",
        model_usage: Object<ModelUsages<'a>> = "modelUsage",
        model_usage_since_last_result: Object<ModelUsages<'a>> = "model_usage_since_last_result",

        is_compact_summary: Flag = "isCompactSummary",
        tool_denial_kind: Str<'a> = "toolDenialKind",
        progress_call: Str<'a> = "parentToolUseID",
        permission_mode: Str<'a> = "permissionMode",
        started_call: Str<'a> = "toolUseId",
        operation: Str<'a> = "operation",
        reason: Str<'a> = "reason",
        ends_turn: Flag = "toolEndsTurn",
        starts_no_turn: Flag = "queueTranscriptOnly",
        wakeup_source: Str<'a> = "wakeupSource",
        prevents_continuation: Flag = "preventContinuation" | "preventedContinuation",
        permission_decision: Option<&'a RawValue> = "permissionDecision",
        is_declined_by_person: Flag = "toolDenialByPerson",
        pending_subagents: Count = "pendingBackgroundAgentCount",
        launched_agent: Str<'a> = "launchedAgentId",
        team: Str<'a> = "teamName",
        teammate: Str<'a> = "agentName",
        content: Option<&'a RawValue> = "content",
    }
}

impl<'a> Line<'a> {
    pub fn time(&self) -> Option<Time> {
        self.timestamp.or(self.written_at.0).or_else(|| Time::from_millis(self.patch.get()?.end_time.0?))
    }

    pub fn message(&self) -> Option<&Message<'a>> {
        match self.message.as_ref()? {
            MessageField::Message(message) => Some(message.get()),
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
    Message(Fields<Message<'a>>),
    Text(Cow<'a, str>),
}

impl<'de: 'a, 'a> Shape<'de> for MessageField<'a> {
    fn from_text(text: Cow<'de, str>) -> Option<Self> {
        Some(Self::Text(text))
    }

    fn from_map<A: serde::de::MapAccess<'de>>(map: A) -> Result<Option<Self>, A::Error> {
        Ok(Fields::from_map(map)?.map(Self::Message))
    }
}

object! {
    Message<'a> {
        id: Str<'a> = "id",
        model: Str<'a> = "model",
        stop_reason: Str<'a> = "stop_reason",
        usage: Object<ApiUsage<'a>> = "usage",
        content: Lenient<Content<'a>> = "content",
    }
}

/// A plain string, which is read as one text block, or a list of blocks.
#[derive(Debug)]
pub struct Content<'a>(Vec<Object<Block<'a>>>);

impl<'a> Content<'a> {
    pub fn blocks(&self) -> impl Iterator<Item = &Block<'a>> {
        self.0.iter().filter_map(Object::get)
    }

    pub fn text(&self) -> Cow<'_, str> {
        let mut texts = self.blocks().filter_map(|block| block.text.get());
        let first = Cow::from(texts.next().unwrap_or_default());
        texts.fold(first, |joined, text| joined + "\n" + text)
    }
}

impl<'de: 'a, 'a> Shape<'de> for Content<'a> {
    fn from_text(text: Cow<'de, str>) -> Option<Self> {
        let block = Block { kind: Lenient(Some("text".into())), text: Lenient(Some(text)), ..Block::default() };
        Some(Self(vec![Lenient(Some(Fields::new(block)))]))
    }

    fn from_list<A: SeqAccess<'de>>(list: A) -> Result<Option<Self>, A::Error> {
        Ok(Vec::from_list(list)?.map(Self))
    }
}

/// The text of an undecoded value that is a string or a list of blocks.
pub fn text_of(raw: Option<&RawValue>) -> String {
    if raw.is_some_and(|raw| raw.get().starts_with('"')) {
        return decode::<Cow<str>>(raw).0.unwrap_or_default().into_owned();
    }
    decode::<Content>(raw).as_ref().map(|content| content.text().into_owned()).unwrap_or_default()
}

object! {
    Block<'a> {
        kind: Str<'a> = "type",
        text: Str<'a> = "text",
        thinking: Str<'a> = "thinking",
        id: Str<'a> = "id",
        name: Str<'a> = "name",
        input: Option<&'a RawValue> = "input",
        tool_use_id: Str<'a> = "tool_use_id",
        content: Option<&'a RawValue> = "content",
        is_error: Flag = "is_error",
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct CacheWrites {
    pub ephemeral_1h_input_tokens: Count,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct OutputDetails {
    pub thinking_tokens: Count,
}

object! {
    ApiUsage<'a> {
        input_tokens: Count = "input_tokens",
        output_tokens: Count = "output_tokens",
        cache_read_input_tokens: Count = "cache_read_input_tokens",
        cache_creation_input_tokens: Count = "cache_creation_input_tokens",
        cache_creation: Object<CacheWrites> = "cache_creation",
        output_details: Object<OutputDetails> = "output_tokens_details",
        iterations: Option<&'a RawValue> = "iterations",
        kind: Str<'a> = "type",
        model: Str<'a> = "model",
    }
}

object! {
    RateLimit<'a> {
        status: Str<'a> = "status",
        kind: Str<'a> = "rateLimitType",
    }
}

object! {
    McpServer<'a> {
        name: Str<'a> = "name",
        status: Str<'a> = "status",
    }
}

pub type ModelUsages<'a> = BTreeMap<Cow<'a, str>, Object<ModelUsage<'a>>>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct ModelUsage<'a> {
    pub provider: Str<'a>,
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
    pub usage: Object<ApiUsage<'a>>,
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
    pub details: Str<'a>,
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
    /// The budget, in dollars.
    pub total: Number,
    /// A structured output.
    pub data: Option<&'a RawValue>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Progress<'a> {
    #[serde(rename = "type")]
    pub kind: Str<'a>,
    pub agent_id: Str<'a>,
    pub hook_event: Str<'a>,
    pub hook_name: Str<'a>,
    pub message: Option<&'a RawValue>,
}

#[derive(Debug, Default, serde::Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct ControlRequest<'a> {
    pub subtype: Str<'a>,
    pub tool_use_id: Str<'a>,
}
