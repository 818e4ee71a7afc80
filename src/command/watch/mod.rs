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
use crate::export::admin::{self, Heartbeat};
use crate::export::otlp::meter_provider;
use crate::export::{DeadLetterFile, ExportRuntime, SendQueue};
use crate::metrics::Metrics;
use crate::model::content::Kinds;
use crate::model::time::Time;
use crate::runner::Runner;
use crate::source::pipe;
use crate::store::Store;

/// The note that tells a state directory's very first start from later ones.
const FIRST_START: &str = "first_start";
/// The note with all that `--content` has allowed at any start, and so all that the state can hold.
const CONTENT: &str = "content";

pub fn run(arguments: &WatchArgs, environment: &Environment) -> anyhow::Result<ExitCode> {
    let WatchArgs { delivery, common, .. } = arguments;
    let state = arguments.state.path(environment);
    let Input { paths, roots, mut options } = input(arguments, &state, environment)?;
    let (mut destinations, batcher) =
        (delivery.destinations(environment)?, delivery.batcher(common, false, environment)?);
    let signals = Signals::new([SIGINT, SIGTERM, SIGXFSZ])?;
    let store = Store::open(&state)?;
    let (kinds, noted) = (options.policy.kinds, store.note(CONTENT)?);
    let ever_allowed = noted.and_then(|noted| format!("{noted},{kinds}").parse::<Kinds>().ok()).unwrap_or(kinds);
    destinations.filter.content = (!kinds.covers(ever_allowed)).then_some(kinds);
    let outbox_limit = u64::from(arguments.outbox_limit) << 20;
    let set_aside = DeadLetterFile::set_aside(&state).limited_to(outbox_limit);
    let runtime = ExportRuntime::start(&destinations, set_aside, true).map_err(UsageError::from)?;

    let paths: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
    let exporters: Vec<String> =
        runtime.exporters.iter().map(|to| format!("{}s to {}", to.kind.signal().noun(), to.shown)).collect();
    tracing::info!(
        "watching {}; sending {}; content: {}; state in {}",
        paths.join(", "),
        exporters.join(", "),
        options.policy,
        state.display()
    );
    for path in roots.missing() {
        tracing::info!("{} does not exist yet, and is waited for", path.display());
    }
    for (agent, folder) in environment.installed_agents().filter(|_| arguments.paths.is_empty()) {
        if !paths.contains(&folder.display().to_string()) {
            tracing::info!(
                "{agent} has logs in {}, which are not read; to read them, add it to --agent",
                folder.display()
            );
        }
    }
    let heartbeat = Arc::new(Heartbeat::new());
    let mut provider = None;
    if arguments.otlp_metrics && !delivery.is_disabled(environment) {
        let endpoint = delivery.metrics_endpoint(environment)?;
        tracing::info!("pushing metrics to {}", endpoint.shown());
        provider = Some(meter_provider(&endpoint, batcher.envelope.resource_of("tailspan"), &runtime.handle)?);
    }
    let metrics = (arguments.listen.is_some() || provider.is_some()).then(|| Metrics::new(provider));
    if let Some((address, metrics)) = arguments.listen.zip(metrics.as_ref()) {
        listen(address, metrics, &runtime, &heartbeat)?;
    }
    let first_start = store.note(FIRST_START)?.and_then(|time| Time::parse(&time));
    if let Some(first_start) = first_start {
        // A downtime that is longer than `--since` must not leave a gap.
        options.since = options.since.min(first_start);
    }
    let mut runner = Runner::new(roots, options, store)?;
    runner.engine.report_stuck_runs(delivery.thresholds());
    runner.prepare_spans = Some(Arc::new(batcher.encoder(metrics.is_some())));
    let stopping = watch_signals(signals, runner.waker());
    let mut queue = SendQueue::open(runtime, batcher, &runner.store, runner.waker())?;
    queue.outbox.notes.push((CONTENT, ever_allowed.to_string()));
    let now = Time::now();
    runner.engine.stats.warns_of_unknown_kinds = true;
    runner.set_first_start(first_start.unwrap_or(now));
    runner.follow(!arguments.poll);
    if first_start.is_none() {
        runner.mark_history(now);
        queue.outbox.notes.push((FIRST_START, now.timestamp().to_string()));
    }
    let mut daemon = Daemon::new(queue, metrics, heartbeat, outbox_limit);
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
    let paths = [arguments.paths.clone(), arguments.selection.labelled_paths(environment)].concat();
    let mut input = arguments.selection.input(&paths, &own, &arguments.common, environment)?;
    input.options.idle_timeout = arguments.idle_timeout;
    Ok(input)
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

fn listen(
    address: std::net::SocketAddr,
    metrics: &Metrics,
    runtime: &ExportRuntime,
    heartbeat: &Arc<Heartbeat>,
) -> anyhow::Result<()> {
    let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    listener.set_nonblocking(true)?;
    tracing::info!("serving /metrics, /healthz and /readyz on http://{}", listener.local_addr()?);
    let _within = runtime.handle.enter();
    runtime.handle.spawn(admin::serve(listener.try_into()?, metrics.registry.clone(), heartbeat.clone()));
    Ok(())
}
