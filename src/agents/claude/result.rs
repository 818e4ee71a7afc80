//! What a stream's `result` line says of its turn. `subtype` says `success` even after an API error.

use super::line::{Line, text_of};
use super::wording;
use crate::agents::Emitter;
use crate::model::event::{Ending, ErrorType};

pub fn answer(line: &Line) -> String {
    let text = text_of(line.result);
    line.structured_output.filter(|_| text.is_empty()).map_or(text, |output| output.to_owned())
}

/// `tool_may_end_turn` says whether the last tool is one after which the model need not be asked again.
pub fn ending(line: &Line, answer: &str, tool_may_end_turn: bool, out: &Emitter) -> Ending {
    let errors: Vec<&str> = line.errors.iter().flatten().filter_map(|error| error.get()).collect();
    let message = if errors.is_empty() { answer.to_owned() } else { errors.join("\n") };
    let kind = match reason(line).unwrap_or_default() {
        reason if reason.starts_with("aborted") => return Ending::Interrupted,
        "hook_stopped" | "tool_deferred" | "background_requested" => return Ending::Interrupted,
        "max_turns" => ErrorType::MaxTurns,
        "max_budget" => ErrorType::MaxBudget,
        "structured_output_retry_exhausted" | "malformed_tool_use_exhausted" => ErrorType::InvalidOutput,
        "api_error" | "prompt_too_long" | "blocking_limit" | "rapid_refill_breaker" | "image_error" | "model_error" => {
            ErrorType::Api
        }
        "tool_deferred_unavailable" | "turn_setup_failed" => ErrorType::Other,
        _ if line.is_error.is_set() || line.subtype.text().starts_with("error") => {
            return wording::failure(&message, out);
        }
        _ if line.num_turns.0 == Some(0) && wording::is_blocked_prompt(answer) => return Ending::Interrupted,
        // The model asked for a tool, and was never shown the result.
        reason if line.stop_reason.text() == "tool_use" && answer.trim().is_empty() && !tool_may_end_turn => {
            return if reason.is_empty() { Ending::Incomplete } else { Ending::Interrupted };
        }
        _ => return Ending::Ok,
    };
    out.error(kind, &message)
}

/// The CLI's word for why the turn stopped early. Older versions have only the `subtype`.
pub fn reason<'a>(line: &'a Line) -> Option<&'a str> {
    match (line.subtype.text(), line.terminal_reason.text()) {
        (_, reason) if reason.starts_with("aborted") => Some(reason),
        ("error_max_turns", _) => Some("max_turns"),
        ("error_max_budget_usd", _) | (_, "budget_exhausted") => Some("max_budget"),
        ("error_max_structured_output_retries", _) => Some("structured_output_retry_exhausted"),
        (_, "" | "completed") => None,
        (_, reason) => Some(reason),
    }
}
