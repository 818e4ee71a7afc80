//! Reads meaning into Codex's texts. A tool's output has no error flag, so only its wording tells how the call ended.

use super::item::command_line;
use super::line::text_of;
use crate::agents::lenient::Raw;
use crate::agents::{Emitter, Marks};
use crate::model::attribute::name;
use crate::model::content::Kind;
use crate::model::event::{Ending, ErrorType, Event, NodeId};

/// Tools whose successful output is JSON, a known header or nothing. Any other text from them says why they failed.
const STRICT_TOOLS: &[&str] = &[
    "exec",
    "wait",
    "exec_command",
    "write_stdin",
    "shell",
    "shell_command",
    "apply_patch",
    "spawn_agent",
    "wait_agent",
    "send_input",
    "send_message",
    "followup_task",
    "close_agent",
    "resume_agent",
    "interrupt_agent",
];
const GOOD_OPENINGS: &[&str] = &["{", "Script ", "Chunk ID: ", "Command: ", "Wall time", "Exit code: ", "Success"];
const BAD_OPENINGS: &[&str] = &["Script failed", "failed to parse function arguments", "unsupported call", "err: "];

pub fn ending(tool: &str, output: &str, out: &Emitter) -> Ending {
    let output = output.trim_start();
    let (header, body) = output.split_once("\nOutput:\n").unwrap_or((output, ""));
    let first_line = header.lines().next().unwrap_or_default();
    if header.lines().take(2).any(|line| line.starts_with("aborted by user") || line == "aborted") {
        return Ending::Interrupted;
    }
    let is_strict = STRICT_TOOLS.contains(&tool);
    if let Some((code, said)) = is_strict.then(|| exit_code(output, header, body)).flatten() {
        return if code == 0 { Ending::Ok } else { out.error(ErrorType::Tool, &format!("Exit code {code}\n{said}")) };
    }
    let failed = BAD_OPENINGS.iter().any(|opening| output.starts_with(opening))
        || first_line.split(' ').nth(1) == Some("failed:") && !output.starts_with(['{', '['])
        || is_strict && !output.is_empty() && !GOOD_OPENINGS.iter().any(|opening| output.starts_with(opening));
    if !failed {
        return Ending::Ok;
    }
    let is_denied = header.contains("rejected by user") || header.contains("Rejected(");
    let cause = body.rsplit_once("Script error:").map_or(output, |(_, cause)| cause);
    out.error(if is_denied { ErrorType::PermissionDenied } else { ErrorType::Tool }, cause)
}

/// A command's exit code and what it printed.
fn exit_code(output: &str, header: &str, body: &str) -> Option<(i64, String)> {
    let printed = |code: i64, said: &str| (code, if code == 0 { String::new() } else { said.to_owned() });
    if output.starts_with('{') {
        let result = Marks::parse(output).ok()?;
        let code = result.object("metadata").get::<f64>("exit_code").0?;
        return Some(printed(code as i64, &result.text("output")));
    }
    let code =
        |line: &str| line.strip_prefix("Process exited with code ").or(line.strip_prefix("Exit code: "))?.parse().ok();
    Some(printed(header.lines().rev().find_map(code)?, body))
}

/// The cell of a script that goes on after its call has returned.
pub fn running_cell(output: &str) -> Option<&str> {
    output.strip_prefix("Script running with cell ID ")?.lines().next()
}

/// A message between agents, unless the provider has encrypted it.
pub fn readable(message: &str) -> &str {
    if message.starts_with("gAAAA") { "" } else { message }
}

/// A patch goes by its first file, and a script by its first call.
pub fn gist(arguments: &Marks) -> String {
    let keys = ["cmd", "command", "files", "query", "url", "path", "task_name", "target", "message", "input"];
    let mut texts = keys.into_iter().map(|key| command_line(arguments.raw(key)));
    let input = texts.find(|text| !readable(text).is_empty()).unwrap_or_default();
    let gist = match input.strip_prefix("*** Begin Patch") {
        Some(patch) => patch.split_once(" File: ").and_then(|(_, rest)| rest.lines().next()),
        None => input.split_once("await tools.").map(|(_, call)| call),
    };
    gist.unwrap_or(&input).into()
}

/// Says why an agent's model call failed. `error` has a `message`, which may be the API's own JSON.
pub fn failure(agent: NodeId, error: &str, out: &mut Emitter) -> Ending {
    let error = Marks::of(error);
    let message = error.text("message");
    let body = Marks::of(&message);
    let stated = body.object("error");
    // The cause is a word, or an object under that word.
    let details = error.object("codex_error_info").entries().next();
    let status = details.as_ref().and_then(|(_, details)| Marks::of_value(*details).get::<u64>("http_status_code").0);
    let word = details.map_or_else(|| error.text("codex_error_info"), |(word, _)| word);
    let reasons = [word, stated.text("code"), stated.text("type")];
    let reason = reasons.iter().find(|reason| !matches!(&***reason, "" | "other"));
    out.describe_failure(agent, reason.map(|reason| name(reason)), status.or(body.get("status").0));
    let cause = Some(stated.text("message")).filter(|cause| !cause.is_empty());
    out.error(ErrorType::Api, cause.as_deref().unwrap_or(&message))
}

/// How a child ended, going by what its parent was told: a word and its message. `None` while it is at work.
pub fn reported_ending(agent: NodeId, status: &str, message: &str, out: &mut Emitter) -> Option<Ending> {
    Some(match status {
        "completed" if message.is_empty() => no_reply(out),
        "completed" => {
            out.emit(Event::Reported { agent, answer: out.policy.text(Kind::Text, message) });
            Ending::Ok
        }
        "errored" => failure(agent, &serde_json::json!({ "message": message }).to_string(), out),
        "interrupted" | "shutdown" => Ending::Interrupted,
        _ => return None,
    })
}

/// Older versions report a failed turn as complete, with no message.
pub fn no_reply(out: &Emitter) -> Ending {
    out.error(ErrorType::Api, "the turn ended with no reply from the model")
}

/// A child's status in a rollout is a word, or an object with the message under that word.
pub fn status_of(status: Raw) -> (String, String) {
    match Marks::of_value(status).entries().next() {
        Some((word, message)) => (word.into(), text_of(message)),
        None => (text_of(status), String::new()),
    }
}
