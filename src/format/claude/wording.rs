//! What can only be known from the sentences that the CLI writes.

use crate::event::{Ending, ErrorType};
use crate::format::Emitter;

pub fn is_interruption(text: &str) -> bool {
    text.starts_with("[Request interrupted by user")
}

pub fn is_declined(result: &str) -> bool {
    result.starts_with("The user doesn't want to") || is_interruption(result)
}

pub fn is_denial(result: &str) -> bool {
    result.starts_with("Claude requested permissions to") || result.starts_with("Permission to use")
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
        None => out.error(ErrorType::Other, message),
    }
}

/// The id that follows the last `label` in a result. The last, since the report above it may quote another.
pub fn id_after<'a>(result: &'a str, label: &str) -> Option<&'a str> {
    let (_, rest) = result.rsplit_once(label)?;
    rest.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '_')).next().filter(|id| !id.is_empty())
}

/// A subagent's own words, without what the CLI puts around them.
pub fn report(result: &str) -> String {
    let result = result.rsplit_once("\nagentId: ").map_or(result, |(report, _)| report);
    if let Some((_, indented)) = result.split_once("The report follows:\n") {
        return indented.lines().map(|line| line.strip_prefix("  ").unwrap_or(line)).collect::<Vec<_>>().join("\n");
    }
    match turn_limit_note(result) {
        Some(_) => result.split_once('\n').map_or("", |(_, partial)| partial).trim().to_owned(),
        None => result.split_once("(forked execution).\n\nResult:\n").map_or(result, |(_, report)| report).to_owned(),
    }
}
