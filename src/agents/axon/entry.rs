//! The fields of an Axon line that matter, in all of its dialects.

use std::time::Duration;

use crate::agents::lenient::{Count, Flag, Number, Object, Raw, Str, decode, object};
use crate::model::event::{Tokens, Usage};
use crate::model::time::Time;

object! {
    Entry<'a> {
        id: Str<'a> = "id",
        kind: Str<'a> = "type",
        time: Object<Clock> = "time",
        thread_id: Str<'a> = "threadId",
        context: Object<Context<'a>> = "context",
        payload: Object<Body<'a>> = "payload" | "data",
        billing: Object<Billing<'a>> = "billing",
        /// These two are on a v2 log's header.
        session_id: Str<'a> = "sessionId",
        forked_from: Object<Fork<'a>> = "forkedFrom",
    }
}

impl Entry<'_> {
    pub fn conversation(&self) -> Option<&str> {
        self.thread_id.get().or(self.session_id.get()).or_else(|| self.context.get()?.session_id.get())
    }

    pub fn time(&self) -> Option<Time> {
        Time::from_millis(self.time.get()?.ms.0?)
    }

    pub fn sequence(&self) -> Option<u64> {
        self.time.get()?.seq.0
    }
}

object! {
    Clock {
        ms: Count = "ms",
        seq: Count = "seq",
    }
}

object! {
    Context<'a> {
        session_id: Str<'a> = "sessionId",
        span_id: Str<'a> = "spanId",
    }
}

object! {
    Fork<'a> {
        at: Raw<'a> = "at",
    }
}

impl Fork<'_> {
    pub fn time(&self) -> Option<Time> {
        let written: Str = decode(self.at);
        written.get().and_then(Time::parse).or_else(|| Time::from_millis(decode::<u64>(self.at).0?))
    }
}

object! {
    Body<'a> {
        id: Str<'a> = "id",
        command_id: Str<'a> = "commandId",
        content: Str<'a> = "content",
        text: Str<'a> = "text",
        thinking: Str<'a> = "thinking",
        prompt: Str<'a> = "prompt",
        mode: Str<'a> = "mode",
        entry: Raw<'a> = "entry",
        lang: Str<'a> = "lang",
        code: Str<'a> = "code",
        cwd: Str<'a> = "cwd",
        data: Str<'a> = "data",
        kind: Str<'a> = "kind",
        message: Str<'a> = "message",
        reason: Str<'a> = "reason",
        error: Raw<'a> = "error",
        fault: Object<Fault<'a>> = "fault",
        duration_ms: Number = "durationMs",
        billing: Object<Billing<'a>> = "billing",
        meta: Object<Billing<'a>> = "meta",
        provider: Str<'a> = "provider",
        model: Str<'a> = "model",
        stop_reason: Str<'a> = "stopReason",
        attempt: Count = "attempt",
        max_attempts: Count = "maxAttempts",
        status: Count = "status",
        delay_ms: Count = "delayMs",
        agent_version: Str<'a> = "agentVersion" | "version",
        chunk: Object<Chunk<'a>> = "chunk",
        answers: Str<'a> = "for",
        ok: Flag = "ok",
        function: Str<'a> = "fn",
        args: Raw<'a> = "args",
        result: Raw<'a> = "result",
    }
}

impl<'a> Body<'a> {
    pub fn duration(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.duration_ms.0? / 1e3).ok()
    }

    /// The kind and the message of an error, which is a string or an object. The rest of it holds paths and source.
    pub fn error(&self) -> (String, String) {
        match decode::<Box<Fault>>(self.error).get() {
            Some(fault) => (fault.kind.text().to_owned(), fault.message.text().to_owned()),
            None => (String::new(), {
                let text: Str<'a> = decode(self.error);
                text.text().to_owned()
            }),
        }
    }
}

object! {
    Fault<'a> {
        kind: Str<'a> = "kind",
        code: Str<'a> = "code",
        message: Str<'a> = "message",
        model: Str<'a> = "model",
        status: Count = "status",
    }
}

object! {
    Chunk<'a> {
        of: Str<'a> = "of",
        is_last: Flag = "final",
    }
}

object! {
    /// What one model call used, or a turn in all.
    Billing<'a> {
        provider: Str<'a> = "provider",
        model: Str<'a> = "model",
        request_id: Str<'a> = "requestId",
        duration_ms: Count = "durationMs",
        tokens: Object<TokenCounts> = "tokens",
        cost: Object<Cost> = "cost",
    }
}

impl Billing<'_> {
    pub fn usage(&self) -> Usage {
        let Some(tokens) = self.tokens.get() else { return Usage::default() };
        Usage { input: tokens.input.0, output: tokens.out.0, cache_read: tokens.cached_in.0, ..Usage::default() }
    }

    pub fn tokens(&self) -> Option<Tokens> {
        Some(Tokens { input: self.usage().input?, output: self.usage().output? })
    }

    pub fn cost(&self) -> Option<f64> {
        self.cost.get()?.total.0
    }
}

object! {
    TokenCounts {
        input: Count = "in",
        out: Count = "out",
        cached_in: Count = "cachedIn",
    }
}

object! {
    Cost {
        total: Number = "total",
    }
}
