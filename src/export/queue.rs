//! The send queue: hands what is in an outbox to the exporters, and removes it once it is delivered.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use super::Payload;
use super::batcher::MAX_BATCH_BYTES;
use super::{Batcher, ExportRuntime, Exporter, ExporterKind, Signal};

/// Small batches are merged into one request up to this size.
const MAX_MERGED_BYTES: usize = MAX_BATCH_BYTES / 2;
/// These bound an exporter's deliveries when later ones pass those that are stuck.
const MAX_IN_FLIGHT: usize = 64;
const MAX_IN_FLIGHT_BYTES: usize = 8 * MAX_BATCH_BYTES;

/// Keeps a list for each exporter, in memory or in SQLite.
pub trait Outbox {
    /// The store that [`Self::next`] reads from, if the outbox does not own its entries.
    type Storage;

    /// Adds an entry, and gives the bytes that it takes in the outbox.
    fn push(&mut self, to: ExporterKind, payload: &Payload) -> anyhow::Result<u64>;
    /// The first entry with an id above `after`. Ids start at 1.
    fn next(&self, storage: &Self::Storage, to: ExporterKind, after: i64) -> anyhow::Result<Option<QueuedBatch>>;
    fn acknowledge(&mut self, to: ExporterKind, id: i64);
}

pub struct QueuedBatch {
    pub id: i64,
    pub count: u64,
    /// What it takes in the outbox.
    pub bytes: u64,
    /// An error if it cannot be decoded.
    pub payload: anyhow::Result<Payload>,
}

impl QueuedBatch {
    fn request_bytes(&self) -> usize {
        self.payload.as_ref().map_or(0, Payload::bytes)
    }
}

/// One exporter's progress through its list.
#[derive(Default)]
pub(super) struct Cursor {
    last_sent: i64,
    in_flight: usize,
    in_flight_bytes: usize,
    /// The spans or alerts that wait for delivery, and their bytes.
    pub count: u64,
    pub bytes: u64,
}

/// An exporter's index, and the entries that it is through with: each is delivered, or else has an error as its payload.
type Delivery = (usize, Vec<QueuedBatch>);

pub struct SendQueue<O> {
    pub batcher: Batcher,
    pub outbox: O,
    pub runtime: ExportRuntime,
    /// How many spans and alerts could not be decoded. They stay in the outbox, and are not part of the backlog.
    pub damaged: u64,
    /// One for each exporter.
    pub(super) cursors: Vec<Cursor>,
    done: (Sender<Delivery>, Receiver<Delivery>),
    pub(super) wake: Arc<dyn Fn() + Send + Sync>,
}

impl<O: Outbox> SendQueue<O> {
    /// `wake` is called from another thread when something has been delivered.
    pub fn new(runtime: ExportRuntime, batcher: Batcher, outbox: O, wake: impl Fn() + Send + Sync + 'static) -> Self {
        let cursors = runtime.exporters.iter().map(|_| Cursor::default()).collect();
        Self { batcher, outbox, runtime, damaged: 0, cursors, done: channel(), wake: Arc::new(wake) }
    }

    /// Counts what an earlier process left in the outbox.
    pub fn restore(&mut self, kind: ExporterKind, count: u64, bytes: u64) {
        if let Some(index) = self.runtime.exporters.iter().position(|exporter| exporter.kind == kind) {
            self.cursors[index] = Cursor { count, bytes, ..Cursor::default() };
        }
    }

    /// The indices of the exporters that take `signal`.
    pub(super) fn indices(&self, signal: Signal) -> Vec<usize> {
        (0..self.cursors.len()).filter(|index| self.runtime.exporters[*index].kind.signal() == signal).collect()
    }

    /// The spans that wait, and the alerts.
    pub fn backlog(&self) -> (u64, u64) {
        let most = |signal| self.indices(signal).iter().map(|index| self.cursors[*index].count).max().unwrap_or(0);
        (most(Signal::Spans), most(Signal::Alerts))
    }

    /// The bytes of the spans that wait, or of the alerts if those are more, so that neither takes the other's room.
    pub fn bytes(&self) -> u64 {
        let sum = |signal| self.indices(signal).iter().map(|index| self.cursors[*index].bytes).sum::<u64>();
        sum(Signal::Spans).max(sum(Signal::Alerts))
    }

    /// Moves what the batcher has ready into the outbox.
    pub fn push_ready(&mut self) -> anyhow::Result<()> {
        for payload in std::mem::take(&mut self.batcher.ready) {
            self.indices(payload.signal()).into_iter().try_for_each(|index| self.push(index, &payload))?;
        }
        Ok(())
    }

    pub(super) fn push(&mut self, index: usize, payload: &Payload) -> anyhow::Result<()> {
        self.cursors[index].bytes += self.outbox.push(self.runtime.exporters[index].kind, payload)?;
        self.cursors[index].count += payload.count();
        Ok(())
    }

    /// Acknowledges what has been delivered, after waiting up to `wait` for the first.
    pub fn acknowledge(&mut self, wait: Duration) {
        let first = if wait.is_zero() { None } else { self.done.1.recv_timeout(wait).ok() };
        for (index, entries) in first.into_iter().chain(self.done.1.try_iter()) {
            let (cursor, exporter) = (&mut self.cursors[index], &self.runtime.exporters[index]);
            cursor.in_flight -= 1;
            cursor.in_flight_bytes -= entries.iter().map(QueuedBatch::request_bytes).sum::<usize>();
            for QueuedBatch { id, count, bytes, payload } in entries {
                cursor.bytes = cursor.bytes.saturating_sub(bytes);
                cursor.count = cursor.count.saturating_sub(count);
                let Err(error) = payload else {
                    self.outbox.acknowledge(exporter.kind, id);
                    continue;
                };
                let what = crate::log::counted(count, exporter.kind.signal().noun());
                let problem = format!("row {id} of the outbox, with {what}, is damaged and stays there: {error:#}");
                tracing::error!("{problem}");
                self.damaged += count;
                exporter.health().set_error(problem);
            }
        }
    }

    /// Starts the deliveries that can go next. Call it at least once a second.
    pub fn dispatch(&mut self, storage: &O::Storage) -> anyhow::Result<()> {
        let awaits_open_spans = self.awaits_open_spans(Duration::ZERO);
        for (index, (exporter, cursor)) in self.runtime.exporters.iter().zip(&mut self.cursors).enumerate() {
            // A final span must not overtake its open copy.
            if awaits_open_spans && exporter.kind == ExporterKind::Endpoint {
                continue;
            }
            while cursor.count > 0
                && cursor.in_flight < exporter.concurrency().min(MAX_IN_FLIGHT)
                && cursor.in_flight_bytes < MAX_IN_FLIGHT_BYTES
            {
                let entries = next_entries(&self.outbox, storage, exporter, cursor.last_sent)?;
                let Some(last) = entries.last() else { break };
                (cursor.last_sent, cursor.in_flight) = (last.id, cursor.in_flight + 1);
                cursor.in_flight_bytes += entries.iter().map(QueuedBatch::request_bytes).sum::<usize>();
                let (exporter, done, wake) = (exporter.clone(), self.done.0.clone(), self.wake.clone());
                self.runtime.handle.spawn(async move {
                    let whole: Vec<Payload> = entries.iter().flat_map(|entry| &entry.payload).cloned().collect();
                    if !whole.is_empty() {
                        exporter.deliver(exporter.filter.apply(Payload::join(&whole))).await;
                    }
                    _ = done.send((index, entries));
                    wake();
                });
            }
        }
        Ok(())
    }
}

/// The entries for one request. The many small ones that an outage leaves go out together.
fn next_entries<O: Outbox>(
    outbox: &O,
    storage: &O::Storage,
    exporter: &Exporter,
    mut after: i64,
) -> anyhow::Result<Vec<QueuedBatch>> {
    let most = match exporter.webhook() {
        Some(webhook) => webhook.capacity(),
        // What a file holds must not depend on how fast it was written.
        None if exporter.kind == ExporterKind::Output => 1,
        None => usize::MAX,
    };
    let (mut entries, mut bytes) = (Vec::<QueuedBatch>::new(), 0);
    while entries.len() < most
        && bytes < MAX_MERGED_BYTES
        && let Some(entry) = outbox.next(storage, exporter.kind, after)?
    {
        if !entries.is_empty() && entry.request_bytes() >= MAX_MERGED_BYTES {
            break;
        }
        (after, bytes) = (entry.id, bytes + entry.request_bytes());
        entries.push(entry);
    }
    Ok(entries)
}
