//! The attributes of retries, hooks and compactions.

use super::line::{Attachment, Failure, Line, text_of};
use crate::agents::lenient::{Fields, decode};
use crate::model::attribute::{Attribute, Attributes, name};
use crate::model::content::{Kind, Policy};

pub fn retry(line: &Line) -> Attributes {
    let status = line.error_status.or_else(|| decode::<Fields<Failure>>(line.error).get()?.status.0);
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
