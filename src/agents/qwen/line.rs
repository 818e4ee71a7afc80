//! The fields of the lines in Qwen Code's log.

use crate::agents::Line;
use crate::agents::lenient::{Count, Flag, List, Object, Raw, Str, object};
use crate::model::event::Usage;
use crate::model::time::Time;

object! {
    Entry<'a> {
        kind: Str<'a> = "type",
        subtype: Str<'a> = "subtype",
        uuid: Str<'a> = "uuid",
        session_id: Str<'a> = "sessionId",
        timestamp: Str<'a> = "timestamp",
        cwd: Str<'a> = "cwd",
        branch: Str<'a> = "gitBranch",
        version: Str<'a> = "version",
        agent_id: Str<'a> = "agentId",
        agent_type: Str<'a> = "agentName",
        input_kind: Str<'a> = "externalInputKind",
        model: Str<'a> = "model",
        message: Object<Message<'a>> = "message",
        tokens: Object<Report<'a>> = "usageMetadata",
        result: Object<CallResult<'a>> = "toolCallResult",
        payload: Object<Payload<'a>> = "systemPayload",
    }
}

object! {
    Message<'a> {
        parts: List<Part<'a>> = "parts",
    }
}

object! {
    Part<'a> {
        text: Str<'a> = "text",
        is_thought: Flag = "thought",
        call: Object<Function<'a>> = "functionCall",
        result: Object<Function<'a>> = "functionResponse",
    }
}

object! {
    Function<'a> {
        id: Str<'a> = "id",
        tool: Str<'a> = "name",
        arguments: Raw<'a> = "args",
        response: Object<Function<'a>> = "response",
        output: Str<'a> = "output",
        error: Str<'a> = "error",
    }
}

object! {
    CallResult<'a> {
        status: Str<'a> = "status",
        error_type: Str<'a> = "errorType",
        subagent: Object<CallResult<'a>> = "resultDisplay",
        reason: Str<'a> = "terminateReason",
    }
}

object! {
    Payload<'a> {
        report: Object<Report<'a>> = "uiEvent",
        compaction: Object<Payload<'a>> = "info",
        trigger: Str<'a> = "triggerReason",
        tokens_before: Count = "originalTokenCount",
        tokens_after: Count = "newTokenCount",
    }
}

// What is said of a model call: in its own line, or in a telemetry line of the main file.
object! {
    Report<'a> {
        kind: Str<'a> = "event.name",
        subagent_id: Str<'a> = "subagent_id",
        subagent_name: Str<'a> = "subagent_name",
        response_id: Str<'a> = "response_id",
        model: Str<'a> = "model",
        millis: Count = "duration_ms",
        status: Count = "status_code",
        error: Str<'a> = "error_message" | "error",
        error_type: Str<'a> = "error_type",
        input: Count = "promptTokenCount" | "input_token_count",
        output: Count = "candidatesTokenCount" | "output_token_count",
        cached: Count = "cachedContentTokenCount",
        thoughts: Count = "thoughtsTokenCount",
        total: Count = "totalTokenCount",
    }
}

impl Report<'_> {
    /// Thoughts are part of the stated output with most APIs, and on top of it with Google's. The total tells which.
    pub fn usage(&self) -> Usage {
        let with_thoughts = self.output.zip(self.thoughts.0).map(|(output, thoughts)| output.saturating_add(thoughts));
        let is_total = |output: &u64| self.input.map(|input| input.saturating_add(*output)) == self.total.0;
        let output = with_thoughts.filter(is_total).or(self.output.0);
        Usage { input: self.input.0, output, cache_read: self.cached.0, reasoning: self.thoughts.0, ..Usage::default() }
    }
}

impl<'a> Entry<'a> {
    pub fn parts(&self) -> impl Iterator<Item = &Part<'a>> {
        self.message.get().into_iter().flat_map(|message| message.parts.items())
    }

    pub fn text(&self) -> String {
        self.parts().filter_map(|part| part.text.get()).collect::<Vec<_>>().join("\n")
    }
}

impl Line for Entry<'_> {
    fn conversation(&self) -> Option<&str> {
        self.session_id.get()
    }

    fn time(&self) -> Option<Time> {
        Time::parse(self.timestamp.get()?)
    }

    fn version(&self) -> Option<&str> {
        self.version.get()
    }
}
