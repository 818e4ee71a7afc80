//! The fields of Copilot's events.

use crate::agents::Line;
use crate::agents::lenient::{Count, Flag, List, Object, Raw, Str, object};
use crate::model::time::Time;

object! {
    Entry<'a> {
        kind: Str<'a> = "type",
        id: Str<'a> = "id",
        timestamp: Str<'a> = "timestamp",
        agent_id: Str<'a> = "agentId",
        ephemeral: Flag = "ephemeral",
        exit_code: Count = "exitCode",
        data: Object<Data<'a>> = "data",
    }
}

object! {
    Data<'a> {
        session_id: Str<'a> = "sessionId",
        version: Str<'a> = "copilotVersion",
        context: Object<Data<'a>> = "context",
        cwd: Str<'a> = "cwd",
        branch: Str<'a> = "branch",
        is_shared: Flag = "sessionWasActive",
        shutdown_type: Str<'a> = "shutdownType",
        content: Str<'a> = "content" | "summary",
        source: Str<'a> = "source",
        delivery: Str<'a> = "delivery",
        reasoning: Str<'a> = "reasoningText",
        phase: Str<'a> = "phase",
        chunk_index: Count = "chunkIndex",
        chunk_count: Count = "chunkCount",
        requests: List<Data<'a>> = "toolRequests",
        model: Str<'a> = "model",
        response_id: Str<'a> = "apiCallId",
        usage: Object<Data<'a>> = "usage",
        input_tokens: Count = "inputTokens",
        output_tokens: Count = "outputTokens",
        cache_read_tokens: Count = "cacheReadTokens",
        cache_write_tokens: Count = "cacheWriteTokens",
        reasoning_tokens: Count = "reasoningTokens",
        millis: Count = "duration",
        finish_reason: Str<'a> = "finishReason",
        call_id: Str<'a> = "toolCallId",
        parent_call_id: Str<'a> = "parentToolCallId",
        tool: Str<'a> = "toolName" | "name",
        arguments: Raw<'a> = "arguments",
        success: Flag = "success",
        result: Raw<'a> = "result",
        error: Raw<'a> = "error",
        message: Str<'a> = "message" | "errorReason",
        code: Str<'a> = "errorType" | "code",
        status_code: Count = "statusCode",
        agent_type: Str<'a> = "agentName",
        execution_mode: Str<'a> = "executionMode",
        cancelled: Flag = "cancelled",
        notification: Object<Notification<'a>> = "kind",
        hook_type: Str<'a> = "hookType",
        trigger: Str<'a> = "trigger",
        tokens_before: Count = "preCompactionTokens",
        tokens_after: Count = "postCompactionTokens",
    }
}

object! {
    Notification<'a> {
        kind: Str<'a> = "type",
        agent_id: Str<'a> = "agentId",
        status: Str<'a> = "status",
    }
}

impl Line for Entry<'_> {
    /// A stream names its session only in its last line, when spans have already gone out under another id.
    fn conversation(&self) -> Option<&str> {
        self.data.get().filter(|_| self.kind.text() == "session.start")?.session_id.get()
    }

    fn time(&self) -> Option<Time> {
        Time::parse(self.timestamp.get()?)
    }

    fn version(&self) -> Option<&str> {
        self.data.get()?.version.get()
    }
}

/// Whether a kind of event is known to say nothing about a trace.
pub fn is_useless(kind: &str) -> bool {
    let (area, name) = kind.split_once('.').unwrap_or_default();
    let names = match area {
        "assistant" => "message_delta reasoning usage intent idle",
        "hook" => "start",
        "session" => {
            "auto_mode_resolved binary_asset compaction_start handoff idle info mcp_servers_loaded mode_changed \
             model_change permissions_changed plan_changed remote_steerable_changed skills_loaded title_changed \
             tools_updated truncation usage_checkpoint warning workspace_file_changed"
        }
        "skill" => "invoked",
        "subagent" => "configured selected deselected",
        "system" => "message",
        "tool" => "user_requested",
        _ => return false,
    };
    names.split(' ').any(|known| known == name)
}
