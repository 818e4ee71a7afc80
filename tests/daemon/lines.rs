//! Small pieces of Claude Code's stream, and halves of a recording.

use std::fs;
use std::ops::Range;

use serde_json::{Value, json};

use crate::support::stream;

pub fn line(conversation: &str, mut fields: Value) -> String {
    fields["session_id"] = conversation.into();
    fields["timestamp"] = "2026-01-01T00:00:00Z".into();
    format!("{fields}\n")
}

pub fn init(conversation: &str) -> String {
    line(conversation, json!({"type": "system", "subtype": "init", "uuid": "init", "cwd": "/srv/orchard"}))
}

pub fn say(conversation: &str, text: &str) -> String {
    let message = json!({"id": "message", "model": "model", "content": [{"type": "text", "text": text}]});
    line(conversation, json!({"type": "assistant", "message": message}))
}

/// On its own, this line is a whole run of one span.
pub fn result(conversation: &str, answer: &str) -> String {
    line(conversation, json!({"type": "result", "subtype": "success", "uuid": "result", "result": answer}))
}

/// A run of one span for each conversation.
pub fn runs(conversations: &[&str]) -> String {
    conversations.iter().map(|conversation| result(conversation, "done")).collect()
}

/// `count` runs of one span, named `{prefix}0` and so on, with answers of `answer_bytes`.
pub fn many_runs(prefix: &str, count: usize, answer_bytes: usize) -> String {
    // The outbox is compressed, so only random text takes room in it.
    let mut random = fastrand::Rng::with_seed(0);
    let mut answer = || (0..answer_bytes).map(|_| random.char('#'..='Z')).collect::<String>();
    (0..count).map(|number| result(&format!("{prefix}{number}"), &answer())).collect()
}

/// A line of the main agent with one block.
fn block(role: &str, message: &str, block: Value) -> String {
    let (uuid, message) = ("0".repeat(36), json!({"id": message, "model": "model", "content": [block]}));
    line("busy", json!({"type": role, "uuid": uuid, "message": message}))
}

/// Tool calls in the conversation `busy`.
pub fn calls(numbers: Range<usize>) -> String {
    let call = |number| json!({"type": "tool_use", "id": format!("call-{number}"), "name": "Bash", "input": {}});
    numbers.map(|number| block("assistant", "calls", call(number))).collect()
}

/// The results of those calls.
pub fn answers(numbers: Range<usize>) -> String {
    let answer = |number| json!({"type": "tool_result", "tool_use_id": format!("call-{number}"), "content": "done"});
    numbers.map(|number| block("user", "", answer(number))).collect()
}

/// The `showcase` stream, cut while subagents are at work.
pub fn showcase_halves() -> (String, String) {
    let whole = fs::read_to_string(stream("showcase")).unwrap();
    let lines: Vec<&str> = whole.split_inclusive('\n').collect();
    let (first, second) = lines.split_at(lines.len() / 2);
    (first.concat(), second.concat())
}
