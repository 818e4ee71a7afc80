//! `tailspan exec`: runs an agent and traces its output, without getting in its way.

use std::ffi::OsString;
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::export_job::{ExportJob, SUBAGENT_FAILED};
use super::oneshot::Reading;
use super::signals::{Supervisor, end_like};
use crate::agents::{self, Launch};
use crate::config::{Environment, ExecArgs, Input, UsageError};
use crate::export::{DeadLetterFile, Destinations, Overflow};
use crate::runner::{Flow, PipeInput};
use crate::source::{Roots, pipe};

/// How long after the command's end delivery may go on.
const DELIVERY_TIME: Duration = Duration::from_secs(3);

pub fn run(arguments: &ExecArgs, environment: &Environment) -> anyhow::Result<ExitCode> {
    let ExecArgs { command, delivery, common, .. } = arguments;
    if delivery.output.as_deref() == Some(Path::new("-")) {
        return Err(UsageError("standard output is the command's, so give --output a file".into()).into());
    }
    // What an earlier command printed cannot be read again, so its spans are not replaced.
    let destinations = Destinations { append: true, ..delivery.destinations(environment)? };
    let batcher = delivery.batcher(common, true, environment)?;
    let dead_letters = DeadLetterFile::undelivered(&arguments.state.path(environment));
    let mut job = ExportJob::new(&destinations, batcher, dead_letters, Overflow::Keep, None)?;
    job.logs_starts = true;
    let mut reading =
        Reading::new(Input { paths: Vec::new(), roots: Roots::default(), options: common.options(environment)? })?;
    reading.runner.engine.report_stuck_runs(delivery.thresholds());

    let (program, program_arguments) = command.split_first().context("name a command")?;
    let variables = launches().flat_map(|launch| launch.variables).filter(|(name, _)| environment.get(name).is_none());
    let mut child =
        match Command::new(program).args(program_arguments).envs(variables.copied()).stdout(Stdio::piped()).spawn() {
            Ok(child) => child,
            Err(error) => {
                tracing::error!("cannot run {}: {error}", program.display());
                return Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }));
            }
        };
    let output = File::from(OwnedFd::from(child.stdout.take().context("the command has no output")?));
    let supervisor = Supervisor::start(child, reading.stop.clone())?;
    let tee = pipe::Tee::new(pipe::OnClosedOutput::ClosePipe)?;
    let tee_failed = tee.failed.clone();
    let chunks = supervisor.until_stopped(pipe::read_in_thread(output, Some(tee), reading.stop.clone()));

    reading.runner.set_pipe(PipeInput::new(Path::new("the command's output"), None, chunks));
    let traced = reading.run(|runner, flow| job.take(runner, flow)).and_then(|()| {
        reading.runner.expect_no_more();
        reading.run(|runner, _| job.take(runner, Flow::Paused))
    });
    let input = reading.runner.take_pipe();
    let has_events = input.as_ref().is_some_and(|input| input.decoder.format.is_some());
    if let Err(error) = traced {
        tracing::error!("tracing stopped: {error:#}");
        input.into_iter().for_each(PipeInput::drain);
    }
    let status = supervisor.wait()?;

    reading.report_skipped_lines();
    if !has_events && !is_a_question(program_arguments) {
        tracing::warn!("the command printed no agent events, so nothing was traced{}", missing_flags(command));
    }
    let subagent_failed = arguments.fail_on_subagent_error && job.failed_subagents > 0;
    for line in job.finish(Some(Instant::now() + DELIVERY_TIME))?.summary {
        tracing::info!("{line}");
    }
    Ok(match status.success() {
        true if tee_failed.load(Ordering::Relaxed) => ExitCode::FAILURE,
        true if subagent_failed => SUBAGENT_FAILED.into(),
        _ => end_like(status),
    })
}

/// Asking for a version or for help starts no run.
fn is_a_question(arguments: &[OsString]) -> bool {
    arguments.last().is_some_and(|last| ["-v", "--version", "-h", "--help"].iter().any(|flag| last == flag))
}

fn missing_flags(command: &[OsString]) -> String {
    // A script for `sh -c` has all its flags in one argument.
    let line = command.join(" ".as_ref());
    let line = format!("{} ", line.to_string_lossy().replace(['=', '\n'], " "));
    let has = |flag: &str| line.contains(&format!(" {flag} "));
    let is_named = |launch: &&Launch| line.split([' ', '/']).any(|word| word == launch.program);
    let Some(launch) = launches().find(is_named).or(agents::DEFAULT.launch.as_ref()) else { return String::new() };
    let missing = launch.flags.iter().filter(|spellings| !spellings.iter().any(|flag| has(flag)));
    let missing: Vec<&str> = missing.filter_map(|spellings| spellings.first().copied()).collect();
    if missing.is_empty() { String::new() } else { format!("; give {} `{}`", launch.program, missing.join(" ")) }
}

fn launches() -> impl Iterator<Item = &'static Launch> {
    agents::ALL.iter().filter_map(|agent| agent.launch.as_ref())
}
