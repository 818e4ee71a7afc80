//! Teammates: subagents with names, who tell their lead by message when they are idle, and can be sent more work.

use super::calls::Call;
use super::index::Key;
use super::transcript::TranscriptReader;
use super::wording;
use crate::agents::lenient::{Lenient, Str, decode, object};
use crate::agents::{Context, Emitter, Step};
use crate::model::attribute::{Name, clip};
use crate::model::event::{Ending, Event, NodeId};
use crate::model::time::Time;

object! {
    Status<'a> {
        kind: Str<'a> = "type",
        time: Lenient<Time> = "timestamp",
        idle_reason: Str<'a> = "idleReason",
        failure: Str<'a> = "failureReason",
        result: Str<'a> = "result",
    }
}

impl TranscriptReader {
    /// The run of the first known teammate that has a message in `text`. It may have ended.
    pub(super) fn team_run(&self, text: &str) -> Option<NodeId> {
        wording::teammate_messages(text).find_map(|(name, _)| {
            let open = self.session.agents.find(Key::Teammate(clip(name))).next_back().map(|(_, agent)| agent.run);
            open.or_else(|| Some(self.session.past_teammate(name)?.run))
        })
    }

    /// Ends the teammates that say in `text` that they have stopped, unless something must be read first.
    pub(super) fn team_messages(&mut self, text: &str, context: &Context, out: &mut Emitter) -> Option<Step> {
        for (name, message) in wording::teammate_messages(text) {
            let Some(node) = self.session.agents.newest(Key::Teammate(clip(name))) else { continue };
            let status = decode::<Box<Status>>(Some(message));
            let Some(status) = status.get() else { continue };
            let ending = match (status.kind.text(), status.idle_reason.text()) {
                ("idle_notification", "failed") => wording::failure(status.failure.text(), out),
                ("idle_notification", "interrupted") => Ending::Interrupted,
                ("idle_notification" | "shutdown_approved", _) => Ending::Ok,
                _ => continue,
            };
            // A message waits until the lead's turn is over, and by then the teammate may have new work.
            let prompted_at = self.session.agents.get(&node).map(|agent| agent.prompted_at);
            if status.time.is_some() && prompted_at > status.time.0 {
                continue;
            }
            if let Some(step) = self.before_ending(node, context, out) {
                return Some(step);
            }
            if self.session.agents.get(&node).is_some_and(|agent| !agent.all_calls_visible) {
                self.session.report(node, status.result.text(), out);
                out.emit(Event::Active { node });
            }
            self.session.set_told_ending(node, ending, out);
            self.session.end_subagent(node, out);
        }
        None
    }

    /// The id of the idle teammate that a `SendMessage` call gives more work.
    pub(super) fn woken_teammate(&self, call: &Call) -> Option<Name> {
        let past = self.session.past_teammate(call.recipient.as_deref()?)?;
        let is_new = |node| call.subagent == Some(node);
        self.session.subagent(&past.id).is_none_or(is_new).then(|| past.id.clone())
    }
}
