//! `show --follow`: keeps a [`Board`] up to date from files or from a pipe.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::Duration;

use anyhow::Context;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::board::Board;
use super::screen::Screen;
use crate::command::once::HOW_TO_PRODUCE;
use crate::config::{Input, ShowArgs, UsageError};
use crate::log::counted;
use crate::model::time::Time;
use crate::pipeline::{Follower, PipeInput, Pipeline};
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
    let mut board = Board::new(arguments, screen, if pipe.is_some() { Time::default() } else { options.since });
    if options.since == Time::default() && !paths.iter().all(|path| path.is_file()) {
        options.since = Time::now() - LOOK_BACK;
    }
    let mut pipeline = Pipeline::new(roots, options, Store::temporary()?)?;
    // The first signal asks for a last drawing. A second is final.
    let stop = Arc::<AtomicBool>::default();
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, stop.clone())?;
        signal_hook::flag::register(signal, stop.clone())?;
    }
    match pipe {
        Some(path) => follow_pipe(path, &mut pipeline, &mut board, stop),
        None => follow_files(&mut pipeline, &mut board, &stop),
    }
}

fn follow_files(pipeline: &mut Pipeline, board: &mut Board, stop: &AtomicBool) -> anyhow::Result<ExitCode> {
    for path in pipeline.roots().missing() {
        tracing::info!("{} does not exist yet, and is waited for", path.display());
    }
    let (waker, wakes) = sync_channel(1);
    let mut follower = Follower::new(true, move || _ = waker.try_send(()));
    follower.sweep(pipeline);
    board.begin_backlog();
    catch_up(&mut follower, pipeline, board, stop)?;
    let left_out = board.end_backlog(pipeline)?;
    if left_out > 0 {
        tracing::info!("{} not drawn; leave out --follow to see them", counted(left_out, "earlier run"));
    } else if !board.screen.can_redraw {
        tracing::info!("following; Ctrl-C stops");
    }
    while !stop.load(Ordering::Relaxed) {
        if board.screen.is_closed() {
            return Ok(ExitCode::SUCCESS);
        }
        _ = wakes.recv_timeout(follower.idle_time().min(TICK));
        follower.refresh(pipeline);
        catch_up(&mut follower, pipeline, board, stop)?;
        board.update(pipeline)?;
    }
    board.close(pipeline)?;
    Ok(ExitCode::SUCCESS)
}

fn catch_up(
    follower: &mut Follower,
    pipeline: &mut Pipeline,
    board: &mut Board,
    stop: &AtomicBool,
) -> anyhow::Result<()> {
    while !stop.load(Ordering::Relaxed) && pipeline.read_next(Time::now()) {
        board.take(pipeline.harvest())?;
        pipeline.shed()?;
    }
    follower.settle(pipeline);
    Ok(board.take(pipeline.harvest())?)
}

/// Ctrl-C reaches the agent too, so the pipe is read until it ends or falls silent.
fn follow_pipe(
    path: &Path,
    pipeline: &mut Pipeline,
    board: &mut Board,
    stop: Arc<AtomicBool>,
) -> anyhow::Result<ExitCode> {
    let name = if path == Path::new("-") { Path::new("standard input") } else { path };
    let unreadable = || format!("cannot read {}", name.display());
    let chunks = pipe::pump(pipe::open(path).with_context(unreadable)?, None, stop.clone());
    let mut input = PipeInput::new(name, None);
    loop {
        if board.screen.is_closed() {
            return Ok(ExitCode::SUCCESS);
        }
        match chunks.recv_timeout(TICK) {
            Ok(chunk) => pipeline.feed(&mut input, Some(&chunk.with_context(unreadable)?), Time::now()),
            Err(RecvTimeoutError::Timeout) => pipeline.end_resting_runs(Time::now()),
            Err(RecvTimeoutError::Disconnected) => break,
        }
        board.take(pipeline.harvest())?;
        pipeline.shed()?;
        board.update(pipeline)?;
    }
    pipeline.feed(&mut input, None, Time::now());
    board.take(pipeline.harvest())?;
    pipeline.finish(|harvest, _| Ok(board.take(harvest)?))?;
    board.close(pipeline)?;
    match input.bookmark.format {
        _ if board.runs_ended > 0 || stop.load(Ordering::Relaxed) => Ok(ExitCode::SUCCESS),
        Some(_) => anyhow::bail!(board.arguments.run.as_deref().map_or(super::NO_RUN.into(), super::no_such_run)),
        None => anyhow::bail!("no agent events in {}: {}. {HOW_TO_PRODUCE}", name.display(), input.bookmark.unread),
    }
}
