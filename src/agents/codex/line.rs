//! The JSON of a rollout's line.

use super::item::Item;
use crate::agents::Marks;
use crate::agents::lenient::{Count, Lenient, Object, Raw, Str, decode, object};
use crate::model::attribute::{Name, name};
use crate::model::event::Usage;
use crate::model::time::Time;

object!(Line<'a> {
    timestamp: Lenient<Time> = "timestamp",
    ordinal: Count = "ordinal",
    kind: Str<'a> = "type",
    payload: Object<Payload<'a>> = "payload",
});

object!(Payload<'a> {
    kind: Str<'a> = "type",
    id: Str<'a> = "id",
    session_id: Str<'a> = "session_id",
    parent_thread_id: Str<'a> = "parent_thread_id",
    forked_from_id: Str<'a> = "forked_from_id",
    source: Raw<'a> = "source",
    agent_role: Str<'a> = "agent_role" | "agent_type",
    cwd: Str<'a> = "cwd",
    git: Raw<'a> = "git",
    cli_version: Str<'a> = "cli_version",
    model_provider: Str<'a> = "model_provider",
    model: Str<'a> = "model",
    approval_policy: Str<'a> = "approval_policy",
    turn_id: Str<'a> = "turn_id",
    last_agent_message: Raw<'a> = "last_agent_message",
    error: Raw<'a> = "error",
    message: Raw<'a> = "message",
    role: Str<'a> = "role",
    phase: Str<'a> = "phase",
    content: Raw<'a> = "content",
    summary: Raw<'a> = "summary",
    name: Str<'a> = "name",
    namespace: Str<'a> = "namespace",
    call_id: Str<'a> = "call_id",
    input: Raw<'a> = "arguments" | "input" | "action",
    output: Raw<'a> = "output",
    status: Str<'a> = "status",
    item: Object<Item<'a>> = "item",
    started_at_ms: Count = "started_at_ms",
    response_id: Str<'a> = "response_id",
    usage: Object<Tokens> = "usage",
    info: Object<TokenInfo> = "info",
});

impl crate::agents::Line for Line<'_> {
    fn conversation(&self) -> Option<&str> {
        self.session_meta()?.id.get()
    }

    fn may_be_copied(&self) -> bool {
        self.ordinal.0 != Some(0)
    }

    fn time(&self) -> Option<Time> {
        self.timestamp.0
    }

    fn version(&self) -> Option<&str> {
        self.session_meta()?.cli_version.get()
    }
}

impl<'a> Line<'a> {
    pub fn session_meta(&self) -> Option<&Payload<'a>> {
        self.payload.get().filter(|_| self.kind.text() == "session_meta")
    }
}

/// Who started a thread.
pub struct Origin {
    pub parent: Option<Name>,
    /// For a child that Codex starts by itself, with no call: what it is for, such as `guardian` or `review`.
    pub purpose: Option<Name>,
}

impl Payload<'_> {
    pub fn origin(&self) -> Origin {
        let source = Marks::of_value(self.source);
        let subagent = source.object("subagent");
        let spawner = subagent.object("thread_spawn").text("parent_thread_id");
        let given = |text: &str| (!text.is_empty()).then(|| name(text));
        Origin {
            parent: self.parent_thread_id.name().or_else(|| given(&spawner)),
            purpose: given(&source.text("subagent")).or_else(|| given(&subagent.text("other"))),
        }
    }
}

object! {
    TokenInfo {
        total_token_usage: Object<Tokens> = "total_token_usage",
        last_token_usage: Object<Tokens> = "last_token_usage",
    }
}

object! {
    Tokens {
        input_tokens: Count = "input_tokens",
        cached_input_tokens: Count = "cached_input_tokens",
        cache_write_input_tokens: Count = "cache_write_input_tokens",
        output_tokens: Count = "output_tokens",
        reasoning_output_tokens: Count = "reasoning_output_tokens",
    }
}

impl Tokens {
    pub fn usage(&self) -> Usage {
        Usage {
            input: self.input_tokens.0,
            output: self.output_tokens.0,
            cache_read: self.cached_input_tokens.0,
            // Older versions count no input as written to the cache.
            cache_creation: self.cache_write_input_tokens.or(self.cached_input_tokens.map(|_| 0)),
            reasoning: self.reasoning_output_tokens.0,
            ..Usage::default()
        }
    }

    pub fn sum(&self) -> crate::model::event::Tokens {
        crate::model::event::Tokens { input: self.input_tokens.unwrap_or(0), output: self.output_tokens.unwrap_or(0) }
    }
}

object!(Part<'a> {
    text: Str<'a> = "text",
});

/// A string, or the texts of a list of parts.
pub fn text_of(raw: Raw) -> String {
    if raw.is_some_and(|raw| raw.starts_with('[')) {
        let parts = decode::<Vec<Object<Part>>>(raw);
        let texts = parts.items().filter_map(|part| part.text.get());
        return texts.fold(String::new(), |all, text| {
            let gap = if all.is_empty() || all.ends_with('\n') { "" } else { "\n\n" };
            all + gap + text
        });
    }
    decode::<std::borrow::Cow<str>>(raw).0.unwrap_or_default().into_owned()
}
