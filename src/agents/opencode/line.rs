//! The JSON of OpenCode's sessions, messages and parts.

use crate::agents::lenient::{Count, Flag, Number, Object, Raw, Str, object};
use crate::model::event::Usage;
use crate::model::time::Time;

object!(Info<'a> {
    id: Str<'a> = "id",
    time: Object<Times> = "time",
    directory: Str<'a> = "directory",
    version: Str<'a> = "version",
    parent: Str<'a> = "parentID",
    agent: Str<'a> = "agent",
    role: Str<'a> = "role",
    model: Str<'a> = "modelID",
    provider: Str<'a> = "providerID",
    is_summary: Flag = "summary",
    finish: Str<'a> = "finish",
    error: Object<Failure<'a>> = "error",
    tokens: Object<Tokens> = "tokens",
    cost: Number = "cost",
});

object!(Part<'a> {
    id: Str<'a> = "id",
    kind: Str<'a> = "type",
    message: Str<'a> = "messageID",
    text: Str<'a> = "text" | "prompt",
    synthetic: Flag = "synthetic",
    ignored: Flag = "ignored",
    time: Object<Times> = "time",
    call_id: Str<'a> = "callID",
    tool: Str<'a> = "tool",
    state: Object<ToolState<'a>> = "state",
    reason: Str<'a> = "reason",
    tokens: Object<Tokens> = "tokens",
    cost: Number = "cost",
    auto: Flag = "auto",
    attempt: Count = "attempt",
});

object!(ToolState<'a> {
    status: Str<'a> = "status",
    input: Raw<'a> = "input",
    output: Raw<'a> = "output",
    error: Str<'a> = "error",
    metadata: Object<ToolMetadata<'a>> = "metadata",
    time: Object<Times> = "time",
});

object!(ToolMetadata<'a> {
    session: Str<'a> = "sessionId",
    background: Flag = "background",
    interrupted: Flag = "interrupted",
    exit: Number = "exit",
});

object!(Failure<'a> {
    name: Str<'a> = "name",
    data: Object<Failure<'a>> = "data",
    message: Str<'a> = "message",
    status: Count = "statusCode",
});

#[derive(Clone, Copy, Default)]
pub struct Period {
    pub start: Option<Time>,
    pub end: Option<Time>,
}

object! {
    Times {
        created: Count = "created",
        completed: Count = "completed",
        start: Count = "start",
        end: Count = "end",
    }
}

impl Object<Times> {
    pub fn period(&self) -> Period {
        let Some(Times { created, completed, start, end }) = self.get() else { return Period::default() };
        Period {
            start: created.or(start.0).and_then(Time::from_millis),
            end: completed.or(end.0).and_then(Time::from_millis),
        }
    }
}

object! {
    Tokens {
        input: Count = "input",
        output: Count = "output",
        reasoning: Count = "reasoning",
        cache: Object<Cache> = "cache",
    }
}

object! {
    Cache {
        read: Count = "read",
        write: Count = "write",
    }
}

impl Tokens {
    /// OpenCode leaves the cache out of `input` and reasoning out of `output`. All zeros are a placeholder.
    pub fn usage(&self) -> Option<Usage> {
        let (cache_read, cache_creation) = self.cache.get().map_or((None, None), |cache| (cache.read.0, cache.write.0));
        let sum =
            |counts: &[Option<u64>]| counts.iter().flatten().fold(0, |sum: u64, count| sum.saturating_add(*count));
        let (input, output) =
            (sum(&[self.input.0, cache_read, cache_creation]), sum(&[self.output.0, self.reasoning.0]));
        (input > 0 || output > 0).then(|| Usage {
            input: Some(input),
            output: Some(output),
            cache_read,
            cache_creation,
            reasoning: self.reasoning.0,
            ..Usage::default()
        })
    }
}
