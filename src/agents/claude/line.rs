//! The fields of a Claude Code line that matter, borrowed from the line. Streams spell them in snake case
//! and transcripts in camel case. What may be large and is often not needed stays undecoded.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::agents::lenient::{Count, Flag, Lenient, Number, Object, Raw, Shape, Str, decode, object};
use crate::agents::parser::{Parser, Result};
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
        tool_use_result: Raw<'a> = "tool_use_result" | "toolUseResult",
        tool_result_meta: Raw<'a> = "tool_result_meta",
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
        error: Raw<'a> = "error",
        api_error_status: Count = "api_error_status" | "apiErrorStatus",
        is_aborted: Flag = "aborted" | "isAbortedMidStream",
        supersedes: Lenient<Vec<Str<'a>>> = "supersedes",
        is_synthetic: Flag = "isSynthetic",
        origin: Object<Origin<'a>> = "origin",
        model: Str<'a> = "model",
        claude_code_version: Str<'a> = "claude_code_version",

        task_type: Str<'a> = "task_type",
        parent_task_id: Str<'a> = "parent_task_id",
        prompt: Raw<'a> = "prompt",
        is_backgrounded: Flag = "is_backgrounded",
        spawn_depth: Count = "spawn_depth",
        status: Str<'a> = "status",
        summary: Raw<'a> = "summary",
        patch: Object<Patch<'a>> = "patch",
        failure: Object<Failure<'a>> = "failure",
        workflow_progress: Raw<'a> = "workflow_progress",
        turn_limit: Raw<'a> = "turn_limit",

        attempt: Count = "attempt" | "retryAttempt",
        max_retries: Count = "max_retries" | "maxRetries",
        retry_delay_ms: Count = "retry_delay_ms" | "retryInMs",
        error_status: Count = "error_status",
        subagent_retry: Raw<'a> = "subagent_retry",
        tool_name: Str<'a> = "tool_name",
        hook_name: Str<'a> = "hook_name",
        hook_event: Str<'a> = "hook_event",
        exit_code: Count = "exit_code",
        outcome: Str<'a> = "outcome",
        output: Raw<'a> = "output",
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
        structured_output: Raw<'a> = "structured_output",
        terminal_reason: Str<'a> = "terminal_reason",
        result: Raw<'a> = "result",
        errors: Lenient<Vec<Str<'a>>> = "errors",
        duration_ms: Count = "duration_ms",
        num_turns: Count = "num_turns",
        total_cost_usd: Number = "total_cost_usd" | "totalCostUSD",
        model_usage: Lenient<ModelUsages<'a>> = "modelUsage",
        model_usage_since_last_result: Lenient<ModelUsages<'a>> = "model_usage_since_last_result",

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
        permission_decision: Raw<'a> = "permissionDecision",
        is_declined_by_person: Flag = "toolDenialByPerson",
        pending_subagents: Count = "pendingBackgroundAgentCount",
        launched_agent: Str<'a> = "launchedAgentId",
        team: Str<'a> = "teamName",
        teammate: Str<'a> = "agentName",
        content: Raw<'a> = "content",
    }
}

impl<'a> Line<'a> {
    pub fn time(&self) -> Option<Time> {
        self.timestamp.or(self.written_at.0).or_else(|| Time::from_millis(self.patch.get()?.end_time.0?))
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

impl<'a> Shape<'a> for MessageField<'a> {
    fn read(parser: &mut Parser<'a>) -> Result<Option<Self>> {
        Ok(if parser.peek() == b'"' {
            Some(Self::Text(parser.string()?))
        } else {
            Box::read(parser)?.map(Self::Message)
        })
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

impl<'a> Shape<'a> for Content<'a> {
    fn read(parser: &mut Parser<'a>) -> Result<Option<Self>> {
        if parser.peek() != b'"' {
            return Ok(Vec::read(parser)?.map(Self));
        }
        let block =
            Block { kind: Lenient(Some("text".into())), text: Lenient(Some(parser.string()?)), ..Block::default() };
        Ok(Some(Self(vec![Lenient(Some(block.into()))])))
    }
}

/// The text of an undecoded value that is a string or a list of blocks.
pub fn text_of(raw: Raw) -> String {
    if raw.is_some_and(|raw| raw.starts_with('"')) {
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
        input: Raw<'a> = "input",
        tool_use_id: Str<'a> = "tool_use_id",
        content: Raw<'a> = "content",
        is_error: Flag = "is_error",
    }
}

object! {
    CacheWrites {
        ephemeral_1h_input_tokens: Count = "ephemeral_1h_input_tokens",
    }
}

object! {
    OutputDetails {
        thinking_tokens: Count = "thinking_tokens",
    }
}

object! {
    ApiUsage<'a> {
        input_tokens: Count = "input_tokens",
        output_tokens: Count = "output_tokens",
        cache_read_input_tokens: Count = "cache_read_input_tokens",
        cache_creation_input_tokens: Count = "cache_creation_input_tokens",
        cache_creation: Object<CacheWrites> = "cache_creation",
        output_details: Object<OutputDetails> = "output_tokens_details",
        iterations: Raw<'a> = "iterations",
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

object! {
    ModelUsage<'a> {
        provider: Str<'a> = "provider",
        input_tokens: Count = "inputTokens",
        output_tokens: Count = "outputTokens",
        cache_read_input_tokens: Count = "cacheReadInputTokens",
        cache_creation_input_tokens: Count = "cacheCreationInputTokens",
        cost: Number = "costUSD",
    }
}

object! {
    StreamEvent<'a> {
        kind: Str<'a> = "type",
        message: Object<Message<'a>> = "message",
        delta: Object<Message<'a>> = "delta",
        usage: Object<ApiUsage<'a>> = "usage",
    }
}

object! {
    Origin<'a> {
        kind: Str<'a> = "kind",
    }
}

object! {
    Patch<'a> {
        status: Str<'a> = "status",
        end_time: Count = "end_time",
        error: Str<'a> = "error",
        is_backgrounded: Flag = "is_backgrounded",
    }
}

object! {
    Failure<'a> {
        message: Str<'a> = "message",
        details: Str<'a> = "details",
        status: Count = "status",
    }
}

object! {
    Compaction<'a> {
        trigger: Str<'a> = "trigger",
        pre_tokens: Count = "pre_tokens" | "preTokens",
        post_tokens: Count = "post_tokens" | "postTokens",
    }
}

object! {
    Attachment<'a> {
        kind: Str<'a> = "type",
        prompt: Raw<'a> = "prompt",
        hook_name: Str<'a> = "hookName",
        hook_event: Str<'a> = "hookEvent",
        exit_code: Count = "exitCode",
        stdout: Raw<'a> = "stdout",
        stderr: Raw<'a> = "stderr",
        /// The budget, in dollars.
        total: Number = "total",
        /// A structured output.
        data: Raw<'a> = "data",
    }
}

object! {
    Progress<'a> {
        kind: Str<'a> = "type",
        agent_id: Str<'a> = "agentId",
        hook_event: Str<'a> = "hookEvent",
        hook_name: Str<'a> = "hookName",
        message: Raw<'a> = "message",
    }
}

object! {
    ControlRequest<'a> {
        subtype: Str<'a> = "subtype",
        tool_use_id: Str<'a> = "tool_use_id",
    }
}
