//! Groups records into conversations, orders a parent's and its children's records, and ends silent runs.
//!
//! It does no I/O and reads no clock: records come from a [`Source`], ended conversations from an [`Archive`], and
//! the time is an argument. Call [`Engine::read`] for an input that has changed, [`Engine::expire`] for each
//! conversation in [`Engine::due`], and take [`Engine::finished`] in between.

mod conversation;
mod conversations;
mod families;
mod input;
mod merge;
mod messages;
#[cfg(test)]
mod properties;
mod router;
mod slice;
mod stats;
mod stuck;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use conversation::{Conversation, Key, ReadMark, conversation_key};
pub use conversations::{Archive, Conversations, NothingSaved};
pub use families::Families;
use families::Family;
pub use input::{Amount, Cursor, Origin, Source};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use slice::ReadSlice;
pub use slice::{Progress, SLICE_BYTES};
pub use stats::{LineCounts, ReadStats};
pub use stuck::Thresholds;

use crate::agents::{Advice, Timeout};
use crate::model::attribute::Name;
use crate::model::content::Policy;
use crate::model::event::Event;
use crate::model::price::Prices;
use crate::model::span::{Span, SpanRef, Stuck};
use crate::model::time::Time;
use crate::source::FileId;
use crate::trace::{Output, Stamp};

#[derive(Debug, Default)]
pub struct FinishedSpans {
    pub spans: Vec<Span>,
    /// Spans of history, which are exported but not counted.
    pub history: Vec<Span>,
    pub stuck: Vec<Stuck>,
    /// The ids of those spans that are `incomplete` or `unknown` only because no more input came.
    pub cut_off: Vec<u64>,
    /// The roots of the runs that began, without history and copied runs.
    pub started: Vec<SpanRef>,
    /// OTLP/JSON requests that were found in the input.
    pub requests: Vec<ExportTraceServiceRequest>,
}

/// What the engine is lent for one call.
pub struct Io<'a> {
    pub source: &'a mut dyn Source,
    pub archive: &'a dyn Archive,
    pub now: Time,
}

#[derive(Default)]
pub struct Engine {
    pub policy: Arc<Policy>,
    pub conversations: Conversations,
    pub families: Families,
    /// The runs that began since the last save, and the hashes of the paths that gave them.
    pub claims: BTreeMap<u128, u64>,
    pub finished: FinishedSpans,
    pub stats: ReadStats,
    /// No more input will come, so nothing is waited for.
    pub input_is_whole: bool,
    stall_after: Option<Duration>,
    /// Makes one call of [`Self::read`] read less than it usually does.
    pub max_slice_bytes: Option<u64>,
    /// In a [helper](Self::helper): the children that were looked for in other conversations.
    sought_children: Option<Vec<Name>>,
    events: Vec<Event>,
    output: Output,
    advice: Vec<Advice>,
}

impl Engine {
    /// `idle_timeout` replaces each format's own.
    pub fn new(policy: Policy, prices: Prices, idle_timeout: Option<Duration>) -> Self {
        let output = Output { prices, ..Output::default() };
        Self { policy: policy.into(), output, conversations: Conversations::new(idle_timeout), ..Self::default() }
    }

    /// For a command that only counts.
    pub fn omit_events(&mut self) {
        self.output.omits_events = true;
    }

    /// Reads a main input and its children for a bounded while. `conversation` is that of its latest line.
    pub fn read(&mut self, io: Io, main: FileId, conversation: Option<Key>) -> Progress {
        let family = self.families.key_of(main);
        self.read_family(io, family, Some(main), conversation, None)
    }

    /// The conversations that have been silent for long enough to end something.
    pub fn due(&self, now: Time) -> Vec<Key> {
        self.conversations.due(now).collect()
    }

    /// Ends what `timeout` ends. If children's lines are left to read first, it may have to be called again.
    pub fn expire(&mut self, io: Io, key: Key, timeout: Timeout) -> Progress {
        let main = self.conversations.get(key).and_then(|conversation| conversation.file);
        let family = main.and_then(|main| self.families.key_of(main)).unwrap_or(key);
        self.read_family(io, Some(family), None, Some(key), Some(timeout))
    }

    /// Reads and ends the children of a main file that never came.
    pub fn expire_orphans(&mut self, io: Io, family: Key) -> Progress {
        let progress = self.read_family(io, Some(family), None, None, Some(Timeout::Final));
        if progress != Progress::Unfinished {
            self.families.forget_orphans(family);
        }
        progress
    }

    fn read_family(
        &mut self,
        io: Io,
        family: Option<Key>,
        main: Option<FileId>,
        conversation: Option<Key>,
        timeout: Option<Timeout>,
    ) -> Progress {
        let mut members = family.map_or_else(Family::default, |family| self.families.take(family));
        let progress = ReadSlice::new(self, io, &mut members, family, conversation).run(main, timeout);
        if let Some(family) = family {
            self.families.put_back(family, members);
        }
        self.conversations.reindex();
        progress
    }

    /// For when a rotation group has no more input at hand: its lines that waited for a time get one.
    pub fn caught_up(&mut self, archive: &dyn Archive, group: u64) {
        let waiting = self.conversations.waiting_for_time(group);
        if waiting.len() > 1 {
            self.keep_in_order(&waiting);
        }
        for key in waiting {
            self.release_untimed(archive, key);
        }
        self.conversations.reindex();
    }

    /// In a file with no times, makes each conversation's estimated times end before the next one's begin.
    fn keep_in_order(&mut self, keys: &[Key]) {
        let lines = |key: &Key| Some((self.conversations.get(*key)?.timeline.held_lines()?, *key));
        let mut held: Vec<_> = keys.iter().filter_map(lines).filter(|((_, last), _)| !last.live).collect();
        held.sort_by_key(|((first, last), _)| Reverse((last.arrival, first.line)));
        let mut next: Option<(Stamp, Time)> = None;
        for ((first, last), key) in held {
            let follows = |(next, _): &(Stamp, Time)| next.arrival == last.arrival && next.line > last.line;
            let end = next.filter(follows).map_or(Time::MAX, |(_, start)| start);
            next = self.conversations.get_mut(key).map(|conversation| (first, conversation.timeline.end_by(end)));
        }
    }

    /// The spans that are still open, as they are now.
    pub fn preview(&self) -> Vec<Span> {
        let spans = |conversation: &Conversation| {
            let mut spans = conversation.tree.preview(&self.output.prices);
            spans.retain(|span| !conversation.copied_runs.contains(&span.trace));
            spans
        };
        self.conversations.iter().flat_map(|(_, conversation)| spans(conversation)).collect()
    }

    /// The running spans of each conversation that has changed since the last call.
    pub fn take_running_spans(&mut self) -> Vec<(Key, Vec<Span>)> {
        let changed = self.conversations.take_changed();
        let spans = |conversation: &Conversation| {
            let spans = conversation.tree.running_spans(&self.output.prices).into_iter();
            let own = spans.filter(|span| !conversation.copied_runs.contains(&span.trace));
            own.map(|span| Span { resource: conversation.resource.clone(), ..span }).collect::<Vec<Span>>()
        };
        changed.into_iter().map(|key| (key, self.conversations.get(key).map(spans).unwrap_or_default())).collect()
    }

    /// When each open subagent began, leaving out history.
    pub fn open_subagents(&self) -> impl Iterator<Item = Time> {
        let current = self.conversations.iter().filter(|(_, conversation)| !conversation.history);
        current.flat_map(|(_, conversation)| conversation.tree.open_subagents())
    }
}
