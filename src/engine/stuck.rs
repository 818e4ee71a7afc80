//! Reports the runs that have stalled. The span tree finds those that loop.

use std::time::Duration;

use super::{Conversation, Engine, Key};
use crate::model::span::{Span, Stuck, StuckKind};
use crate::model::time::Time;

/// When a run counts as stuck.
#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    pub stall_after: Duration,
    pub loop_after: u32,
}

impl Engine {
    /// Without this, no run is reported as stuck.
    pub fn report_stuck_runs(&mut self, thresholds: Thresholds) {
        (self.stall_after, self.output.loop_after) = (Some(thresholds.stall_after), thresholds.loop_after);
    }

    /// The conversations that have been silent for long enough to have stalled, and have not been checked in this
    /// silence.
    pub fn maybe_stalled(&self, now: Time) -> Vec<Key> {
        let open = self.conversations.open().filter_map(|key| Some((key, self.conversations.get(key)?)));
        let silent = open.take_while(|(_, open)| self.stall_after.is_some_and(|after| open.last_write + after <= now));
        silent.filter(|(_, open)| !open.history && open.tree.is_new_silence()).map(|(key, _)| key).collect()
    }

    /// For one of [`Self::maybe_stalled`] whose input has been read to its end.
    pub fn judge_silence(&mut self, key: Key) {
        let Some((silence, conversation)) = self.stall_after.zip(self.conversations.get_mut(key)) else { return };
        let (kind, episode) = (StuckKind::Stalled { silence }, conversation.last_write.0);
        let agents = conversation.tree.judge_silence(conversation.format.is_headless());
        let end = conversation.last_write + silence;
        let stuck = agents.map(|agent| Stuck { kind, agent: Span { end, ..agent }, episode });
        self.finished.stuck.extend(stuck.filter_map(|stuck| conversation.reportable_stuck(stuck)));
        self.conversations.reindex();
    }
}

impl Conversation {
    /// Labels it with the conversation's resource. `None` for history, and for a run that a fork has only copied.
    pub(super) fn reportable_stuck(&self, mut stuck: Stuck) -> Option<Stuck> {
        stuck.agent.resource.clone_from(&self.resource);
        (!self.history && !self.copied_runs.contains(&stuck.agent.trace)).then_some(stuck)
    }
}
