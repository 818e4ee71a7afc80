//! Reads an input as whole runs, and lets through those that the flags of `show` and `stats` pick.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::oneshot::Reading;
use crate::config::{Input, RunFilter};
use crate::model::event::Ending;
use crate::model::span::Span;
use crate::model::time::Time;
use crate::render;

pub const NO_RUN: &str = "no agent events: the input has only bookkeeping lines, and no run";
/// An unfinished run whose last line is this recent is taken to be running.
const STILL_AT_WORK: Duration = Duration::from_secs(600);

/// What became of reading.
#[derive(Default)]
pub struct Tally {
    /// No input was missing or unreadable.
    pub all_read: bool,
    /// Files were passed over for `--since`.
    pub has_older_files: bool,
    /// How many runs `--run` and the times let through.
    pub candidates: u64,
    runs: u64,
    runs_with_id: u64,
    has_otlp: bool,
}

/// Gives `take` the spans of each run that `filter` and `is_recent` pick. The root is the last of them.
pub fn read(
    input: Input,
    filter: &RunFilter,
    is_recent: impl Fn(&Span) -> bool,
    mut take: impl FnMut(Vec<Span>),
) -> anyhow::Result<Tally> {
    let (mut reading, mut tally) = (Reading::new(input)?, Tally::default());
    let until = filter.until.map_or(Time::MAX, |until| until.time());
    // A pipe that has closed will bring no more.
    let may_grow = !reading.has_pipes();
    let mut open = BTreeMap::<u128, Vec<Span>>::new();
    let (mut ended, mut cut_off) = (FxHashSet::default(), FxHashSet::default());
    let mut latest: Option<((Time, u128), Vec<Span>)> = None;
    let all_read = reading.read_all(None, |runner, _| {
        let finished = runner.take_finished();
        tally.has_otlp |= !finished.requests.is_empty();
        cut_off.extend(finished.cut_off);
        for span in finished.history.into_iter().chain(finished.spans) {
            tally.runs += u64::from(span.is_root());
            // A copy of a file gives the same runs again.
            if !filter.has_id(&span) || ended.contains(&span.trace) {
                continue;
            }
            if !span.is_root() {
                open.entry(span.trace).or_default().push(span);
                continue;
            }
            let (mut spans, key) = (open.remove(&span.trace).unwrap_or_default(), (span.start, span.trace));
            ended.insert(span.trace);
            tally.runs_with_id += 1;
            if span.start >= until || !is_recent(&span) {
                continue;
            }
            tally.candidates += 1;
            let is_running = may_grow && cut_off.contains(&span.id) && is_about_now(span.end);
            spans.push(span);
            for span in spans.iter_mut().filter(|span| is_running && cut_off.contains(&span.id)) {
                span.ending = Ending::Running;
            }
            match filter.last {
                _ if filter.failed && !render::has_failure(&spans) => {}
                true if latest.as_ref().is_some_and(|(latest, _)| *latest > key) => {}
                true => latest = Some((key, spans)),
                false => take(spans),
            }
        }
        Ok(())
    })?;
    latest.into_iter().for_each(|(_, spans)| take(spans));
    let since = reading.runner.since();
    Ok(Tally { all_read, has_older_files: reading.runner.files().any(|file| file.modified < since), ..tally })
}

/// A time far ahead comes from a wrong clock, and says nothing of now.
fn is_about_now(time: Time) -> bool {
    let now = Time::now();
    now.since(time).max(time.since(now)) < STILL_AT_WORK
}

impl Tally {
    /// Whether the input had runs, and the one that `--run` names. If not, it says so.
    pub fn check(&self, filter: &RunFilter) -> bool {
        if self.has_otlp {
            tracing::warn!("this reads agents' own events, not OTLP; `tailspan export` sends such a file to a backend");
        }
        match &filter.run {
            _ if self.runs == 0 && self.all_read && !self.has_otlp && !self.has_older_files => {
                tracing::error!("{NO_RUN}")
            }
            Some(id) if self.runs > 0 && self.runs_with_id == 0 => tracing::error!("{}", no_such_run(id)),
            _ => {}
        }
        self.runs_with_id > 0
    }

    /// What to say where no run was picked.
    pub fn nothing_picked(&self) -> String {
        match self.candidates {
            0 => "No run in that time.".to_owned(),
            runs => format!("Nothing failed in {}.", crate::log::counted(runs, "run")),
        }
    }
}

pub fn no_such_run(id: &str) -> String {
    format!("no run's trace id starts with {id}; without --run, `tailspan show` gives the ids")
}
