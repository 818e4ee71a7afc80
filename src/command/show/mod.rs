//! `tailspan show`: draws runs in the terminal, or lists them where there are many.

mod board;
mod follow;
mod pick;
mod screen;

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use super::oneshot::Reading;
use crate::config::{Environment, ShowArgs};
use crate::log::counted;
use crate::model::span::Span;
use crate::model::time::Time;
use crate::render::{self, Listing, Outline};
use pick::{Picked, Picker};
use screen::Screen;

const NO_RUN: &str = "no agent events: the input has only bookkeeping lines, and no run";
/// A run that was heard from this lately is more likely unfinished than dead.
const STILL_AT_WORK: Duration = Duration::from_secs(600);

pub fn run(arguments: &ShowArgs, environment: &Environment) -> anyhow::Result<ExitCode> {
    let input = arguments.selection.input_to_view(&arguments.paths, &arguments.common, environment)?;
    let mut screen = Screen::new(arguments.full, environment);
    if arguments.follow {
        return follow::run(arguments, input, screen);
    }
    let further_back = further_back(input.options.since);
    let (mut reading, mut picker) = (Reading::new(input)?, Picker::new(arguments));
    let (is_piped, mut otlp) = (reading.has_pipes(), false);
    let all_read = reading.read_all(None, |finished, _| {
        otlp |= !finished.requests.is_empty();
        finished.history.into_iter().chain(finished.spans).for_each(|span| picker.add(span));
        Ok(())
    })?;
    if otlp {
        tracing::warn!("show draws agents' own events, not OTLP; `tailspan export` sends such a file to a backend");
    }
    let since = reading.runner.since();
    let has_older = reading.runner.files().any(|file| file.modified < since);
    let further_back = further_back.filter(|_| has_older);

    let picked = picker.finish();
    let shown = match &arguments.run {
        _ if picked.runs_read == 0 => {
            if all_read && !otlp && !has_older {
                tracing::error!("{NO_RUN}");
            }
            false
        }
        Some(id) if picked.runs_with_id == 0 => {
            tracing::error!("{}", no_such_run(id));
            false
        }
        Some(id) if picked.listings.len() > 1 => {
            report_ambiguity(id, &picked.listings);
            false
        }
        _ => present(&picked, &mut screen).map(|()| true)?,
    };
    let is_recent = |time: Time| Time::now().since(time) < STILL_AT_WORK;
    let at_work = picked.listings.iter().filter(|run| run.cut_off_at.is_some_and(is_recent)).count();
    if shown && at_work > 0 && !is_piped {
        tracing::info!("{} may still be at work; add --follow to watch", counted(at_work as u64, "incomplete run"));
    }
    if let Some(hint) = further_back.filter(|_| picked.drawn.is_empty()) {
        tracing::info!("{hint}");
    }
    Ok(if shown && all_read { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn present(picked: &Picked, screen: &mut Screen) -> io::Result<()> {
    let view = screen.view();
    if picked.listings.is_empty() {
        return screen.print(view.remark(&format!("Nothing failed in {}.", counted(picked.runs_with_id, "run"))));
    }
    if picked.drawn.is_empty() {
        screen.print(render::list(&picked.listings, &view))?;
        screen.separate()?;
        let count = counted(picked.listings.len() as u64, "run");
        return screen.print(view.remark(&format!("{count}. Pick with --run ID, --last or --failed.")));
    }
    picked.drawn.iter().try_for_each(|spans| draw(spans, screen))
}

fn draw(spans: &[Span], screen: &mut Screen) -> io::Result<()> {
    let Some(outline) = Outline::finished(spans) else { return Ok(()) };
    screen.separate()?;
    screen.print(render::waterfall(&outline, &screen.view()))
}

fn no_such_run(id: &str) -> String {
    format!("no run's trace id starts with {id}; without --run, `tailspan show` gives the ids")
}

fn report_ambiguity(id: &str, runs: &[Listing]) {
    const MAX_NAMED: usize = 5;
    let ids: Vec<String> = runs.iter().take(MAX_NAMED).map(|run| format!("{:032x}", run.trace)).collect();
    let more = if runs.len() > MAX_NAMED { " and others" } else { "" };
    tracing::error!("{} runs' trace ids start with {id}: {}{more}; give more of the id", runs.len(), ids.join(", "));
}

/// How to see what `since` has left out.
fn further_back(since: Time) -> Option<String> {
    const DAY: u64 = 24 * 3600;
    let seconds =
        Some(since).filter(|since| *since != Time::default()).map(|since| Time::now().since(since))?.as_secs();
    let window = if seconds / 60 == DAY / 60 {
        "24 hours".to_owned()
    } else {
        humantime::format_duration(Duration::from_secs(seconds)).to_string()
    };
    let days = (4 * seconds / DAY).max(30);
    Some(format!("only the last {window} were read; look further back with --since {days}d"))
}
