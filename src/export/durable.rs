//! Delivery for the daemon: through the outbox, so that nothing is sent before it is saved, or forgotten before
//! it is acknowledged.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use anyhow::Context;

use super::cargo::{Cargo, MAX_BATCH_BYTES, Packer};
use super::courier::Courier;
use super::lane::{Lane, LaneName};
use super::otlp::{Batch, Payload};
use crate::model::time::Time;
use crate::store::{Outgoing, Store};

/// The name of the note that `tailspan status` shows.
pub const LAST_ERROR: &str = "last_error";
pub const LAST_ERROR_TIME: &str = "last_error_time";
/// Stored spans take about half the bytes of a request.
const MAX_MERGED_BYTES: usize = MAX_BATCH_BYTES / 4;

/// Rows of the outbox that went out as one.
struct Delivery {
    queue: usize,
    rows: RangeInclusive<i64>,
    count: u64,
    bytes: u64,
}

struct Queue {
    lane: Arc<Lane>,
    /// The last row that was given to the courier.
    sent: i64,
    out: usize,
    /// What is not acknowledged yet, saved or not.
    count: u64,
    bytes: u64,
    noted_failures: u64,
}

pub struct Durable {
    pub packer: Packer,
    /// What the next commit is to do to the outbox. Clear it when that has succeeded.
    pub outgoing: Outgoing,
    pub courier: Courier,
    queues: Vec<Queue>,
    done: (Sender<Delivery>, Receiver<Delivery>),
    wake: Arc<dyn Fn() + Send + Sync>,
}

impl Durable {
    /// `wake` is called from another thread when something has been delivered.
    pub fn new(
        courier: Courier,
        packer: Packer,
        store: &Store,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        let has = |name| courier.lanes.iter().any(|lane| lane.name == name);
        // Spans that waited for a destination that is no longer set go to the one that is.
        for (gone, heir) in [(LaneName::Endpoint, LaneName::Output), (LaneName::Output, LaneName::Endpoint)] {
            if !has(gone) && has(heir) && store.backlog(gone.as_str())?.0 > 0 {
                store.move_lane(gone.as_str(), heir.as_str())?;
            }
        }
        let queue = |lane: &Arc<Lane>| {
            let (count, bytes) = store.backlog(lane.name.as_str())?;
            Ok(Queue { lane: lane.clone(), sent: 0, out: 0, count, bytes, noted_failures: 0 })
        };
        let queues = courier.lanes.iter().map(queue).collect::<anyhow::Result<_>>()?;
        Ok(Self { packer, outgoing: Outgoing::default(), courier, queues, done: channel(), wake: Arc::new(wake) })
    }

    /// The spans that wait, and the alerts.
    pub fn backlog(&self) -> (u64, u64) {
        let most = |alerts| {
            self.queues
                .iter()
                .filter(|queue| (queue.lane.name == LaneName::Webhook) == alerts)
                .map(|queue| queue.count)
                .max()
        };
        (most(false).unwrap_or(0), most(true).unwrap_or(0))
    }

    /// The bytes of the spans that wait, or of the alerts if those are more, so that neither takes the other's room.
    pub fn bytes(&self) -> u64 {
        let of = |alerts| {
            let queues = self.queues.iter().filter(move |queue| (queue.lane.name == LaneName::Webhook) == alerts);
            queues.map(|queue| queue.bytes).sum::<u64>()
        };
        of(false).max(of(true))
    }

    /// Puts all that the packer has, and what has been acknowledged, into the next commit.
    pub fn stage(&mut self) -> anyhow::Result<()> {
        self.packer.flush();
        for (batch, _) in self.packer.take_batches() {
            self.add(false, batch.len(), postcard::to_stdvec(&batch)?);
        }
        for alert in self.packer.take_alerts() {
            self.add(true, 1, serde_json::to_vec(&alert)?);
        }
        for delivery in self.done.1.try_iter() {
            let queue = &mut self.queues[delivery.queue];
            (queue.out, queue.count, queue.bytes) =
                (queue.out - 1, queue.count - delivery.count, queue.bytes - delivery.bytes);
            self.outgoing.delivered.push((queue.lane.name.as_str(), delivery.rows));
        }
        for queue in &mut self.queues {
            let health = queue.lane.health();
            let failures = health.failures + health.rejected;
            if let Some(error) = health.last_error.as_ref().filter(|_| failures > queue.noted_failures) {
                queue.noted_failures = failures;
                self.outgoing.notes.retain(|(name, _)| ![LAST_ERROR, LAST_ERROR_TIME].contains(name));
                self.outgoing.notes.extend([
                    (LAST_ERROR, error.clone()),
                    (LAST_ERROR_TIME, format!("{:.0}", Time::now().timestamp())),
                ]);
            }
        }
        Ok(())
    }

    fn add(&mut self, is_alert: bool, count: usize, cargo: Vec<u8>) {
        let mut queues =
            self.queues.iter_mut().filter(|queue| (queue.lane.name == LaneName::Webhook) == is_alert).peekable();
        let mut cargo = Some(cargo);
        while let Some(queue) = queues.next() {
            let Some(cargo) = (if queues.peek().is_some() { cargo.clone() } else { cargo.take() }) else { break };
            (queue.count, queue.bytes) = (queue.count + count as u64, queue.bytes + cargo.len() as u64);
            self.outgoing.added.push((queue.lane.name.as_str(), count, cargo));
        }
    }

    /// Gives the courier the saved rows that can go next.
    pub fn dispatch(&mut self, store: &Store) -> anyhow::Result<()> {
        for (index, queue) in self.queues.iter_mut().enumerate() {
            while queue.out < queue.lane.width() && queue.count > 0 {
                let Some((cargo, delivery)) = queue.next_cargo(index, store)? else { break };
                (queue.sent, queue.out) = (*delivery.rows.end(), queue.out + 1);
                let (done, wake) = (self.done.0.clone(), self.wake.clone());
                self.courier.send(&queue.lane, cargo.into(), move || {
                    _ = done.send(delivery);
                    wake();
                });
            }
        }
        Ok(())
    }
}

impl Queue {
    /// The many small rows that an outage leaves go out together.
    fn next_cargo(&self, queue: usize, store: &Store) -> anyhow::Result<Option<(Cargo, Delivery)>> {
        let lane = self.lane.name.as_str();
        let Some(first) = store.next_row(lane, self.sent)? else { return Ok(None) };
        let mut delivery =
            Delivery { queue, rows: first.id..=first.id, count: first.count, bytes: first.cargo.len() as u64 };
        if self.lane.name == LaneName::Webhook {
            return Ok(Some((
                Cargo::Alert(serde_json::from_slice(&first.cargo).context("an alert in the outbox is damaged")?),
                delivery,
            )));
        }
        let decode = |cargo: &[u8]| postcard::from_bytes::<Batch>(cargo).context("spans in the outbox are damaged");
        let mut batch = decode(&first.cargo)?;
        while delivery.bytes < MAX_MERGED_BYTES as u64
            && let Some(row) =
                store.next_row(lane, *delivery.rows.end())?.filter(|row| row.cargo.len() < MAX_MERGED_BYTES)
        {
            if !batch.absorb(&decode(&row.cargo)?) {
                break;
            }
            delivery = Delivery {
                queue,
                rows: first.id..=row.id,
                count: delivery.count + row.count,
                bytes: delivery.bytes + row.cargo.len() as u64,
            };
        }
        Ok(Some((Cargo::Spans(Payload::Batch(batch)), delivery)))
    }
}
