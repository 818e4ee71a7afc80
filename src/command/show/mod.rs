//! `tailspan show`: draws runs in the terminal, or lists them where there are many.

mod follow;
mod live_view;
mod pick;
mod screen;

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use super::runs;
use crate::config::{Environment, ShowArgs, When};
use crate::log::counted;
use crate::model::span::Span;
use crate::model::time::Time;
use crate::render::{self, Detail, Listing, Outline, SortKey};
use pick::Picked;
pub use screen::Screen;

pub fn run(arguments: &ShowArgs, environment: &Environment) -> anyhow::Result<ExitCode> {
    let mut input = arguments.selection.input_to_view(&arguments.paths, &arguments.common, environment)?;
    let mut screen = Screen::new(environment);
    screen.detail = Detail { full: arguments.full, agents_only: arguments.agents_only };
    if arguments.follow {
        return follow::run(arguments, input, screen);
    }
    let (filter, since) = (&arguments.filter, arguments.selection.since);
    if let (None, Some(until)) = (since, filter.until) {
        // With no path, the hours that are read end at `until`.
        input.options.since = input.options.since - Time::now().since(until.time());
    }
    let further_back = further_back(input.options.since).filter(|_| !matches!(since, Some(When::At(_))));
    // A duration picks whole conversations, and a time the runs in them too.
    let is_recent = |root: &Span| !matches!(since, Some(When::At(since)) if root.end < since);
    let mut picked = Picked::new(arguments);
    let tally = runs::read(input, filter, is_recent, |spans| picked.add(spans))?;

    let sort = arguments.sort.unwrap_or(SortKey::Start);
    Listing::sort(&mut picked.listings, sort);
    let (drawn, listings, view) = (picked.take_drawn(), picked.listings, screen.view());
    let is_found = tally.check(filter) && is_unambiguous(filter.run.as_deref(), &listings);
    if is_found && arguments.json {
        screen.print_json(&listings.iter().map(Listing::json).collect::<Vec<_>>())?;
    } else if is_found {
        match (listings.is_empty(), drawn.is_empty()) {
            (true, _) => screen.print(view.remark(&tally.nothing_picked()))?,
            (false, true) => screen.print(render::list(&listings, sort, &view))?,
            (false, false) => drawn.iter().try_for_each(|spans| draw(spans, &mut screen))?,
        }
    }
    let running = listings.iter().filter(|run| run.is_running()).count();
    if is_found && running > 0 {
        tracing::info!("{} still at work; add --follow to watch", counted(running as u64, "run"));
    }
    if let Some(hint) = further_back.filter(|_| tally.has_older_files && drawn.is_empty()) {
        tracing::info!("{hint}");
    }
    Ok(if is_found && tally.all_read { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn draw(spans: &[Span], screen: &mut Screen) -> io::Result<()> {
    let Some(outline) = Outline::finished(spans) else { return Ok(()) };
    screen.separate()?;
    screen.print(render::waterfall(&outline, &screen.view()))
}

/// Says so if the id of `--run` fits several runs.
fn is_unambiguous(id: Option<&str>, runs: &[Listing]) -> bool {
    const MAX_NAMED: usize = 5;
    let Some(id) = id.filter(|_| runs.len() > 1) else { return true };
    let ids: Vec<String> = runs.iter().take(MAX_NAMED).map(|run| format!("{:032x}", run.trace)).collect();
    let more = if runs.len() > MAX_NAMED { " and others" } else { "" };
    tracing::error!("{} runs' trace ids start with {id}: {}{more}; give more of the id", runs.len(), ids.join(", "));
    false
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
