//! `tailspan watch`: sets the daemon up, from its arguments and its state directory.

mod daemon;

use std::net::TcpListener;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use daemon::Daemon;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::config::{Environment, Input, UsageError, WatchArgs};
use crate::export::Courier;
use crate::export::admin::{self, Pulse};
use crate::export::durable::Durable;
use crate::export::spill::Spill;
use crate::metrics::Metrics;
use crate::model::content::Kinds;
use crate::model::time::Time;
use crate::runner::Runner;
use crate::source::pipe;
use crate::store::Store;

/// The note that tells a state directory's very first start from later ones.
const FIRST_START: &str = "first_start";
/// The note with the `--content` of the last start.
const CONTENT: &str = "content";

pub fn run(arguments: &WatchArgs, environment: &Environment) -> anyhow::Result<ExitCode> {
    let WatchArgs { delivery, common, .. } = arguments;
    let state = arguments.state.path(environment);
    let Input { paths, roots, mut options } = input(arguments, &state, environment)?;
    let (destinations, packer) = (delivery.destinations(environment)?, delivery.packer(common, false, environment)?);
    let signals = Signals::new([SIGINT, SIGTERM, SIGXFSZ])?;
    let store = Store::open(&state)?;
    let outbox_limit = u64::from(arguments.outbox_limit) << 20;
    let set_aside = Spill::set_aside(&state).limited_to(outbox_limit);
    let courier = Courier::start(&destinations, set_aside.into(), true).map_err(UsageError::from)?;

    let paths: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
    let lanes: Vec<String> =
        courier.lanes.iter().map(|lane| format!("{} to {}", lane.name.unit(), lane.shown)).collect();
    tracing::info!(
        "watching {}; sending {}; content: {}; state in {}",
        paths.join(", "),
        lanes.join(", "),
        options.policy,
        state.display()
    );
    for path in roots.missing() {
        tracing::info!("{} does not exist yet, and is waited for", path.display());
    }
    let pulse = Arc::new(Pulse::new());
    let metrics = arguments.listen.map(|address| listen(address, &courier, &pulse)).transpose()?;
    let first_start = store.note(FIRST_START)?.and_then(|time| Time::parse(&time));
    if let Some(first_start) = first_start {
        // A downtime that is longer than `--since` must not leave a gap.
        options.since = options.since.min(first_start);
    }
    let (kinds, mut runner) = (options.policy.kinds, Runner::new(roots, options, store)?);
    let stopping = watch_signals(signals, runner.waker());
    let mut durable = Durable::new(courier, packer, &runner.store, runner.waker())?;
    note_content(kinds, &runner.store, &mut durable)?;
    let now = Time::now();
    runner.engine.stats.warns_of_unknown_kinds = true;
    runner.set_first_start(first_start.unwrap_or(now));
    runner.follow(!arguments.poll);
    if first_start.is_none() {
        runner.mark_history(now);
        durable.outgoing.notes.push((FIRST_START, now.timestamp().to_string()));
    }
    let mut daemon = Daemon::new(durable, metrics, pulse, outbox_limit);
    daemon.run_until(&mut runner, &stopping)?;
    daemon.stop(&mut runner, arguments.shutdown_timeout, arguments.close_on_exit)?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn input(arguments: &WatchArgs, state: &Path, environment: &Environment) -> Result<Input, UsageError> {
    if let Some(path) = arguments.paths.iter().find(|path| pipe::is_pipe(path)) {
        return Err(UsageError(format!("watch follows files; for a pipe, use `tailspan export {}`", path.display())));
    }
    super::overlap::check(arguments.delivery.output.as_deref(), &arguments.paths)?;
    let own: Vec<std::path::PathBuf> =
        crate::store::own_files(state).chain(arguments.delivery.output.clone()).collect();
    let own: Vec<&Path> = own.iter().map(AsRef::as_ref).collect();
    let mut input = arguments.selection.input(&arguments.paths, &own, &arguments.common, environment)?;
    input.options.idle_timeout = arguments.idle_timeout;
    Ok(input)
}

/// Content is chosen as it is read, so a narrower choice does not reach what is already saved.
fn note_content(kinds: Kinds, store: &Store, durable: &mut Durable) -> anyhow::Result<()> {
    let earlier: Option<Kinds> = store.note(CONTENT)?.and_then(|earlier| earlier.parse().ok());
    if let Some(earlier) = earlier.filter(|earlier| !kinds.covers(*earlier))
        && (durable.backlog() != (0, 0) || !store.open_conversations()?.is_empty())
    {
        tracing::warn!(
            "open runs and the outbox keep what was read with --content {earlier}, and it is still sent; \
             to hold it back, start with a new --state-dir"
        );
    }
    if earlier != Some(kinds) {
        durable.outgoing.notes.push((CONTENT, kinds.to_string()));
    }
    Ok(())
}

/// The first signal asks for a clean stop. The second is obeyed at once, which the state is made to survive.
fn watch_signals(mut signals: Signals, wake: impl Fn() + Send + 'static) -> Arc<AtomicBool> {
    let stopping = Arc::new(AtomicBool::new(false));
    let flag = stopping.clone();
    std::thread::spawn(move || {
        // Once it is caught, a limit on the size of files shows as a failed write, as a full disk does.
        for signal in signals.forever().filter(|signal| *signal != SIGXFSZ) {
            if flag.swap(true, Ordering::Relaxed) {
                signal_hook::low_level::exit(128 + signal);
            }
            wake();
        }
    });
    stopping
}

fn listen(address: std::net::SocketAddr, courier: &Courier, pulse: &Arc<Pulse>) -> anyhow::Result<Metrics> {
    let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    listener.set_nonblocking(true)?;
    tracing::info!("serving /metrics, /healthz and /readyz on http://{}", listener.local_addr()?);
    let (_within, metrics) = (courier.runtime.enter(), Metrics::new());
    courier.runtime.spawn(admin::serve(listener.try_into()?, metrics.registry.clone(), pulse.clone()));
    Ok(metrics)
}
