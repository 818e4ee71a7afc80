//! The send queue of the commands that keep no state: a bounded outbox in memory, and when to stop waiting for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::batcher::MAX_BATCH_BYTES;
use super::{Batcher, ExportRuntime, Exporter, ExporterKind, Outbox, Payload, QueuedBatch, SendQueue, Signal};

/// How long a destination may fail before a command that can be run again gives up on it.
const PATIENCE: Duration = Duration::from_secs(5);
/// A receiver that keeps asking for more time gets this much in all.
const LONGEST_PATIENCE: Duration = Duration::from_secs(60);
/// How long an answer is awaited after the time that a receiver named in `Retry-After`.
const GRACE: Duration = Duration::from_secs(2);
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// What to do when a destination does not keep up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    /// The input is in files: wait, and give up on a destination that fails.
    Wait,
    /// The input comes once: wait only for a destination that works, and else keep its spans in a file.
    WaitOrKeep,
    /// An agent is writing the input: never wait.
    Keep,
}

pub struct MemoryOutbox {
    pub overflow: Overflow,
    /// By [`ExporterKind`].
    lists: [List; 3],
    last_id: i64,
}

#[derive(Default)]
struct List {
    /// By id.
    entries: BTreeMap<i64, Payload>,
    /// The destination has been given up on.
    abandoned: bool,
    offered: u64,
    kept: u64,
    lost: u64,
}

/// What one exporter was given, and what it left behind. A batch that got through in part is left behind whole.
pub struct Receipt {
    pub exporter: Arc<Exporter>,
    pub offered: u64,
    /// Written to the dead-letter file.
    pub kept: u64,
    pub lost: u64,
}

impl Outbox for MemoryOutbox {
    type Storage = ();

    fn push(&mut self, to: ExporterKind, payload: &Payload) -> anyhow::Result<u64> {
        self.last_id += 1;
        self.lists[to as usize].entries.insert(self.last_id, payload.clone());
        Ok(payload.bytes() as u64)
    }

    fn next(&self, (): &(), to: ExporterKind, after: i64) -> anyhow::Result<Option<QueuedBatch>> {
        let entry = self.lists[to as usize].entries.range(after + 1..).next();
        Ok(entry.map(|(&id, payload)| QueuedBatch {
            id,
            count: payload.count(),
            bytes: payload.bytes() as u64,
            payload: Ok(payload.clone()),
        }))
    }

    fn acknowledge(&mut self, to: ExporterKind, id: i64) {
        self.lists[to as usize].entries.remove(&id);
    }
}

impl SendQueue<MemoryOutbox> {
    pub fn in_memory(runtime: ExportRuntime, batcher: Batcher, overflow: Overflow) -> Self {
        Self::new(runtime, batcher, MemoryOutbox { overflow, lists: Default::default(), last_id: 0 }, || {})
    }

    /// Sends what the batcher has ready.
    pub fn send_ready(&mut self) -> anyhow::Result<()> {
        std::mem::take(&mut self.batcher.ready).into_iter().try_for_each(|payload| self.send(&payload))?;
        self.advance(Duration::ZERO)
    }

    /// Queues an item, after waiting for room where [`Overflow`] says so.
    pub fn send(&mut self, item: &Payload) -> anyhow::Result<()> {
        let overflow = self.outbox.overflow;
        let limit = MAX_BATCH_BYTES as u64 * if overflow == Overflow::Wait { 4 } else { 40 };
        for index in self.indices(item.signal()) {
            self.list(index).offered += item.count();
            while self.cursors[index].bytes > limit && self.is_worth_waiting(index) {
                self.advance(CHECK_INTERVAL)?;
            }
            let is_full = self.cursors[index].bytes > limit;
            self.list(index).abandoned |= is_full && overflow == Overflow::Wait;
            if is_full || self.list(index).abandoned {
                self.leave_behind(index, item);
            } else {
                self.push(index, item)?;
            }
        }
        self.advance(Duration::ZERO)
    }

    /// Waits for delivery: until `deadline` if there is one, and else for as long as that is worth it.
    pub fn finish(&mut self, deadline: Option<Instant>) -> anyhow::Result<Vec<Receipt>> {
        self.runtime.begin_shutdown(deadline.is_some());
        self.batcher.flush();
        self.send_ready()?;
        // The wait for open spans is not taken from the time of the final ones.
        let began = Instant::now();
        self.awaits_open_spans(deadline.map_or(Duration::ZERO, |deadline| deadline.saturating_duration_since(began)));
        let deadline = deadline.map(|deadline| deadline + began.elapsed());
        let waits = |queue: &mut Self, index: usize| match deadline {
            _ if queue.list(index).entries.is_empty() => false,
            Some(deadline) => Instant::now() < deadline && !queue.runtime.exporters[index].health().blocked,
            None => queue.is_worth_waiting(index),
        };
        while (0..self.cursors.len()).any(|index| waits(self, index)) {
            self.advance(CHECK_INTERVAL)?;
        }
        let indices = 0..self.cursors.len();
        let receipt = |index| {
            std::mem::take(&mut self.list(index).entries).values().for_each(|item| self.leave_behind(index, item));
            let List { offered, kept, lost, .. } = *self.list(index);
            Receipt { exporter: self.runtime.exporters[index].clone(), offered, kept, lost }
        };
        Ok(indices.map(receipt).collect())
    }

    fn advance(&mut self, wait: Duration) -> anyhow::Result<()> {
        self.acknowledge(wait);
        self.dispatch(&())
    }

    fn list(&mut self, index: usize) -> &mut List {
        &mut self.outbox.lists[self.runtime.exporters[index].kind as usize]
    }

    fn is_worth_waiting(&mut self, index: usize) -> bool {
        let may_wait = self.outbox.overflow != Overflow::Keep && !self.list(index).abandoned;
        let health = self.runtime.exporters[index].health();
        let is_patient = |since: Instant| {
            let until = health.not_before.map_or(since + PATIENCE, |asked| (asked + GRACE).max(since + PATIENCE));
            Instant::now() < until.min(since + LONGEST_PATIENCE)
        };
        may_wait && !health.blocked && health.failing_since.is_none_or(is_patient)
    }

    /// Spans from files are not kept, since the command can be run again. Doing that would repeat the alerts that did
    /// arrive, so alerts are always kept.
    fn leave_behind(&mut self, index: usize, item: &Payload) {
        let (exporter, file) = (&self.runtime.exporters[index], &self.runtime.dead_letters);
        let list = &mut self.outbox.lists[exporter.kind as usize];
        if self.outbox.overflow != Overflow::Wait || item.signal() == Signal::Alerts {
            match file.write(&exporter.filter.apply(item.clone())) {
                Ok(()) => return list.kept += item.count(),
                Err(error) if list.lost == 0 => {
                    tracing::error!("cannot write to {}: {error}", file.path(item.signal()).display());
                }
                Err(_) => {}
            }
        }
        list.lost += item.count();
    }
}
