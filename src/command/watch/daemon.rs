//! The daemon's loop. Each turn reads, saves, and only then sends.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use crate::export::LaneName;
use crate::export::admin::Pulse;
use crate::export::alert::AlertKind;
use crate::export::durable::Durable;
use crate::log::{Throttle, counted};
use crate::metrics::{Metrics, Readings};
use crate::model::time::Time;
use crate::pipeline::{Follower, Pipeline};
use crate::store::Outgoing;

/// How much is read between two commits.
const COMMIT_BYTES: u64 = 2 << 20;
const RETRY_COMMIT: Duration = Duration::from_secs(1);
const READINGS_INTERVAL: Duration = Duration::from_millis(100);
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
/// How long after its last change the state file is made small again.
const COMPACT_AFTER: Duration = Duration::from_secs(2);

pub struct Parts {
    pub pipeline: Pipeline,
    pub follower: Follower,
    pub durable: Durable,
    pub metrics: Option<Metrics>,
    pub pulse: Arc<Pulse>,
    pub wakes: Receiver<()>,
    /// In bytes.
    pub outbox_limit: u64,
}

pub struct Daemon {
    pipeline: Pipeline,
    follower: Follower,
    durable: Durable,
    metrics: Option<Metrics>,
    pulse: Arc<Pulse>,
    wakes: Receiver<()>,
    outbox_limit: u64,
    /// While either of these holds, reading pauses: the files are the buffer.
    disk_failing: bool,
    outbox_full: bool,
    outbox_warning: Throttle,
    next_readings: Instant,
    readings_are_stale: bool,
    next_prune: Instant,
    compact_at: Option<Instant>,
}

impl Daemon {
    pub fn new(Parts { pipeline, follower, durable, metrics, pulse, wakes, outbox_limit }: Parts) -> Self {
        Self {
            pipeline,
            follower,
            durable,
            metrics,
            pulse,
            wakes,
            outbox_limit,
            disk_failing: false,
            outbox_full: false,
            outbox_warning: Throttle::default(),
            next_readings: Instant::now(),
            readings_are_stale: false,
            next_prune: Instant::now(),
            compact_at: None,
        }
    }

    pub fn run_until(&mut self, stopping: &AtomicBool) -> anyhow::Result<()> {
        self.save()?;
        self.tidy();
        while !stopping.load(Ordering::Relaxed) && !self.output_is_closed() {
            self.follower.refresh(&mut self.pipeline);
            self.work(false)?;
            self.tidy();
            self.sleep(self.follower.idle_time());
        }
        Ok(())
    }

    fn is_paused(&self) -> bool {
        self.disk_failing || self.outbox_full
    }

    fn output_is_closed(&self) -> bool {
        self.durable.courier.lanes.iter().any(|lane| lane.health().closed)
    }

    /// One turn of the loop. With `closing`, open runs are ended once all is read. Gives whether anything was done.
    fn work(&mut self, closing: bool) -> anyhow::Result<bool> {
        let (now, until) = (Time::now(), self.pipeline.tally().bytes + COMMIT_BYTES);
        let mut worked = false;
        if !self.is_paused() {
            while self.pipeline.tally().bytes < until
                && (self.pipeline.read_next(now) || closing && self.pipeline.end_next(now))
            {
                worked = true;
                self.collect(now);
            }
            self.follower.settle(&mut self.pipeline);
            self.collect(now);
        }
        self.save()?;
        self.take_readings(now);
        self.pulse.beat();
        Ok(worked)
    }

    fn collect(&mut self, now: Time) {
        let harvest = self.pipeline.harvest();
        for span in harvest.history {
            self.durable.packer.add(span, false);
        }
        for span in harvest.spans {
            if let Some(metrics) = &mut self.metrics {
                metrics.count(&span, now);
            }
            if span.is_root() || AlertKind::of(&span).is_some() {
                let place = self
                    .durable
                    .packer
                    .trace_url
                    .link(span.trace, span.id)
                    .unwrap_or_else(|| format!("trace {:032x}", span.trace));
                let (what, why) = (
                    if span.is_root() { "run" } else { "subagent" },
                    span.ending.error_type().map(|kind| format!(" ({kind})")),
                );
                tracing::info!(
                    "{what} ended as {}{}: {place}",
                    span.ending.outcome(),
                    why.filter(|_| span.ending.outcome() == "error").unwrap_or_default()
                );
            }
            self.durable.packer.add(span, true);
        }
    }

    fn save(&mut self) -> anyhow::Result<()> {
        self.durable.stage()?;
        if !self.durable.outgoing.is_empty() {
            self.compact_at = Some(Instant::now() + COMPACT_AFTER);
        }
        match self.pipeline.save(&self.durable.outgoing, Time::now()) {
            Ok(()) => {
                self.durable.outgoing = Outgoing::default();
                if std::mem::take(&mut self.disk_failing) {
                    tracing::info!("the state can be saved again, so reading goes on");
                }
            }
            Err(error) => {
                if !std::mem::replace(&mut self.disk_failing, true) {
                    tracing::warn!("cannot save the state, so reading pauses until there is room: {error:#}");
                }
                self.make_room();
            }
        }
        let was_full = self.outbox_full;
        self.outbox_full = self.durable.bytes() >= if was_full { self.outbox_limit / 2 } else { self.outbox_limit };
        if self.outbox_full && !was_full && self.outbox_warning.is_due() {
            tracing::warn!(
                "the outbox has reached its limit of {} MiB, so reading pauses until it drains",
                self.outbox_limit >> 20
            );
        }
        self.durable.dispatch(self.pipeline.store())
    }

    /// On a full disk, what has been delivered is forgotten in a commit of its own, which may be small enough.
    fn make_room(&mut self) {
        _ = self.pipeline.store().compact();
        if self.pipeline.store().forget(&self.durable.outgoing.delivered).is_ok() {
            self.durable.outgoing.delivered.clear();
        }
    }

    fn take_readings(&mut self, now: Time) {
        let Some(metrics) = &self.metrics else { return };
        self.readings_are_stale = Instant::now() < self.next_readings;
        if self.readings_are_stale {
            return;
        }
        self.next_readings = Instant::now() + READINGS_INTERVAL;
        let health = |of_alerts: bool| {
            let lane = self.durable.courier.lanes.iter().find(|lane| (lane.name == LaneName::Webhook) == of_alerts);
            lane.map(|lane| lane.health().clone()).unwrap_or_default()
        };
        let (outbox_spans, outbox_alerts) = self.durable.backlog();
        let readings = Readings {
            lines: self.pipeline.tally().lines,
            spans: health(false),
            alerts: health(true),
            open_subagents: self.pipeline.open_subagents().count(),
            oldest_open_subagent: self.pipeline.open_subagents().min(),
            outbox_spans,
            outbox_alerts,
            unread_bytes: self.pipeline.unread_bytes(),
            files_watched: self.pipeline.count_files(),
        };
        metrics.update(&readings, now);
    }

    /// Housekeeping that fails is only done later.
    fn tidy(&mut self) {
        if self.next_prune <= Instant::now() {
            self.next_prune = Instant::now() + PRUNE_INTERVAL;
            _ = self.pipeline.store().prune(Time::now());
        }
        if self.durable.backlog().0 == 0 && self.compact_at.take_if(|time| *time <= Instant::now()).is_some() {
            _ = self.pipeline.store().compact();
        }
    }

    fn sleep(&self, longest: Duration) {
        if self.disk_failing {
            std::thread::sleep(RETRY_COMMIT.min(longest.max(READINGS_INTERVAL)));
        } else if self.is_paused() || !self.pipeline.has_unread() {
            _ = self.wakes.recv_timeout(if self.readings_are_stale { longest.min(READINGS_INTERVAL) } else { longest });
        }
    }

    pub fn stop(mut self, timeout: Duration, closing: bool) -> anyhow::Result<()> {
        let began = Instant::now();
        let within = |share: f64| began.elapsed().as_secs_f64() < timeout.as_secs_f64() * share;
        tracing::info!(
            "stopping: reading what is there, and delivering for up to {}; a second signal exits at once",
            humantime::format_duration(timeout)
        );
        self.follower.sweep(&mut self.pipeline);
        if closing {
            self.pipeline.expect_no_more();
        }
        // Reading stops early, so that what it has read can still be delivered.
        while (self.work(closing)? || self.is_paused() && (closing || self.pipeline.has_unread())) && within(0.75) {
            if self.is_paused() {
                self.sleep(READINGS_INTERVAL);
            }
        }
        while (self.durable.backlog() != (0, 0) || self.disk_failing) && within(1.0) && !self.output_is_closed() {
            _ = self.wakes.recv_timeout(READINGS_INTERVAL);
            self.pulse.beat();
            self.save()?;
        }
        match self.durable.backlog() {
            _ if self.disk_failing => {
                tracing::warn!("stopped; the state could not be saved, so the next start goes back to the last save");
            }
            (0, 0) => {
                _ = self.pipeline.store().compact();
                tracing::info!("stopped; all that was read is delivered");
            }
            (spans, alerts) => tracing::warn!(
                "stopped; {} and {} wait for the next start",
                counted(spans, "span"),
                counted(alerts, "alert")
            ),
        }
        Ok(())
    }
}
