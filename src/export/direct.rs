//! Delivery for the commands that keep no state: from a bounded queue in memory.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use super::cargo::{Cargo, MAX_BATCH_BYTES, Packer};
use super::courier::Courier;
use super::lane::{Lane, LaneName};
use super::otlp::Payload;
use super::spill::Spill;

/// How long a destination may fail before a command that can be run again gives up on it.
const PATIENCE: Duration = Duration::from_secs(5);
/// A receiver that keeps asking for more time gets this much in all.
const LONGEST_PATIENCE: Duration = Duration::from_secs(60);
const CHECK_INTERVAL: Duration = Duration::from_millis(50);
const ALERT_BYTES: usize = 1 << 10;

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

/// A queue's index, and the id of a parcel that it has delivered.
type Done = (usize, u64);

struct Parcel {
    id: u64,
    cargo: Arc<Cargo>,
    bytes: usize,
}

struct Queue {
    lane: Arc<Lane>,
    /// Oldest first. The first `out` of them are with the courier.
    parcels: VecDeque<Parcel>,
    out: usize,
    bytes: usize,
    abandoned: bool,
    kept: u64,
    lost: u64,
}

/// How one destination fared.
#[derive(Debug)]
pub struct Receipt {
    pub lane: LaneName,
    pub shown: String,
    pub delivered: u64,
    pub rejected: u64,
    /// Not delivered, but written to the spill file.
    pub kept: u64,
    pub lost: u64,
    pub error: Option<String>,
    /// It answered, but will take nothing until something is mended.
    pub blocked: bool,
    /// Whoever read standard output has gone.
    pub closed: bool,
}

pub struct Direct {
    pub packer: Packer,
    pub spill: Arc<Spill>,
    courier: Courier,
    pub overflow: Overflow,
    queues: Vec<Queue>,
    done: (Sender<Done>, Receiver<Done>),
    last_id: u64,
}

impl Direct {
    pub fn new(courier: Courier, packer: Packer, spill: Arc<Spill>, overflow: Overflow) -> Self {
        let queue = |lane: &Arc<Lane>| Queue {
            lane: lane.clone(),
            parcels: VecDeque::new(),
            out: 0,
            bytes: 0,
            abandoned: false,
            kept: 0,
            lost: 0,
        };
        Self {
            queues: courier.lanes.iter().map(queue).collect(),
            courier,
            packer,
            spill,
            overflow,
            done: channel(),
            last_id: 0,
        }
    }

    /// Whether whoever read standard output has gone, and there is no other destination.
    pub fn is_closed(&self) -> bool {
        self.queues.iter().all(|queue| queue.lane.health().closed)
    }

    /// Whether a destination still has its queue to get through, so that a small batch would gain nothing.
    pub fn is_busy(&self) -> bool {
        self.queues.iter().any(|queue| queue.lane.name != LaneName::Webhook && queue.parcels.len() > queue.out)
    }

    /// Sends what the packer has ready.
    pub fn send_packed(&mut self) {
        for alert in self.packer.take_alerts() {
            self.enqueue(Cargo::Alert(alert.into()), ALERT_BYTES);
        }
        for (batch, bytes) in self.packer.take_batches() {
            self.enqueue(Cargo::Spans(Payload::Batch(batch)), bytes);
        }
        self.advance(Duration::ZERO);
    }

    pub fn send_request(&mut self, payload: Payload, bytes: usize) {
        self.enqueue(Cargo::Spans(payload), bytes);
    }

    fn enqueue(&mut self, cargo: Cargo, bytes: usize) {
        let (is_alert, cargo) = (matches!(cargo, Cargo::Alert(_)), Arc::new(cargo));
        for index in 0..self.queues.len() {
            if is_alert != (self.queues[index].lane.name == LaneName::Webhook) {
                continue;
            }
            let limit = MAX_BATCH_BYTES * if self.overflow == Overflow::Wait { 3 } else { 32 };
            while self.queues[index].bytes > limit && self.is_worth_waiting(index) {
                self.advance(CHECK_INTERVAL);
            }
            self.last_id += 1;
            let (queue, parcel) = (&mut self.queues[index], Parcel { id: self.last_id, cargo: cargo.clone(), bytes });
            queue.abandoned |= queue.bytes > limit && self.overflow == Overflow::Wait;
            if queue.abandoned || queue.bytes > limit {
                queue.leave_behind(&parcel, (self.overflow != Overflow::Wait).then_some(&self.spill));
            } else {
                queue.bytes += bytes;
                queue.parcels.push_back(parcel);
            }
            self.advance(Duration::ZERO);
        }
    }

    fn is_worth_waiting(&self, index: usize) -> bool {
        let queue = &self.queues[index];
        let health = queue.lane.health();
        let is_patient = |since: Instant| {
            let until =
                health.not_before.map_or(since + PATIENCE, |asked| (asked + CHECK_INTERVAL * 40).max(since + PATIENCE));
            Instant::now() < until.min(since + LONGEST_PATIENCE)
        };
        self.overflow != Overflow::Keep
            && !queue.abandoned
            && !health.blocked
            && health.failing_since.is_none_or(is_patient)
    }

    /// Takes note of what has been delivered, waiting up to `wait` for the first, and sends what can go next.
    fn advance(&mut self, wait: Duration) {
        let first = if wait.is_zero() { None } else { self.done.1.recv_timeout(wait).ok() };
        for (index, id) in first.into_iter().chain(self.done.1.try_iter()) {
            let queue = &mut self.queues[index];
            if let Some(parcel) =
                queue.parcels.iter().position(|parcel| parcel.id == id).and_then(|place| queue.parcels.remove(place))
            {
                queue.out -= 1;
                queue.bytes -= parcel.bytes;
            }
        }
        for (index, queue) in self.queues.iter_mut().enumerate() {
            while let Some(parcel) = queue.parcels.get(queue.out).filter(|_| queue.out < queue.lane.width()) {
                let (done, id) = (self.done.0.clone(), parcel.id);
                self.courier.send(&queue.lane, parcel.cargo.clone(), move || _ = done.send((index, id)));
                queue.out += 1;
            }
        }
    }

    /// Waits for delivery: until `deadline` if there is one, and else for as long as that is worth it.
    pub fn finish(mut self, deadline: Option<Instant>) -> Vec<Receipt> {
        if deadline.is_some() {
            self.courier.hurry();
        }
        self.packer.flush();
        self.send_packed();
        let waits = |direct: &Self, index: usize| match deadline {
            _ if direct.queues[index].parcels.is_empty() => false,
            Some(deadline) => Instant::now() < deadline && !direct.queues[index].lane.health().blocked,
            None => direct.is_worth_waiting(index),
        };
        while (0..self.queues.len()).any(|index| waits(&self, index)) {
            self.advance(CHECK_INTERVAL);
        }
        let spill = (self.overflow != Overflow::Wait).then_some(&self.spill);
        self.queues.iter_mut().map(|queue| queue.receipt(spill)).collect()
    }
}

impl Queue {
    fn leave_behind(&mut self, parcel: &Parcel, spill: Option<&Arc<Spill>>) {
        let kept = match (&*parcel.cargo, spill) {
            (Cargo::Spans(payload), Some(spill)) => spill
                .write(payload)
                .inspect_err(|error| {
                    if self.lost == 0 {
                        tracing::error!("cannot write to {}: {error}", spill.path().display());
                    }
                })
                .is_ok(),
            _ => false,
        };
        *if kept { &mut self.kept } else { &mut self.lost } += parcel.cargo.count();
    }

    fn receipt(&mut self, spill: Option<&Arc<Spill>>) -> Receipt {
        for parcel in std::mem::take(&mut self.parcels) {
            self.leave_behind(&parcel, spill);
        }
        let health = self.lane.health();
        let no_answer = || {
            (self.kept + self.lost > 0)
                .then(|| format!("{} did not take all {} in time", self.lane.shown, self.lane.name.unit()))
        };
        Receipt {
            lane: self.lane.name,
            shown: self.lane.shown.clone(),
            delivered: health.delivered,
            rejected: health.rejected,
            kept: self.kept,
            lost: self.lost,
            blocked: health.blocked,
            closed: health.closed,
            error: health.last_error.clone().or_else(no_answer),
        }
    }
}
