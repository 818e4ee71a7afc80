//! What can only be known from the sentences that the CLI writes.

pub use crate::agents::markup::tag;
use std::borrow::Cow;

use crate::agents::Emitter;
use crate::model::event::{Ending, ErrorType};

pub fn is_interruption(text: &str) -> bool {
    text.starts_with("[Request interrupted by user")
}

pub fn is_declined(result: &str) -> bool {
    result.starts_with("The user doesn't want to") || is_interruption(result)
}

/// The result of a call that was given up because another one of the same reply failed.
pub fn is_cancelled(result: &str) -> bool {
    let result = result.strip_prefix("<tool_use_error>").unwrap_or(result);
    result.starts_with("Sibling tool call errored") || result.starts_with("Cancelled: parallel tool call")
}

/// The result of a tool that was killed by the CLI's exit.
pub fn is_shutdown(result: &str) -> bool {
    result.contains("killed while Claude Code was shutting down")
}

/// A notification, from a resumed process, of work that the one before it did not finish.
pub fn is_lost(notification: &str) -> bool {
    notification.contains("previous session") || notification.contains("previous Claude Code process")
}

/// A note of the CLI's that has the model go on after what looked like its answer.
pub fn is_continuation(note: &str) -> bool {
    ["Stop hook feedback:", "Your response above was", "Output token limit hit"].iter().any(|it| note.starts_with(it))
}

/// A prompt without the blocks of context that an editor or another client puts before the person's words.
pub fn own_words(prompt: &str) -> &str {
    let after_context = |text: &'_ str| {
        let (name, _) = text.strip_prefix('<')?.split_once('>')?;
        let is_context = name.starts_with("ide_") || name.starts_with("system-") || name.starts_with("system_");
        let end = is_context.then(|| format!("</{name}>"))?;
        Some(text.find(&end)? + end.len())
    };
    let mut words = prompt.trim_start();
    while let Some(end) = after_context(words) {
        words = words[end..].trim_start();
    }
    words
}

/// The sender and the body of each message from a teammate.
pub fn teammate_messages(text: &str) -> impl Iterator<Item = (&str, &str)> {
    const OPENING: &str = "<teammate-message teammate_id=\"";
    let is_message = text.starts_with(OPENING) || text.starts_with("Another Claude session sent a message");
    is_message.then(|| text.split(OPENING).skip(1)).into_iter().flatten().filter_map(|message| {
        let (name, rest) = message.split_once('"')?;
        let (_, body) = rest.split_once(">\n").or_else(|| rest.split_once('>'))?;
        Some((name, body.split_once("</teammate-message>")?.0.trim()))
    })
}

/// A workflow's agent is first shown the person's prompt, under that prompt's time.
pub fn is_relayed_prompt(text: &str) -> bool {
    text.starts_with("[Workflow harness — user request]")
}

pub fn is_fork_directive(text: &str) -> bool {
    text.starts_with("<fork-boilerplate>")
}

/// A subagent's prompt without what the CLI puts around it.
pub fn task(prompt: &str) -> Cow<'_, str> {
    if let Some((_, indented)) = prompt.strip_prefix("[Workflow harness").and_then(|rest| rest.split_once('\n')) {
        return unindent(indented).into();
    }
    let directive = is_fork_directive(prompt).then(|| prompt.split_once("Your directive: ")).flatten();
    let mut messages = teammate_messages(prompt);
    let only_message = messages.next().filter(|_| messages.next().is_none());
    directive.or(only_message).map_or(prompt, |(_, task)| task).into()
}

fn unindent(text: &str) -> String {
    text.lines().map(|line| line.strip_prefix("  ").unwrap_or(line)).collect::<Vec<_>>().join("\n")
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

pub fn is_caveat(note: &str) -> bool {
    note.starts_with("<local-command-caveat>") || note.starts_with("Caveat:")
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
        return unindent(indented);
    }
    match turn_limit_note(result) {
        Some(_) => result.split_once('\n').map_or("", |(_, partial)| partial).trim().to_owned(),
        None => result.split_once("(forked execution).\n\nResult:\n").map_or(result, |(_, report)| report).to_owned(),
    }
}
