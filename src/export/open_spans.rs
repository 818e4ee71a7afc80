//! `--open-spans`: sends copies of spans that are still open, for a backend in which the last write wins.
//!
//! A copy that arrived after its final span would replace that for good. So copies pass the outbox by, go only while
//! it is empty, and hold back the endpoint's next delivery until the receiver has answered.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use super::alert::TraceUrl;
use super::exporter::LONGEST_RETRY_AFTER;
use super::reply::{Failure, FailureKind};
use super::{Batcher, Exporter, ExporterKind, Outbox, Payload, SendQueue};
use crate::model::span::Span;
use crate::model::time::Time;

/// A receiver can store a request after its sender has given up, so copies get this many times `--timeout`.
pub(super) const TIMEOUT_FACTOR: u32 = 6;
const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// A copy repeats all its events, so a span that is larger than this skips intervals in proportion.
const BYTES_PER_INTERVAL: usize = 64 << 10;
/// A span that has only become longer is sent again once it has grown by this part of its length.
const GROWTH_DIVISOR: u32 = 10;

pub struct OpenSpans {
    /// Not the endpoint's own exporter, so that copies are in none of its counts.
    exporter: Arc<Exporter>,
    interval: Duration,
    next_turn: Instant,
    /// By conversation and span id.
    open: BTreeMap<u64, BTreeMap<u64, OpenSpan>>,
    /// Set while copies are on their way.
    answer: Option<Receiver<Result<(), Failure>>>,
}

struct OpenSpan {
    span: Span,
    /// The end of the last copy, if that is up to date in all else.
    sent_end: Option<Time>,
    turns_to_skip: usize,
    is_on_its_way: bool,
}

impl OpenSpan {
    /// A start can still move just after a span opens, and a backend keeps both forms then. So a new start has to
    /// hold for an interval.
    fn new(span: Span, before: Option<Self>) -> Self {
        let Some(mut before) = before.filter(|before| before.span.start == span.start) else {
            return Self { span, sent_end: None, turns_to_skip: 1, is_on_its_way: false };
        };
        before.span.end = span.end;
        Self { sent_end: before.sent_end.filter(|_| before.span == span), span, ..before }
    }

    /// Call it once in each interval.
    fn take_copy(&mut self) -> Option<Span> {
        let Span { start, end, .. } = self.span;
        let is_stale = self.sent_end.is_none_or(|sent| end.since(sent) > sent.since(start) / GROWTH_DIVISOR);
        self.is_on_its_way = is_stale && self.turns_to_skip == 0;
        if !self.is_on_its_way {
            self.turns_to_skip = self.turns_to_skip.saturating_sub(1);
            return None;
        }
        (self.sent_end, self.turns_to_skip) = (Some(end), self.span.weight() / BYTES_PER_INTERVAL);
        Some(self.span.clone())
    }
}

impl OpenSpans {
    pub(super) fn new(exporter: Exporter, interval: Duration) -> Self {
        tracing::warn!(
            "--open-spans suits only a backend in which the last write wins, such as Jaeger on Badger; others, such \
             as Jaeger's memory store, Tempo and Phoenix, keep duplicates or the stale copy"
        );
        let interval = interval.clamp(MIN_INTERVAL, Duration::from_secs(u32::MAX.into()));
        Self { exporter: exporter.into(), interval, next_turn: Instant::now(), open: BTreeMap::new(), answer: None }
    }

    /// How long until the next copies are due. Overdue ones wait for a delivery, which wakes the loop by itself.
    pub fn time_to_next_turn(&self) -> Duration {
        self.next_turn.checked_duration_since(Instant::now()).unwrap_or(self.interval)
    }

    /// Waits up to `wait` for the answer to the last copies, and gives whether it is still missing.
    pub fn awaits_answer(&mut self, wait: Duration) -> bool {
        match self.answer.as_ref().map(|answer| answer.recv_timeout(wait)) {
            Some(Err(RecvTimeoutError::Timeout)) => return true,
            Some(Ok(Err(failure))) => self.note_failure(&failure),
            _ => {}
        }
        self.answer = None;
        false
    }

    /// The copies are dropped. Spans that are still open in the next interval get new ones.
    fn note_failure(&mut self, Failure { kind, why }: &Failure) {
        tracing::debug!("cannot send open spans to {}: {why}", self.exporter.shown);
        for open in self.open.values_mut().flat_map(BTreeMap::values_mut).filter(|open| open.is_on_its_way) {
            open.sent_end = None;
        }
        if let FailureKind::Transient { retry_after: Some(delay) } = kind {
            self.next_turn = self.next_turn.max(Instant::now() + LONGEST_RETRY_AFTER.min(*delay));
        }
    }

    fn update(&mut self, conversation: u64, spans: Vec<Span>) {
        let mut before = self.open.remove(&conversation).unwrap_or_default();
        let entry = |span: Span| {
            let id = span.id;
            (id, OpenSpan::new(span, before.remove(&id)))
        };
        if !spans.is_empty() {
            self.open.insert(conversation, spans.into_iter().map(entry).collect());
        }
    }
}

impl<O: Outbox> SendQueue<O> {
    /// Sends the copies that are due. `changes` gives all open spans of each conversation that has changed since it
    /// was last called, so none for one that has ended.
    pub fn send_open_spans(&mut self, changes: impl FnOnce() -> Vec<(u64, Vec<Span>)>) {
        let Some(sender) = &mut self.runtime.open_spans else { return };
        let mut lists = self.runtime.exporters.iter().zip(&self.cursors);
        let has_backlog = lists.any(|(exporter, cursor)| exporter.kind == ExporterKind::Endpoint && cursor.count > 0);
        if sender.awaits_answer(Duration::ZERO) || has_backlog || Instant::now() < sender.next_turn {
            return;
        }
        sender.next_turn = Instant::now() + sender.interval;
        changes().into_iter().for_each(|(conversation, spans)| sender.update(conversation, spans));

        let mut batcher = Batcher::new(self.batcher.envelope.clone(), TraceUrl::default(), Vec::new());
        for copy in sender.open.values_mut().flat_map(BTreeMap::values_mut).filter_map(OpenSpan::take_copy) {
            batcher.add(copy, false);
        }
        batcher.flush();
        if batcher.ready.is_empty() {
            return;
        }
        let (exporter, wake, (done, answer)) = (sender.exporter.clone(), self.wake.clone(), channel());
        sender.answer = Some(answer);
        self.runtime.handle.spawn(async move {
            _ = done.send(send_once(&exporter, batcher.ready).await);
            wake();
        });
    }

    /// Whether copies are still on their way after waiting up to `wait`.
    pub fn awaits_open_spans(&mut self, wait: Duration) -> bool {
        self.runtime.open_spans.as_mut().is_some_and(|sender| sender.awaits_answer(wait))
    }
}

async fn send_once(exporter: &Exporter, batches: Vec<Payload>) -> Result<(), Failure> {
    for batch in batches {
        exporter.send(&exporter.filter.apply(batch).into()).await?;
    }
    Ok(())
}
