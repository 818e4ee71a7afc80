//! The fields of an Axon line that matter, in all of its dialects.

use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::agents::lenient::{Count, Fields, Flag, Number, Object, Str, decode};
use crate::model::event::{Tokens, Usage};
use crate::model::time::Time;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Entry<'a> {
    pub id: Str<'a>,
    #[serde(rename = "type")]
    pub kind: Str<'a>,
    pub time: Object<Clock>,
    pub thread_id: Str<'a>,
    pub context: Object<Context<'a>>,
    #[serde(alias = "data")]
    pub payload: Object<Body<'a>>,
    pub billing: Object<Billing<'a>>,
    /// These two are on a v2 log's header.
    pub session_id: Str<'a>,
    pub forked_from: Object<Fork<'a>>,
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

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Clock {
    ms: Count,
    seq: Count,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Context<'a> {
    session_id: Str<'a>,
    pub span_id: Str<'a>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Fork<'a> {
    at: Option<&'a RawValue>,
}

impl Fork<'_> {
    pub fn time(&self) -> Option<Time> {
        let written: Str = decode(self.at);
        written.get().and_then(Time::parse).or_else(|| Time::from_millis(decode::<u64>(self.at).0?))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Body<'a> {
    pub id: Str<'a>,
    pub command_id: Str<'a>,
    pub content: Str<'a>,
    pub text: Str<'a>,
    pub thinking: Str<'a>,
    pub prompt: Str<'a>,
    pub mode: Str<'a>,
    pub entry: Option<&'a RawValue>,
    pub lang: Str<'a>,
    pub code: Str<'a>,
    pub cwd: Str<'a>,
    pub data: Str<'a>,
    pub kind: Str<'a>,
    pub message: Str<'a>,
    pub reason: Str<'a>,
    error: Option<&'a RawValue>,
    pub fault: Object<Fault<'a>>,
    duration_ms: Number,
    pub billing: Object<Billing<'a>>,
    pub meta: Object<Billing<'a>>,
    pub provider: Str<'a>,
    pub model: Str<'a>,
    pub stop_reason: Str<'a>,
    pub attempt: Count,
    pub max_attempts: Count,
    pub status: Count,
    pub delay_ms: Count,
    #[serde(alias = "version")]
    pub agent_version: Str<'a>,
    pub chunk: Object<Chunk<'a>>,
    #[serde(rename = "for")]
    pub answers: Str<'a>,
    pub ok: Flag,
    #[serde(rename = "fn")]
    pub function: Str<'a>,
    pub args: Option<&'a RawValue>,
    pub result: Option<&'a RawValue>,
}

impl<'a> Body<'a> {
    pub fn duration(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.duration_ms.0? / 1e3).ok()
    }

    /// The kind and the message of an error, which is a string or an object. The rest of it holds paths and source.
    pub fn error(&self) -> (String, String) {
        match decode::<Fields<Fault>>(self.error).get() {
            Some(fault) => (fault.kind.text().to_owned(), fault.message.text().to_owned()),
            None => (String::new(), {
                let text: Str<'a> = decode(self.error);
                text.text().to_owned()
            }),
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Fault<'a> {
    kind: Str<'a>,
    pub code: Str<'a>,
    pub message: Str<'a>,
    pub model: Str<'a>,
    pub status: Count,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Chunk<'a> {
    pub of: Str<'a>,
    #[serde(rename = "final")]
    pub is_last: Flag,
}

/// What one model call used, or a turn in all.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Billing<'a> {
    pub provider: Str<'a>,
    pub model: Str<'a>,
    pub request_id: Str<'a>,
    pub duration_ms: Count,
    tokens: Object<TokenCounts>,
    cost: Object<Cost>,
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

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TokenCounts {
    #[serde(rename = "in")]
    input: Count,
    out: Count,
    cached_in: Count,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Cost {
    total: Number,
}
