//! Reads an input once, to its end, for the commands that keep no state.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::agents::how_to_produce;
use crate::config::Input;
use crate::framing::SkipReason;
use crate::log::counted;
use crate::model::time::Time;
use crate::runner::{Flow, Next, PipeInput, Runner};
use crate::source::{MatchKind, Role, pipe};
use crate::store::Store;

/// Work that takes longer than this gets a progress bar.
const PROGRESS_AFTER: Duration = Duration::from_millis(500);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
const MAX_FILES_NAMED: usize = 5;

pub struct Reading {
    pub runner: Runner,
    pipes: Vec<PathBuf>,
    names: String,
    /// Set to stop reading pipes once they fall silent.
    pub stop: Arc<AtomicBool>,
    /// An input was missing or gave nothing. Each has been reported.
    failed: bool,
    found_any: bool,
}

impl Reading {
    pub fn new(Input { paths, roots, options }: Input) -> anyhow::Result<Self> {
        let names = paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
        let pipes = paths.into_iter().filter(|path| pipe::is_pipe(path)).collect();
        let runner = Runner::new(roots, options, Store::temporary()?)?;
        Ok(Self { runner, pipes, names, stop: Arc::default(), failed: false, found_any: false })
    }

    pub fn has_pipes(&self) -> bool {
        !self.pipes.is_empty()
    }

    /// Has `take` take the spans after each round, and copies pipes to `tee`. Gives whether all was read and copied.
    pub fn read_all(
        &mut self,
        mut tee: Option<pipe::Tee>,
        mut take: impl FnMut(&mut Runner, Flow) -> anyhow::Result<()>,
    ) -> anyhow::Result<bool> {
        let tee_failed = tee.as_ref().map(|tee| tee.failed.clone()).unwrap_or_default();
        for path in self.runner.roots().missing() {
            tracing::error!("{} does not exist; name a file, a folder or a quoted glob", path.display());
            self.failed = true;
        }
        for path in std::mem::take(&mut self.pipes) {
            let (name, input) = open_pipe(&path, tee.take(), &self.stop)?;
            self.runner.set_pipe(input);
            self.run(&mut take)?;
            let decoder = self.runner.take_pipe().map(|pipe| pipe.decoder).unwrap_or_default();
            if decoder.format.is_some() || decoder.skip_reason == SkipReason::Otlp {
                self.found_any = true;
            } else {
                self.report_unread(name, decoder.skip_reason);
            }
        }
        self.runner.expect_no_more();
        self.runner.scan();
        let (total, mut progress) = (self.runner.unread_bytes(), None);
        let mut next_progress = Instant::now() + PROGRESS_AFTER;
        self.runner.run(Next::Read, |runner, _| {
            if Instant::now() > next_progress {
                let bar = progress.get_or_insert_with(|| progress_bar(total));
                if !bar.is_hidden() {
                    bar.set_position(total.saturating_sub(runner.unread_bytes()).max(bar.position()));
                }
                next_progress = Instant::now() + PROGRESS_INTERVAL;
            }
            hand_over(runner, Flow::Busy, &mut take)
        })?;
        progress.inspect(ProgressBar::finish_and_clear);
        self.report();
        Ok(!self.failed && !tee_failed.load(Ordering::Relaxed) && self.runner.engine.stats.unreadable == 0)
    }

    /// Hands on the spans of what the runner has been given.
    pub fn run(&mut self, mut take: impl FnMut(&mut Runner, Flow) -> anyhow::Result<()>) -> anyhow::Result<()> {
        self.runner.run(Next::Read, |runner, flow| hand_over(runner, flow, &mut take))
    }

    fn report_unread(&mut self, path: &Path, why: SkipReason) {
        tracing::error!("no agent events in {}: {why}. {}", path.display(), how_to_produce());
        self.failed = true;
    }

    fn report(&mut self) {
        let (mut passed_over, mut old) = (Vec::new(), 0);
        for file in self.runner.files().filter(|file| file.match_kind > MatchKind::Companion) {
            let sent_on = file.decoder.skip_reason == SkipReason::Otlp && file.match_kind == MatchKind::Named;
            if file.decoder.format.is_some() || sent_on {
                self.found_any = true;
            } else if file.modified < self.runner.since() || file.role == Role::Database && file.inner.is_some() {
                old += 1;
            } else if file.role != Role::Child && !self.runner.is_unreadable(&file.path)
                || file.match_kind == MatchKind::Named
            {
                passed_over.push((file.match_kind, file.decoder.skip_reason, file.path.clone()));
            }
        }
        passed_over.sort_by(|a, b| b.cmp(a));
        let named = passed_over.iter().take_while(|(kind, ..)| *kind == MatchKind::Named).count();
        for (_, why, path) in passed_over.iter().take(if self.found_any { named } else { named.max(MAX_FILES_NAMED) }) {
            if !self.runner.is_unreadable(path) {
                self.report_unread(path, *why);
            }
        }
        if !self.found_any && !self.failed && self.runner.engine.stats.unreadable == 0 {
            match old {
                0 => tracing::error!(
                    "no agent events in {}: there are no files to read. {}",
                    self.names,
                    how_to_produce()
                ),
                _ => tracing::error!(
                    "no agent events in {}: passed over {} as too old; try a longer --since",
                    self.names,
                    counted(old, "file")
                ),
            }
            self.failed = true;
        }
        self.report_skipped_lines();
    }

    pub fn report_skipped_lines(&self) {
        let lines = self.runner.engine.stats.lines;
        if lines.malformed + lines.oversized > 0 {
            tracing::warn!("skipped {} in all", counted(lines.malformed + lines.oversized, "line"));
        }
    }
}

fn hand_over(
    runner: &mut Runner,
    flow: Flow,
    take: &mut impl FnMut(&mut Runner, Flow) -> anyhow::Result<()>,
) -> anyhow::Result<Next> {
    take(runner, flow)?;
    runner.evict_idle().map(|()| Next::Read)
}

/// Gives the pipe's name for messages, too.
pub fn open_pipe<'a>(
    path: &'a Path,
    tee: Option<pipe::Tee>,
    stop: &Arc<AtomicBool>,
) -> anyhow::Result<(&'a Path, PipeInput)> {
    let name = if path.as_os_str() == "-" { Path::new("standard input") } else { path };
    let file = pipe::open(path).map_err(|error| anyhow::anyhow!("cannot read {}: {error}", name.display()))?;
    let written = file.metadata().ok().filter(|metadata| metadata.is_file()).and_then(|file| file.modified().ok());
    Ok((name, PipeInput::new(name, written.map(Time::from), pipe::read_in_thread(file, tee, stop.clone()))))
}

/// It draws itself only on a terminal.
fn progress_bar(total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {percent}%, {eta} left");
    ProgressBar::new(total).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}
