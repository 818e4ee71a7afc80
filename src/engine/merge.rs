//! Lets a second engine read one family apart from all others, and takes over its results if no other bore on them.

use super::{Archive, Conversations, Engine, FinishedSpans, Key, ReadStats};
use crate::source::FileId;
use crate::trace::Output;

impl Engine {
    /// An engine with the same settings, which knows no input and holds back its messages.
    pub fn helper(&self) -> Self {
        let Output { ref prices, loop_after, omits_events, .. } = self.output;
        Self {
            policy: self.policy.clone(),
            conversations: Conversations::new(self.conversations.idle_timeout),
            stats: ReadStats::holding_messages(),
            input_is_whole: self.input_is_whole,
            max_slice_bytes: self.max_slice_bytes,
            sought_children: Some(Vec::new()),
            output: Output { prices: prices.without_cache(), loop_after, omits_events, ..Output::default() },
            ..Self::default()
        }
    }

    /// Whether this engine knows none of the conversations, runs and sought children that `helper` met.
    pub fn can_merge(&self, helper: &Self, main: FileId, archive: &dyn Archive) -> bool {
        let is_new = |key: Key| self.conversations.get(key).is_none() && matches!(archive.conversation(key), Ok(None));
        let is_unclaimed = |run: &u128| !self.claims.contains_key(run) && matches!(archive.claim(*run), Ok(None));
        let is_known_child = |child: &str| self.conversations.iter().any(|(_, other)| other.reader.has_child(child));
        self.input_is_whole == helper.input_is_whole
            && self.families.can_merge(&helper.families, main)
            && helper.conversations.iter().all(|(key, _)| is_new(key))
            && helper.claims.keys().all(is_unclaimed)
            && !helper.sought_children.iter().flatten().any(|child| is_known_child(child))
    }

    pub fn merge(&mut self, helper: Self) {
        self.conversations.merge(helper.conversations);
        self.families.merge(helper.families);
        self.claims.extend(helper.claims);
        self.stats.merge(helper.stats);
        let FinishedSpans { spans, history, stuck, cut_off, started, requests } = helper.finished;
        append(&mut self.finished.spans, spans);
        append(&mut self.finished.history, history);
        append(&mut self.finished.stuck, stuck);
        append(&mut self.finished.cut_off, cut_off);
        append(&mut self.finished.started, started);
        append(&mut self.finished.requests, requests);
    }
}

/// Avoids a copy where the list is empty, as it usually is.
fn append<T>(list: &mut Vec<T>, mut more: Vec<T>) {
    if list.is_empty() { *list = more } else { list.append(&mut more) }
}
