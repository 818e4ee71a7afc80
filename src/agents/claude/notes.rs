//! The events of an agent other than its words: retries, hooks, compactions and notices.

use super::line::{Attachment, Failure, Line, text_of};
use crate::agents::lenient::decode;
use crate::model::attribute::{Attribute, Attributes, name};
use crate::model::content::{Kind, Policy};
use crate::model::event::Note;

/// The event for a line that only gives notice of something, in a stream or a transcript.
pub fn notice(line: &Line, policy: &Policy) -> Option<(Note, Attributes)> {
    let none = Attributes::default();
    Some(match (line.kind.text(), line.subtype.text()) {
        ("system", "model_fallback" | "model_refusal_fallback") => {
            let attributes = none
                .with(Attribute::Trigger, line.trigger.name())
                .with(Attribute::OriginalModel, line.original_model.name())
                .with(Attribute::FallbackModel, line.fallback_model.name());
            (Note::ModelFallback, attributes)
        }
        ("system", "model_refusal_no_fallback") => {
            (Note::Refusal, none.with(Attribute::OriginalModel, line.original_model.name()))
        }
        ("system", "status") => {
            let cause = policy.text(Kind::Errors, line.compact_error.get()?);
            (Note::CompactionFailed, none.with(Attribute::Content, cause))
        }
        ("rate_limit_event", _) => {
            let limit = line.rate_limit_info.get().filter(|limit| limit.status.text() == "rejected")?;
            (Note::RateLimit, none.with(Attribute::Limit, limit.kind.name()))
        }
        _ => return None,
    })
}

/// One for each MCP server that an `init` line reports as failed.
pub fn failed_servers<'a>(line: &'a Line) -> impl Iterator<Item = Attributes> + 'a {
    let servers = line.mcp_servers.iter().flatten().filter_map(|server| server.get());
    let failed = servers.filter(|server| server.status.text() == "failed");
    failed.map(|server| Attributes::default().with(Attribute::McpServer, server.name.name()))
}

/// Whether a transcript's hook kept its agent from going on.
pub fn stops_agent(hook: &Attributes) -> bool {
    matches!(hook.text(Attribute::HookOutcome), Some("stopped_continuation" | "deferred_tool"))
}

pub fn retry(line: &Line) -> Attributes {
    let status = line.error_status.or_else(|| decode::<Box<Failure>>(line.error).get()?.status.0);
    Attributes::default()
        .with(Attribute::Attempt, line.attempt.0)
        .with(Attribute::MaxRetries, line.max_retries.0)
        .with(Attribute::ErrorStatus, status)
        .with(Attribute::RetryDelay, line.retry_delay_ms.0)
}

pub fn compaction(line: &Line) -> Attributes {
    let Some(compaction) = line.compact_metadata.get() else { return Attributes::default() };
    Attributes::default()
        .with(Attribute::Trigger, compaction.trigger.name())
        .with(Attribute::TokensBefore, compaction.pre_tokens.0)
        .with(Attribute::TokensAfter, compaction.post_tokens.0)
}

pub fn stream_hook(line: &Line, policy: &Policy) -> Attributes {
    Attributes::default()
        .with(Attribute::HookName, line.hook_name.name())
        .with(Attribute::HookEvent, line.hook_event.name())
        .with(Attribute::HookOutcome, line.outcome.name())
        .with(Attribute::ExitCode, line.exit_code.0)
        .with(Attribute::Content, policy.text(Kind::Errors, &text_of(line.output)))
}

pub fn transcript_hook(hook: &Attachment, policy: &Policy) -> Attributes {
    Attributes::default()
        .with(Attribute::HookName, hook.hook_name.name())
        .with(Attribute::HookEvent, hook.hook_event.name())
        .with(Attribute::HookOutcome, hook.kind.text().strip_prefix("hook_").map(name))
        .with(Attribute::ExitCode, hook.exit_code.0)
        .with(Attribute::Content, policy.text(Kind::Errors, &(text_of(hook.stdout) + &text_of(hook.stderr))))
}
