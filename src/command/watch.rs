//! `tailspan watch`: the daemon. Each turn of its loop reads, saves, and only then sends.

use std::net::TcpListener;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use anyhow::Context;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::config::{Environment, Input, Misuse, WatchArgs};
use crate::log::counted;
use crate::pipeline::{Follower, Pipeline};
use crate::sink::Courier;
use crate::sink::admin::{self, Pulse};
use crate::sink::alert::AlertKind;
use crate::sink::durable::Durable;
use crate::sink::metrics::{Metrics, Readings};
use crate::sink::spill::Spill;
use crate::source::pipe;
use crate::state::{Outgoing, Store};
use crate::time::Time;

/// The note that tells a state directory's very first start from later ones.
const FIRST_START: &str = "first_start";
/// How much is read between two commits.
const COMMIT_BYTES: u64 = 2 << 20;
const RETRY_COMMIT: Duration = Duration::from_secs(1);
const READINGS_INTERVAL: Duration = Duration::from_millis(100);
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
/// How long after its last change the state file is made small again.
const COMPACT_AFTER: Duration = Duration::from_secs(2);

pub fn run(arguments: &WatchArgs, environment: &Environment) -> anyhow::Result<ExitCode> {
    let WatchArgs { delivery, common, .. } = arguments;
    let state = arguments.state.path(environment);
    let Input { paths, roots, options } = input(arguments, &state, environment)?;
    let (destinations, packer) = (delivery.destinations(environment)?, delivery.packer(common, false, environment)?);
    let (waker, wakes) = sync_channel(1);
    let stopping = watch_signals(waker.clone())?;
    let store = Store::open(&state)?;
    let courier = Courier::start(&destinations, Spill::set_aside(&state).into(), true).map_err(Misuse::from)?;

    let paths: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
    let lanes: Vec<String> =
        courier.lanes.iter().map(|lane| format!("{} to {}", lane.name.unit(), lane.shown)).collect();
    tracing::info!(
        "watching {}; sending {}; content: {}; state in {}",
        paths.join(", "),
        lanes.join(", "),
        options.policy.kinds,
        state.display()
    );
    for path in roots.missing() {
        tracing::info!("{} does not exist yet, and is waited for", path.display());
    }
    let pulse = Arc::new(Pulse::new());
    let metrics = arguments.listen.map(|address| listen(address, &courier, &pulse)).transpose()?;
    let wake = || {
        let waker = waker.clone();
        move || _ = waker.try_send(())
    };
    let damaged = || format!("the state in {} is damaged, and was left as it is", state.display());
    let mut daemon = Daemon {
        durable: Durable::new(courier, packer, &store, wake()).with_context(damaged)?,
        pipeline: Pipeline::new(roots, options, store).with_context(damaged)?,
        follower: Follower::new(!arguments.poll, wake()),
        outbox_limit: u64::from(arguments.outbox_limit) << 20,
        metrics,
        pulse,
        wakes,
        disk_failing: false,
        outbox_full: false,
        next_readings: Instant::now(),
        next_prune: Instant::now(),
        compact_at: None,
    };
    daemon.start()?;
    while !stopping.load(Ordering::Relaxed) && !daemon.output_is_closed() {
        daemon.follower.refresh(&mut daemon.pipeline);
        daemon.work(false)?;
        daemon.tidy();
        daemon.sleep(daemon.follower.idle_time());
    }
    daemon.stop(arguments)
}

pub(super) fn input(arguments: &WatchArgs, state: &Path, environment: &Environment) -> Result<Input, Misuse> {
    if let Some(path) = arguments.paths.iter().find(|path| pipe::is_pipe(path)) {
        return Err(Misuse(format!("watch follows files; for a pipe, use `tailspan export {}`", path.display())));
    }
    let own: Vec<std::path::PathBuf> =
        crate::state::own_files(state).chain(arguments.delivery.output.clone()).collect();
    let own: Vec<&Path> = own.iter().map(AsRef::as_ref).collect();
    let mut input = arguments.selection.input(&arguments.paths, &own, &arguments.common, environment)?;
    input.options.idle_timeout = arguments.idle_timeout;
    Ok(input)
}

/// The first signal asks for a clean stop. The second is obeyed at once, which the state is made to survive.
fn watch_signals(waker: SyncSender<()>) -> anyhow::Result<Arc<AtomicBool>> {
    let (stopping, mut signals) = (Arc::new(AtomicBool::new(false)), Signals::new([SIGINT, SIGTERM])?);
    let flag = stopping.clone();
    std::thread::spawn(move || {
        for signal in &mut signals {
            if flag.swap(true, Ordering::Relaxed) {
                signal_hook::low_level::exit(128 + signal);
            }
            _ = waker.try_send(());
        }
    });
    Ok(stopping)
}

fn listen(address: std::net::SocketAddr, courier: &Courier, pulse: &Arc<Pulse>) -> anyhow::Result<Metrics> {
    let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    listener.set_nonblocking(true)?;
    tracing::info!("serving /metrics, /healthz and /readyz on http://{}", listener.local_addr()?);
    let (_within, metrics) = (courier.runtime.enter(), Metrics::new());
    courier.runtime.spawn(admin::serve(listener.try_into()?, metrics.registry.clone(), pulse.clone()));
    Ok(metrics)
}

struct Daemon {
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
    next_readings: Instant,
    next_prune: Instant,
    compact_at: Option<Instant>,
}

impl Daemon {
    fn start(&mut self) -> anyhow::Result<()> {
        self.follower.sweep(&mut self.pipeline);
        if self.pipeline.store().note(FIRST_START)?.is_none() {
            self.pipeline.mark_history(Time::now());
            self.durable.outgoing.notes.push((FIRST_START, Time::now().timestamp().to_string()));
        }
        self.save()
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
        if self.outbox_full && !was_full {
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
        let Some(metrics) = self.metrics.as_ref().filter(|_| self.next_readings <= Instant::now()) else { return };
        self.next_readings = Instant::now() + READINGS_INTERVAL;
        let readings = Readings {
            lines: self.pipeline.tally().lines,
            delivery: self.durable.courier.lanes.first().map(|lane| lane.health().clone()).unwrap_or_default(),
            open_subagents: self.pipeline.open_subagents().count(),
            oldest_open_subagent: self.pipeline.open_subagents().min(),
            outbox_spans: self.durable.backlog().0,
            unread_bytes: self.pipeline.unread_bytes(),
            files_watched: self.pipeline.files().count(),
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
            // Readings that were put off are due soon.
            let readings_are_stale =
                self.metrics.is_some() && self.compact_at.is_some() && self.durable.backlog().0 == 0;
            _ = self.wakes.recv_timeout(if readings_are_stale { longest.min(READINGS_INTERVAL) } else { longest });
        }
    }

    fn stop(mut self, arguments: &WatchArgs) -> anyhow::Result<ExitCode> {
        let began = Instant::now();
        let within = |share: f64| began.elapsed() < arguments.shutdown_timeout.mul_f64(share);
        tracing::info!(
            "stopping: reading what is there, and delivering for up to {}; a second signal exits at once",
            humantime::format_duration(arguments.shutdown_timeout)
        );
        self.follower.sweep(&mut self.pipeline);
        if arguments.close_on_exit {
            self.pipeline.expect_no_more();
        }
        // Reading stops early, so that what it has read can still be delivered.
        while (self.work(arguments.close_on_exit)? || self.is_paused() && self.pipeline.has_unread()) && within(0.75) {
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
        Ok(ExitCode::SUCCESS)
    }
}
