//! `show --follow`: keeps a [`LiveView`] up to date from files or from a pipe.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::live_view::LiveView;
use super::screen::Screen;
use crate::agents::how_to_produce;
use crate::command::oneshot::open_pipe;
use crate::command::runs::{NO_RUN, no_such_run};
use crate::command::signals::set_at_first_signal;
use crate::config::{Input, ShowArgs, UsageError};
use crate::log::counted;
use crate::model::time::Time;
use crate::runner::{Flow, Next, Runner};
use crate::source::pipe;
use crate::store::Store;

/// The longest sleep, which is how soon a resize or a signal is noticed.
const TICK: Duration = Duration::from_millis(100);
/// Files in a folder that were last written before this hold no open run, so they are not read until they grow.
const LOOK_BACK: Duration = Duration::from_secs(24 * 3600);

pub fn run(arguments: &ShowArgs, input: Input, screen: Screen) -> anyhow::Result<ExitCode> {
    let Input { paths, roots, mut options } = input;
    let pipe = paths.iter().find(|path| pipe::is_pipe(path));
    if pipe.is_some() && paths.len() > 1 {
        return Err(UsageError("--follow takes either files or one pipe".into()).into());
    }
    let mut view = LiveView::new(arguments, screen, if pipe.is_some() { Time::default() } else { options.since });
    if arguments.selection.since.is_none()
        && options.since == Time::default()
        && !paths.iter().all(|path| path.is_file())
    {
        options.since = Time::now() - LOOK_BACK;
    }
    let mut runner = Runner::new(roots, options, Store::temporary()?)?;
    // The first signal asks for a last drawing.
    let stop = Arc::<AtomicBool>::default();
    set_at_first_signal(&stop)?;
    match pipe {
        Some(path) => follow_pipe(path, &mut runner, &mut view, stop),
        None => follow_files(&mut runner, &mut view, &stop),
    }
}

fn follow_files(runner: &mut Runner, view: &mut LiveView, stop: &AtomicBool) -> anyhow::Result<ExitCode> {
    for path in runner.roots().missing() {
        tracing::info!("{} does not exist yet, and is waited for", path.display());
    }
    runner.follow(true);
    view.begin_backlog();
    runner.run(Next::Read, |runner, flow| {
        view.take(runner.take_finished())?;
        runner.evict_idle()?;
        Ok(if flow == Flow::Paused || stop.load(Ordering::Relaxed) { Next::Stop } else { Next::Read })
    })?;
    let left_out = view.end_backlog(runner)?;
    if left_out > 0 {
        tracing::info!("{} not drawn; leave out --follow to see them", counted(left_out, "earlier run"));
    } else if !view.screen.can_redraw {
        tracing::info!("following; Ctrl-C stops");
    }
    if draw_until(runner, view, || stop.load(Ordering::Relaxed))? {
        view.close(runner)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Keeps the screen up to date until the input ends or `is_stopped`. Gives whether anyone still reads the screen.
fn draw_until(runner: &mut Runner, view: &mut LiveView, is_stopped: impl Fn() -> bool) -> anyhow::Result<bool> {
    runner.run(Next::Read, |runner, _| {
        view.take(runner.take_finished())?;
        runner.evict_idle()?;
        if !runner.engine.input_is_whole {
            view.update(runner)?;
        }
        Ok(if is_stopped() || view.screen.is_closed() { Next::Stop } else { Next::ReadWithin(TICK) })
    })?;
    Ok(!view.screen.is_closed())
}

/// Ctrl-C reaches the agent too, so the pipe is read until it ends or falls silent.
fn follow_pipe(
    path: &Path,
    runner: &mut Runner,
    view: &mut LiveView,
    stop: Arc<AtomicBool>,
) -> anyhow::Result<ExitCode> {
    let (name, input) = open_pipe(path, None, &stop)?;
    runner.set_pipe(input);
    if !draw_until(runner, view, || false)? {
        return Ok(ExitCode::SUCCESS);
    }
    runner.expect_no_more();
    draw_until(runner, view, || false)?;
    view.close(runner)?;
    let decoder = runner.take_pipe().map(|pipe| pipe.decoder).unwrap_or_default();
    match decoder.format {
        _ if view.runs_ended > 0 || stop.load(Ordering::Relaxed) => Ok(ExitCode::SUCCESS),
        Some(_) => anyhow::bail!(view.arguments.filter.run.as_deref().map_or(NO_RUN.into(), no_such_run)),
        None => anyhow::bail!("no agent events in {}: {}. {}", name.display(), decoder.skip_reason, how_to_produce()),
    }
}
