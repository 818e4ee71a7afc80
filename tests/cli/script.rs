//! Writes small Claude Code inputs, for what the recordings do not show.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::Scratch;

pub const SESSION: &str = "11111111-2222-4333-8444-555555555555";
const EPOCH_SECONDS: i64 = 1_767_225_600;

pub fn timestamp(second: i64) -> String {
    jiff::Timestamp::from_second(EPOCH_SECONDS + second).unwrap().to_string()
}

/// The same moment as a span has it.
pub fn nanos(second: i64) -> u64 {
    u64::try_from(EPOCH_SECONDS + second).unwrap() * 1_000_000_000
}

pub fn merged(mut object: Value, fields: Value) -> Value {
    object.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    object
}

pub fn user(text: &str) -> Value {
    json!({"type": "user", "message": {"role": "user", "content": text}})
}

pub fn assistant(block: Value, stop_reason: &str) -> Value {
    let usage = json!({"input_tokens": 10, "output_tokens": 100});
    let message = json!({"model": "claude-test", "content": [block], "stop_reason": stop_reason, "usage": usage});
    json!({"type": "assistant", "message": message})
}

pub fn answer(text: &str) -> Value {
    assistant(json!({"type": "text", "text": text}), "end_turn")
}

pub fn think(text: &str) -> Value {
    assistant(json!({"type": "thinking", "thinking": text, "signature": "signature-of-the-block"}), "tool_use")
}

pub fn call(id: &str, tool: &str, input: Value) -> Value {
    assistant(json!({"type": "tool_use", "id": id, "name": tool, "input": input}), "tool_use")
}

pub fn delegate(id: &str, prompt: &str) -> Value {
    call(id, "Agent", json!({"description": "A task", "prompt": prompt, "subagent_type": "Explore"}))
}

fn reply(id: &str, content: Value, is_error: bool) -> Value {
    let block = json!({"type": "tool_result", "tool_use_id": id, "content": content, "is_error": is_error});
    json!({"type": "user", "message": {"role": "user", "content": [block]}})
}

pub fn returns(id: &str, content: impl Into<Value>) -> Value {
    reply(id, content.into(), false)
}

pub fn fails(id: &str, message: &str) -> Value {
    reply(id, message.into(), true)
}

/// The result of a call, as a transcript has it where it names the subagent.
pub fn returns_from(id: &str, agent: &str, report: &str) -> Value {
    merged(returns(id, report), json!({"toolUseResult": {"status": "completed", "agentId": agent}}))
}

pub fn init() -> Value {
    json!({"type": "system", "subtype": "init", "cwd": "/srv/shop", "claude_code_version": "2.1.358"})
}

pub fn result() -> Value {
    json!({"type": "result", "subtype": "success", "is_error": false})
}

/// A stream's line of the subagent that the call `id` started.
pub fn inside(id: &str, line: Value) -> Value {
    merged(line, json!({"parent_tool_use_id": id}))
}

pub fn jsonl(lines: impl IntoIterator<Item = Value>) -> String {
    lines.into_iter().map(|line| format!("{line}\n")).collect()
}

/// Gives a line its ids and its time, unless it brings its own.
fn stamped(line: Value, uuid: &str, second: i64, envelope: Value) -> Value {
    let mut line = merged(merged(envelope, json!({"uuid": uuid, "timestamp": timestamp(second)})), line);
    if line["type"] == "assistant" && line["message"]["id"].is_null() {
        line["message"]["id"] = format!("msg-{uuid}").into();
    }
    line
}

/// A stream with one line a second.
pub fn stream(lines: impl IntoIterator<Item = Value>) -> String {
    let stamp = |(second, line)| stamped(line, &format!("line-{second}"), second, json!({"session_id": SESSION}));
    jsonl((0..).zip(lines).map(stamp))
}

/// The lines of a main agent or, with an id, of a subagent, each at its second and chained to the one before.
pub fn chain(agent: Option<&str>, lines: impl IntoIterator<Item = (i64, Value)>) -> Vec<Value> {
    let mut parent = None;
    let stamp = |(second, line)| {
        let uuid = format!("{}-{second}", agent.unwrap_or("main"));
        let envelope = json!({
            "sessionId": SESSION, "parentUuid": parent.replace(uuid.clone()), "isSidechain": agent.is_some(),
            "agentId": agent, "cwd": "/srv/shop", "gitBranch": "fix-checkout", "version": "2.1.358",
        });
        stamped(line, &uuid, second, envelope)
    };
    lines.into_iter().map(stamp).collect()
}

/// A project's folder with one session.
pub struct Project(pub Scratch);

impl Project {
    pub fn new(main: impl IntoIterator<Item = (i64, Value)>) -> Self {
        Self::of_lines(chain(None, main))
    }

    pub fn of_lines(main: Vec<Value>) -> Self {
        let scratch = Scratch::new();
        scratch.write(&format!("projects/shop/{SESSION}.jsonl"), jsonl(main));
        Self(scratch)
    }

    pub fn folder(&self) -> PathBuf {
        self.0.path("projects/shop")
    }

    pub fn session_file(&self) -> PathBuf {
        self.folder().join(format!("{SESSION}.jsonl"))
    }

    /// `meta` is null for a subagent with no meta file.
    pub fn subagent(self, id: &str, meta: Value, lines: impl IntoIterator<Item = (i64, Value)>) -> Self {
        self.subagent_in(&format!("{SESSION}/subagents"), id, meta, lines)
    }

    pub fn subagent_in(
        self,
        folder: &str,
        id: &str,
        meta: Value,
        lines: impl IntoIterator<Item = (i64, Value)>,
    ) -> Self {
        self.0.write(&format!("projects/shop/{folder}/agent-{id}.jsonl"), jsonl(chain(Some(id), lines)));
        if !meta.is_null() {
            self.0.write(&format!("projects/shop/{folder}/agent-{id}.meta.json"), meta.to_string());
        }
        self
    }

    #[track_caller]
    pub fn traces(&self) -> crate::forest::Forest {
        crate::forest::Forest::of(&self.folder(), &[])
    }
}
