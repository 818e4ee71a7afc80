//! What `--follow` shows: each run while it is open, and once more when it ends.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use super::screen::Screen;
use crate::config::ShowArgs;
use crate::engine::FinishedSpans;
use crate::model::span::Span;
use crate::model::time::Time;
use crate::render::{self, Outline, Progress};
use crate::runner::Runner;

/// The least time between two updates. After a slow one, the pause is this many times its length.
const UPDATE_INTERVAL: Duration = Duration::from_millis(100);
const PAUSE_FACTOR: u32 = 4;

#[derive(Default)]
struct OpenRun {
    finished: Vec<Span>,
    open: Vec<Span>,
    /// The latest time in its spans, and the clock's time when that last moved. The two differ in a replay.
    latest: Time,
    changed: Time,
    progress: Progress,
}

impl OpenRun {
    fn outline(&self, now: Time) -> Option<Outline<'_>> {
        Outline::new(&self.finished, &self.open, now.since(self.changed))
    }
}

/// The runs that were over before following began.
#[derive(Default)]
struct Backlog {
    count: u64,
    latest: Option<(Time, Vec<Span>)>,
}

pub struct LiveView<'a> {
    pub arguments: &'a ShowArgs,
    pub screen: Screen,
    runs: BTreeMap<u128, OpenRun>,
    /// Set while the backlog is being read.
    backlog: Option<Backlog>,
    /// Runs that ended before this are not drawn. An old file that grows is read from its start, and gives such runs.
    since: Time,
    /// How much had been read at the last preview; `None` if spans have ended since.
    previewed: Option<u64>,
    next_update: Instant,
    /// The last thing printed was a whole run, which a blank line sets off from what follows.
    after_tree: bool,
    /// How many of the runs that `--run` lets through have ended.
    pub runs_ended: u64,
}

impl<'a> LiveView<'a> {
    pub fn new(arguments: &'a ShowArgs, screen: Screen, since: Time) -> Self {
        Self {
            arguments,
            screen,
            runs: BTreeMap::new(),
            backlog: None,
            since,
            previewed: None,
            next_update: Instant::now(),
            after_tree: false,
            runs_ended: 0,
        }
    }

    pub fn begin_backlog(&mut self) {
        self.backlog = Some(Backlog::default());
    }

    /// Draws the backlog's latest run and what is open. Gives how many runs were left out.
    pub fn end_backlog(&mut self, runner: &Runner) -> io::Result<u64> {
        let Backlog { count, latest } = self.backlog.take().unwrap_or_default();
        if let Some((_, spans)) = latest {
            self.draw(&spans)?;
        }
        self.preview(runner);
        for run in self.runs.values_mut() {
            run.changed = run.changed.min(run.latest);
        }
        self.show_open(true)?;
        Ok(count.saturating_sub(1))
    }

    pub fn take(&mut self, finished: FinishedSpans) -> io::Result<()> {
        for span in finished.history.into_iter().chain(finished.spans) {
            let (trace, end) = (span.trace, span.is_root().then_some(span.end));
            self.previewed = None;
            if self.arguments.filter.has_id(&span) {
                self.runs_ended += u64::from(end.is_some());
                self.runs.entry(trace).or_default().finished.push(span);
            }
            if let Some(end) = end
                && let Some(run) = self.runs.remove(&trace)
            {
                self.end(run, end)?;
            }
        }
        Ok(())
    }

    fn end(&mut self, mut run: OpenRun, end: Time) -> io::Result<()> {
        let wanted = |outline: &Outline| !self.arguments.filter.failed || outline.has_failure();
        let Some(outline) = Outline::finished(&run.finished).filter(wanted) else { return Ok(()) };
        if let Some(backlog) = &mut self.backlog {
            backlog.count += 1;
            if backlog.latest.as_ref().is_none_or(|(latest, _)| *latest <= end) {
                backlog.latest = Some((end, run.finished));
            }
            return Ok(());
        }
        if end < self.since && run.open.is_empty() {
            return Ok(());
        }
        if run.progress.has_begun() {
            let lines = run.progress.advance(&outline, &self.screen.view(), false);
            self.print_steps(lines)?;
        }
        self.draw(&run.finished)
    }

    fn draw(&mut self, spans: &[Span]) -> io::Result<()> {
        self.after_tree = true;
        super::draw(spans, &mut self.screen)
    }

    fn print_steps(&mut self, lines: Vec<render::Line>) -> io::Result<()> {
        if !lines.is_empty() && std::mem::take(&mut self.after_tree) {
            self.screen.separate()?;
        }
        self.screen.print(lines)
    }

    /// Shows the open runs as they are now, if that is due.
    pub fn update(&mut self, runner: &Runner) -> io::Result<()> {
        let began = Instant::now();
        if began < self.next_update {
            return Ok(());
        }
        let is_stale = self.previewed != Some(runner.engine.stats.bytes);
        if is_stale {
            self.preview(runner);
        }
        if is_stale || self.screen.can_redraw {
            self.show_open(false)?;
            self.next_update = began + UPDATE_INTERVAL.max(began.elapsed() * PAUSE_FACTOR);
        }
        Ok(())
    }

    fn preview(&mut self, runner: &Runner) {
        self.previewed = Some(runner.engine.stats.bytes);
        self.runs.values_mut().for_each(|run| run.open.clear());
        for span in runner.engine.preview() {
            if self.arguments.filter.has_id(&span) {
                let run = self.runs.entry(span.trace).or_default();
                if span.end > run.latest {
                    (run.latest, run.changed) = (span.end, Time::now());
                }
                run.open.push(span);
            }
        }
    }

    /// The open runs that the flags pick, the one that was active last first.
    fn picked(&self) -> Vec<(u128, Outline<'_>)> {
        let now = Time::now();
        let mut runs: Vec<(&u128, &OpenRun)> = self.runs.iter().collect();
        runs.sort_by_key(|(_, run)| Reverse(run.changed));
        let outlines = runs.into_iter().filter_map(|(trace, run)| Some((*trace, run.outline(now)?)));
        let wanted = outlines.filter(|(_, outline)| !self.arguments.filter.failed || outline.has_failure());
        wanted.take(if self.arguments.filter.last { 1 } else { usize::MAX }).collect()
    }

    fn show_open(&mut self, present_only: bool) -> io::Result<()> {
        let (traces, outlines): (Vec<u128>, Vec<Outline>) = self.picked().into_iter().unzip();
        if self.screen.can_redraw {
            let (view, height) = self.screen.frame_view();
            let frame = render::frame(&outlines, &view, height);
            return self.screen.redraw(frame);
        }
        let (view, mut lines) = (self.screen.view(), Vec::new());
        for trace in traces.into_iter().rev() {
            if let Some(run) = self.runs.get_mut(&trace)
                && let Some(outline) = Outline::new(&run.finished, &run.open, Duration::ZERO)
            {
                lines.extend(run.progress.advance(&outline, &view, present_only));
            }
        }
        self.print_steps(lines)
    }

    /// Replaces the frame by a whole drawing of each open run.
    pub fn close(&mut self, runner: &Runner) -> io::Result<()> {
        self.preview(runner);
        let view = self.screen.view();
        let trees: Vec<_> = self.picked().iter().rev().map(|(_, outline)| render::waterfall(outline, &view)).collect();
        self.screen.print([])?;
        for tree in trees {
            self.screen.separate()?;
            self.screen.print(tree)?;
        }
        Ok(())
    }
}
