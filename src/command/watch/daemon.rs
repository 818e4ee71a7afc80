//! What the daemon does after each round of reading: it saves, and only then sends.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::engine::FinishedSpans;
use crate::export::admin::Heartbeat;
use crate::export::alert::AlertKind;
use crate::export::{SendQueue, Signal};
use crate::log::{Throttle, counted};
use crate::metrics::{Metrics, Readings};
use crate::model::span::{Span, StuckKind};
use crate::model::time::Time;
use crate::runner::{Flow, Next, Runner};
use crate::store::Outgoing;

/// How much is read between two commits.
const COMMIT_BYTES: u64 = 2 << 20;
/// Live lines closer together than this share a commit, since half of a commit's pages are written whatever it holds.
const MIN_COMMIT_INTERVAL: Duration = Duration::from_millis(3);
const RETRY_COMMIT: Duration = Duration::from_secs(1);
const READINGS_INTERVAL: Duration = Duration::from_millis(100);
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
/// How long after its last change the state file is made small again.
const COMPACT_AFTER: Duration = Duration::from_secs(2);

pub struct Daemon {
    queue: SendQueue<Outgoing>,
    metrics: Option<Metrics>,
    heartbeat: Arc<Heartbeat>,
    /// In bytes.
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
    pub fn new(
        queue: SendQueue<Outgoing>,
        metrics: Option<Metrics>,
        heartbeat: Arc<Heartbeat>,
        outbox_limit: u64,
    ) -> Self {
        Self {
            queue,
            metrics,
            heartbeat,
            outbox_limit,
            disk_failing: false,
            outbox_full: false,
            outbox_warning: Throttle::default(),
            next_readings: Instant::now(),
            readings_are_stale: false,
            next_prune: Instant::now(),
            compact_at: Some(Instant::now()),
        }
    }

    pub fn run_until(&mut self, runner: &mut Runner, stopping: &AtomicBool) -> anyhow::Result<()> {
        self.save(runner)?;
        self.prune_and_compact(runner);
        let (mut next_read, mut bytes_read) = (Instant::now(), 0);
        runner.run(self.next(), |runner, flow| {
            self.after_round(runner)?;
            self.queue.send_open_spans(|| runner.engine.take_running_spans());
            self.prune_and_compact(runner);
            if flow == Flow::Paused && runner.engine.stats.bytes > bytes_read {
                std::thread::sleep(next_read.saturating_duration_since(Instant::now()));
                (next_read, bytes_read) = (Instant::now() + MIN_COMMIT_INTERVAL, runner.engine.stats.bytes);
            }
            Ok(if stopping.load(Ordering::Relaxed) || self.output_is_closed() { Next::Stop } else { self.next() })
        })
    }

    fn is_paused(&self) -> bool {
        self.disk_failing || self.outbox_full
    }

    fn output_is_closed(&self) -> bool {
        self.queue.runtime.exporters.iter().any(|exporter| exporter.health().closed)
    }

    fn next(&self) -> Next {
        let longest = if self.readings_are_stale { READINGS_INTERVAL } else { RETRY_COMMIT };
        let longest = self.queue.runtime.open_spans.as_ref().map_or(longest, |it| it.time_to_next_turn().min(longest));
        if self.is_paused() { Next::Pause(longest) } else { Next::ReadWithin(longest) }
    }

    fn after_round(&mut self, runner: &mut Runner) -> anyhow::Result<()> {
        let now = Time::now();
        self.collect(runner.take_finished(), now);
        self.save(runner)?;
        self.take_readings(runner, now);
        self.heartbeat.beat();
        Ok(())
    }

    fn collect(&mut self, finished: FinishedSpans, now: Time) {
        for root in finished.started {
            tracing::info!("run started: {}", self.queue.batcher.locate(root.trace, root.span));
        }
        for span in finished.history {
            self.queue.batcher.add(span, false);
        }
        for stuck in &finished.stuck {
            if let Some(metrics) = &mut self.metrics {
                metrics.count_stuck(stuck, now);
            }
            let what =
                if matches!(stuck.kind, StuckKind::Stalled { .. }) { "run has stalled" } else { "agent is looping" };
            tracing::info!("{what}: {}", self.locate(&stuck.agent));
            self.queue.batcher.add_stuck(stuck);
        }
        for span in finished.spans {
            if let Some(metrics) = &mut self.metrics {
                metrics.count(&span, now);
            }
            if span.is_root() || AlertKind::of(&span).is_some() {
                let place = self.locate(&span);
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
            self.queue.batcher.add(span, true);
        }
    }

    /// Where to find a span.
    fn locate(&self, span: &Span) -> String {
        self.queue.batcher.locate(span.trace, span.id)
    }

    fn save(&mut self, runner: &mut Runner) -> anyhow::Result<()> {
        self.queue.stage()?;
        if !self.queue.outbox.is_empty() {
            self.compact_at = Some(Instant::now() + COMPACT_AFTER);
        }
        match runner.save(&self.queue.outbox) {
            Ok(()) => {
                self.queue.outbox = Outgoing::default();
                if std::mem::take(&mut self.disk_failing) {
                    tracing::info!("the state can be saved again, so reading goes on");
                }
            }
            Err(error) => {
                if !std::mem::replace(&mut self.disk_failing, true) {
                    tracing::warn!("cannot save the state, so reading pauses until there is room: {error:#}");
                }
                self.make_room(runner);
            }
        }
        self.heartbeat.set_can_save(!self.disk_failing);
        // What has been read must fit into one commit, also on a small disk, and spans can be larger than their lines.
        runner.round_bytes = (runner.store.free_bytes() / 32).clamp(1, COMMIT_BYTES);
        runner.engine.max_slice_bytes = Some(runner.round_bytes);
        let was_full = self.outbox_full;
        self.outbox_full = self.queue.bytes() >= if was_full { self.outbox_limit / 2 } else { self.outbox_limit };
        if self.outbox_full && !was_full && self.outbox_warning.is_due() {
            tracing::warn!(
                "the outbox has reached its limit of {} MiB, so reading pauses until it drains",
                self.outbox_limit >> 20
            );
        }
        self.queue.dispatch(&runner.store)
    }

    /// On a full disk, what has been delivered is deleted in a commit of its own, for which there is a reserve.
    fn make_room(&mut self, runner: &Runner) {
        if runner.store.forget(&self.queue.outbox.delivered).is_ok() {
            self.queue.outbox.delivered.clear();
        }
        _ = runner.store.compact();
    }

    fn take_readings(&mut self, runner: &Runner, now: Time) {
        let Some(metrics) = &self.metrics else { return };
        self.readings_are_stale = Instant::now() < self.next_readings;
        if self.readings_are_stale {
            return;
        }
        self.next_readings = Instant::now() + READINGS_INTERVAL;
        let (outbox_spans, outbox_alerts) = self.queue.backlog();
        let readings = Readings {
            lines: runner.engine.stats.lines,
            spans: self.queue.runtime.health(Signal::Spans),
            alerts: self.queue.runtime.health(Signal::Alerts),
            open_subagents: runner.engine.open_subagents().count(),
            oldest_open_subagent: runner.engine.open_subagents().min(),
            outbox_spans,
            outbox_alerts,
            unread_bytes: runner.unread_bytes(),
            files_watched: runner.count_files(),
        };
        metrics.update(&readings, now);
    }

    /// A failure here is harmless: the work is tried again later.
    fn prune_and_compact(&mut self, runner: &Runner) {
        if self.next_prune <= Instant::now() || runner.store.needs_pruning() {
            self.next_prune = Instant::now() + PRUNE_INTERVAL;
            _ = runner.store.prune(Time::now());
        }
        if self.queue.backlog().0 == 0 && self.compact_at.take_if(|time| *time <= Instant::now()).is_some() {
            _ = runner.store.compact().and_then(|()| runner.store.shrink_pages());
        }
    }

    pub fn stop(mut self, runner: &mut Runner, timeout: Duration, closing: bool) -> anyhow::Result<()> {
        let began = Instant::now();
        let within = |share: f64| began.elapsed().as_secs_f64() < timeout.as_secs_f64() * share;
        tracing::info!(
            "stopping: reading what is there, and delivering for up to {}; a second signal exits at once",
            humantime::format_duration(timeout)
        );
        runner.sweep();
        if closing {
            runner.expect_no_more();
        }
        // Reading stops early, so that what it has read can still be delivered.
        runner.run(self.next(), |runner, flow| {
            let was_paused = self.is_paused();
            self.after_round(runner)?;
            let has_more = flow == Flow::Busy || was_paused && (closing || runner.has_unread());
            Ok(if has_more && within(0.75) { self.next() } else { Next::Stop })
        })?;
        self.queue.runtime.begin_shutdown(false);
        runner.run(Next::Pause(Duration::ZERO), |runner, _| {
            runner.expect_commit();
            self.after_round(runner)?;
            // The next start's final spans must not overtake open ones that are on their way.
            let is_sent = self.queue.backlog() == (0, 0) && !self.queue.awaits_open_spans(Duration::ZERO);
            let is_done = is_sent && !self.disk_failing || self.output_is_closed();
            Ok(if is_done || !within(1.0) { Next::Stop } else { Next::Pause(READINGS_INTERVAL) })
        })?;
        // The metrics are pushed once more when they are dropped.
        self.next_readings = Instant::now();
        self.take_readings(runner, Time::now());
        match self.queue.backlog() {
            _ if self.disk_failing => {
                tracing::warn!("stopped; the state could not be saved, so the next start goes back to the last save");
            }
            (0, 0) if self.queue.damaged > 0 => {
                tracing::warn!(
                    "stopped; all is delivered but the damaged rows of the outbox, which `tailspan check` finds"
                );
            }
            (0, 0) => {
                _ = runner.store.compact();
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
