//! `tailspan export`: reads to the end, delivers, and says what it did.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::Ordering;

use super::export_job::{ExportJob, SUBAGENT_FAILED};
use super::oneshot::Reading;
use super::overlap;
use super::signals::set_at_first_signal;
use crate::config::{Environment, ExportArgs, UsageError};
use crate::export::{DeadLetterFile, Destinations, Overflow};
use crate::log::{LogFormat, printable};
use crate::source::pipe;

pub fn run(arguments: &ExportArgs, environment: &Environment) -> anyhow::Result<ExitCode> {
    let ExportArgs { paths, delivery, common, .. } = arguments;
    let output = delivery.output.as_deref();
    check_streams(arguments, output)?;
    let (alert_files, paths): (Vec<PathBuf>, Vec<PathBuf>) =
        paths.iter().cloned().partition(|path| DeadLetterFile::holds_alerts(path));
    if let Some(path) = alert_files.first().filter(|_| !delivery.has_webhook()) {
        return Err(
            UsageError(format!("{} holds alerts; name their webhook with --alert-webhook", path.display())).into()
        );
    }
    let (mut job, mut all_read) = match &paths[..] {
        [] => (start_job(arguments, Overflow::Wait, true, environment)?, true),
        paths => read(arguments, paths, environment)?,
    };
    for path in &alert_files {
        all_read &= job.resend_alerts(path)?;
    }
    let subagent_failed = arguments.fail_on_subagent_error && job.failed_subagents > 0;
    let report = job.finish(None)?;
    let stdout_is_taken = arguments.tee || output == Some(Path::new("-"));
    // The exit code is about the spans, whether or not anyone reads the summary.
    for line in report.summary {
        match common.log_format {
            _ if !stdout_is_taken => _ = writeln!(io::stdout(), "{}", printable(&line)),
            LogFormat::Json => tracing::info!("{line}"),
            LogFormat::Text => _ = writeln!(io::stderr(), "{}", printable(&line)),
        }
    }
    Ok(match (all_read && report.all_delivered, subagent_failed) {
        (false, _) => ExitCode::FAILURE,
        (true, true) => SUBAGENT_FAILED.into(),
        (true, false) => ExitCode::SUCCESS,
    })
}

fn start_job(
    arguments: &ExportArgs,
    overflow: Overflow,
    append: bool,
    environment: &Environment,
) -> Result<ExportJob, UsageError> {
    let mut destinations = Destinations { append, ..arguments.delivery.destinations(environment)? };
    // In files, no span stays open for long enough to be looked at.
    destinations.open_spans.take_if(|_| overflow == Overflow::Wait);
    let batcher = arguments.delivery.batcher(&arguments.common, true, environment)?;
    let dead_letters = DeadLetterFile::undelivered(&arguments.state.path(environment));
    ExportJob::new(&destinations, batcher, dead_letters, overflow, arguments.run.clone())
}

/// Gives the job with the spans of `paths` in it, and whether all of them were read.
fn read(arguments: &ExportArgs, paths: &[PathBuf], environment: &Environment) -> anyhow::Result<(ExportJob, bool)> {
    let (common, output) = (&arguments.common, arguments.delivery.output.as_deref());
    let input = arguments.selection.input(paths, output.as_slice(), common, environment)?;
    let named_format = input.options.format;
    // A mistyped path must not cost the output of an earlier export.
    let append = input.roots.missing().count() == paths.len();
    let mut reading = Reading::new(input)?;
    reading.runner.engine.report_stuck_runs(arguments.delivery.thresholds());
    let overflow = if reading.has_pipes() { Overflow::WaitOrKeep } else { Overflow::Wait };
    let mut job = start_job(arguments, overflow, append, environment)?;
    reading.runner.prepare_spans = Some(job.encoder());
    if reading.has_pipes() {
        // Ctrl-C reaches the agent too, and its last lines are worth waiting for.
        set_at_first_signal(&reading.stop)?;
    }

    let tee = arguments.tee.then(|| pipe::Tee::new(pipe::OnClosedOutput::ReadOn)).transpose()?;
    let mut owes_warning = common.filters_content();
    let mut all_read = reading.read_all(tee, |runner, flow| {
        if !runner.engine.finished.requests.is_empty() && std::mem::take(&mut owes_warning) {
            tracing::warn!("OTLP input is sent on unchanged; --content and --redact apply only to agents' own events");
        }
        job.take(runner, flow)
    })?;
    reading.stop.store(true, Ordering::Relaxed);
    if all_read && job.spans == 0 {
        all_read = false;
        match (&arguments.run, named_format) {
            (Some(id), _) => tracing::error!("no run's trace id starts with {id}; `tailspan show` lists the runs"),
            (None, Some(format)) => {
                tracing::error!("no agent events: the input has no run in {}; leave out --format", format.name)
            }
            (None, None) => tracing::error!("{}", super::runs::NO_RUN),
        }
    }
    Ok((job, all_read))
}

fn check_streams(arguments: &ExportArgs, output: Option<&Path>) -> Result<(), UsageError> {
    let problem = match output {
        _ if arguments.tee && !arguments.paths.iter().any(|path| pipe::is_pipe(path)) => {
            "--tee passes standard input on, so give - as the path"
        }
        Some(output) if arguments.tee && output == Path::new("-") => {
            "--tee and --output - cannot share standard output"
        }
        _ => return overlap::check(output, &arguments.paths),
    };
    Err(UsageError(problem.into()))
}
