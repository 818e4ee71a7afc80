//! The fields of the lines in Gemini CLI's log.

use std::borrow::Cow;

use crate::agents::Line;
use crate::agents::lenient::{Count, Flag, Lenient, List, Object, Raw, Str, decode, object};
use crate::model::event::Usage;
use crate::model::time::Time;

object! {
    Entry<'a> {
        session_id: Str<'a> = "sessionId",
        role: Str<'a> = "kind",
        messages: List<Entry<'a>> = "messages",
        set: Object<Update<'a>> = "$set",
        edit: Raw<'a> = "$patch" | "$rewindTo",
        kind: Str<'a> = "type",
        id: Str<'a> = "id",
        timestamp: Lenient<Time> = "timestamp" | "startTime",
        content: Raw<'a> = "content",
        thoughts: List<Part<'a>> = "thoughts",
        tokens: Object<Tokens> = "tokens",
        model: Str<'a> = "model",
        calls: List<Call<'a>> = "toolCalls",
    }
}

object! {
    Update<'a> {
        session_id: Str<'a> = "sessionId",
        messages: List<Entry<'a>> = "messages",
    }
}

object! {
    Part<'a> {
        text: Str<'a> = "text" | "description",
        subject: Str<'a> = "subject",
        function_response: Object<Part<'a>> = "functionResponse",
        response: Object<Part<'a>> = "response",
        output: Str<'a> = "output" | "error",
    }
}

object! {
    Call<'a> {
        id: Str<'a> = "id",
        tool: Str<'a> = "name",
        arguments: Raw<'a> = "args",
        status: Str<'a> = "status",
        timestamp: Lenient<Time> = "timestamp",
        result: Raw<'a> = "result",
        agent_id: Str<'a> = "agentId",
        progress: Object<Progress<'a>> = "resultDisplay",
    }
}

object! {
    Progress<'a> {
        is_subagents: Flag = "isSubagentProgress",
        agent_type: Str<'a> = "agentName",
        state: Str<'a> = "state",
        reason: Str<'a> = "terminateReason",
        result: Str<'a> = "result",
    }
}

object! {
    Tokens {
        input: Count = "input",
        output: Count = "output",
        cached: Count = "cached",
        thoughts: Count = "thoughts",
    }
}

impl Tokens {
    pub fn usage(&self) -> Usage {
        let output = self.output.map(|output| output.saturating_add(self.thoughts.unwrap_or(0)));
        Usage { input: self.input.0, output, cache_read: self.cached.0, reasoning: self.thoughts.0, ..Usage::default() }
    }
}

impl<'a> Entry<'a> {
    pub fn calls(&self) -> impl Iterator<Item = &Call<'a>> {
        self.calls.items()
    }

    /// When the message was first written.
    pub fn written(&self) -> Option<Time> {
        self.timestamp.0
    }

    /// The content's texts: it is one string, or a list of parts.
    pub fn texts(&self) -> Vec<Cow<'a, str>> {
        if self.content.is_some_and(|raw| raw.starts_with('"')) {
            return decode(self.content).0.into_iter().collect();
        }
        decode::<Vec<Object<Part>>>(self.content).items().filter_map(|part| part.text.0.clone()).collect()
    }
}

impl<'a> Call<'a> {
    pub fn has_ended(&self) -> bool {
        matches!(self.status.text(), "success" | "error" | "cancelled")
    }

    pub fn time(&self) -> Option<Time> {
        self.timestamp.0
    }

    pub fn progress(&self) -> Option<&Progress<'a>> {
        self.progress.get().filter(|progress| progress.is_subagents.is_set())
    }

    pub fn output(&self) -> String {
        let parts = decode::<Vec<Object<Part>>>(self.result);
        parts.items().filter_map(|part| part.function_response.get()?.response.get()?.output.get()).collect()
    }
}

impl Line for Entry<'_> {
    fn conversation(&self) -> Option<&str> {
        self.session_id.get()
    }

    /// A message is written again when its calls have ended, under its first time.
    fn time(&self) -> Option<Time> {
        self.calls().filter_map(Call::time).chain(self.written()).max()
    }
}
