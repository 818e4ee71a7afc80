//! What can only be known from the sentences that the CLI writes.

use crate::agents::Emitter;
use crate::model::event::{Ending, ErrorType};

pub fn is_interruption(text: &str) -> bool {
    text.starts_with("[Request interrupted by user")
}

pub fn is_declined(result: &str) -> bool {
    result.starts_with("The user doesn't want to") || is_interruption(result)
}

pub fn is_denial(result: &str) -> bool {
    result.starts_with("Claude requested permissions to") || result.starts_with("Permission to use")
}

/// What stands for the answer to a prompt that a hook kept from the model.
pub fn is_blocked_prompt(answer: &str) -> bool {
    let opening = answer.lines().next().unwrap_or_default();
    opening.contains("blocked by hook") || opening.starts_with("Operation stopped by hook")
}

/// The error of a workflow's agent that was stopped.
pub fn is_abort(error: &str) -> bool {
    let error = error.strip_prefix("Error: ").unwrap_or(error);
    ["Workflow aborted", "The operation was aborted", "Request was aborted", "skipped by user"]
        .iter()
        .any(|opening| error.starts_with(opening))
}

pub fn is_prompt_too_long(error: &str) -> bool {
    error.starts_with("Prompt is too long")
}

/// The reason in the report of a subagent's API error: `… (error type rate_limit, HTTP 429, …)`.
pub fn error_reason(report: &str) -> Option<&str> {
    report.strip_prefix("error type ").or_else(|| Some(report.rsplit_once("(error type ")?.1)).and_then(leading_id)
}

pub fn is_notification(text: &str) -> bool {
    text.trim_start().starts_with("<task-notification>")
}

pub fn is_launch_receipt(result: &str) -> bool {
    result.starts_with("Async agent launched")
}

/// A command's echo or output, which is no prompt to the model.
pub fn is_local_output(text: &str) -> bool {
    ["<local-command-", "<bash-stdout>", "<bash-stderr>"].iter().any(|tag| text.starts_with(tag))
}

/// A slash or shell command, which starts a run only if the model gets to see it.
pub fn is_command(text: &str) -> bool {
    ["<command-", "<bash-input>"].iter().any(|tag| text.starts_with(tag))
}

/// A command as the person typed it.
pub fn command_line(text: &str) -> String {
    match (tag(text, "command-name"), tag(text, "bash-input")) {
        (Some(name), _) => format!("{name} {}", tag(text, "command-args").unwrap_or_default()).trim_end().to_owned(),
        (None, Some(shell)) => format!("! {shell}"),
        (None, None) => text.to_owned(),
    }
}

pub fn tag<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = text.split_once(&format!("<{name}>"))?;
    Some(rest.split_once(&format!("</{name}>"))?.0.trim())
}

/// The note that opens the result of a subagent that ran out of turns.
pub fn turn_limit_note(result: &str) -> Option<&str> {
    let note = result.trim_start().strip_prefix("NOTE: ")?;
    let sentence = note.split_once(". ").map_or(note, |(sentence, _)| sentence);
    (sentence.starts_with("this agent stopped at its") && sentence.contains("turn limit")).then_some(sentence)
}

pub fn failure(message: &str, out: &Emitter) -> Ending {
    match message.find("API Error") {
        Some(at) => out.error(ErrorType::Api, &message[at..]),
        None if is_prompt_too_long(message) || error_reason(message).is_some() => out.error(ErrorType::Api, message),
        None => out.error(ErrorType::Other, message),
    }
}

/// The subagent that a `SendMessage` woke.
pub fn resumed_agent_id(result: &str) -> Option<&str> {
    leading_id(result.rsplit_once(r#""resumedAgentId":""#)?.1)
}

pub fn agent_id(result: &str) -> Option<&str> {
    leading_id(split_at_agent_id(result)?.1)
}

fn leading_id(text: &str) -> Option<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '_')).next().filter(|id| !id.is_empty())
}

/// At the last label, since the report above it may quote another.
fn split_at_agent_id(result: &str) -> Option<(&str, &str)> {
    const LABEL: &str = "\nagentId: ";
    let mut line_ends = memchr::memrchr_iter(b'\n', result.as_bytes());
    line_ends.find_map(|at| Some((&result[..at], result[at..].strip_prefix(LABEL)?)))
}

/// A subagent's own words, without what the CLI puts around them.
pub fn report(result: &str) -> String {
    let result = split_at_agent_id(result).map_or(result, |(report, _)| report);
    if let Some((_, indented)) = result.split_once("The report follows:\n") {
        return indented.lines().map(|line| line.strip_prefix("  ").unwrap_or(line)).collect::<Vec<_>>().join("\n");
    }
    match turn_limit_note(result) {
        Some(_) => result.split_once('\n').map_or("", |(_, partial)| partial).trim().to_owned(),
        None => result.split_once("(forked execution).\n\nResult:\n").map_or(result, |(_, report)| report).to_owned(),
    }
}
