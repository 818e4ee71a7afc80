//! Reads an input once, to its end, for the commands that keep no state.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::agents::Unread;
use crate::config::Input;
use crate::log::counted;
use crate::model::time::Time;
use crate::pipeline::{Harvest, PipeInput, Pipeline};
use crate::source::{Reach, Role, pipe};
use crate::store::Store;

/// How often a silent pipe is looked at.
const TICK: Duration = Duration::from_millis(100);
/// Work that takes longer than this gets a progress bar.
const PROGRESS_AFTER: Duration = Duration::from_millis(500);
const MAX_FILES_NAMED: usize = 5;
pub const HOW_TO_PRODUCE: &str = "tailspan reads the output of `claude -p --output-format stream-json --verbose`, \
    the transcripts in ~/.claude/projects, and Axon's logs";

/// Whether more is to come at once. If not, what has been gathered should go out now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Busy,
    Paused,
}

pub struct Reading {
    pub pipeline: Pipeline,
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
        let pipeline = Pipeline::new(roots, options, Store::temporary()?)?;
        Ok(Self { pipeline, pipes, names, stop: Arc::default(), failed: false, found_any: false })
    }

    pub fn has_pipes(&self) -> bool {
        !self.pipes.is_empty()
    }

    /// Hands all spans of the input to `take`, after copying pipes to `tee`. Gives whether all was read and copied.
    pub fn read_all(
        &mut self,
        mut tee: Option<pipe::Tee>,
        mut take: impl FnMut(Harvest, Flow) -> anyhow::Result<()>,
    ) -> anyhow::Result<bool> {
        let tee_failed = tee.as_ref().map(|tee| tee.failed.clone()).unwrap_or_default();
        for path in self.pipeline.roots().missing() {
            tracing::error!("{} does not exist; name a file, a folder or a quoted glob", path.display());
            self.failed = true;
        }
        for path in std::mem::take(&mut self.pipes) {
            let name = if path.as_os_str() == "-" { Path::new("standard input") } else { &path };
            let file = pipe::open(&path).map_err(|error| anyhow::anyhow!("cannot read {}: {error}", name.display()))?;
            let written = file
                .metadata()
                .ok()
                .filter(|metadata| metadata.is_file())
                .and_then(|metadata| metadata.modified().ok());
            let mut input = PipeInput::new(name, written.map(Time::from));
            self.read_pipe(&mut input, &pipe::pump(file, tee.take(), self.stop.clone()), &mut take)?;
            if input.bookmark.format.is_some() || input.bookmark.unread == Unread::Otlp {
                self.found_any = true;
            } else {
                self.report_unread(name, input.bookmark.unread);
            }
        }
        self.pipeline.expect_no_more();
        self.pipeline.scan(Time::now(), |_| {});
        let (total, began, mut progress) = (self.pipeline.unread_bytes(), Instant::now(), None);
        self.pipeline.finish(|harvest, tally| {
            if began.elapsed() > PROGRESS_AFTER {
                progress.get_or_insert_with(|| progress_bar(total)).set_position(tally.bytes);
            }
            take(harvest, Flow::Busy)
        })?;
        progress.inspect(ProgressBar::finish_and_clear);
        self.report();
        Ok(!self.failed && !tee_failed.load(Ordering::Relaxed) && self.pipeline.tally().unreadable == 0)
    }

    pub fn read_pipe(
        &mut self,
        input: &mut PipeInput,
        chunks: &Receiver<io::Result<Vec<u8>>>,
        take: &mut impl FnMut(Harvest, Flow) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut flow = Flow::Paused;
        loop {
            flow = match chunks.recv_timeout(if flow == Flow::Busy { Duration::from_millis(2) } else { TICK }) {
                Ok(chunk) => {
                    self.pipeline.feed(input, Some(&chunk?), Time::now());
                    Flow::Busy
                }
                Err(RecvTimeoutError::Timeout) => {
                    self.pipeline.end_resting_runs(Time::now());
                    Flow::Paused
                }
                Err(RecvTimeoutError::Disconnected) => break,
            };
            take(self.pipeline.harvest(), flow)?;
            self.pipeline.shed()?;
        }
        self.pipeline.feed(input, None, Time::now());
        take(self.pipeline.harvest(), Flow::Paused)
    }

    fn report_unread(&mut self, path: &Path, why: Unread) {
        tracing::error!("no agent events in {}: {why}. {HOW_TO_PRODUCE}", path.display());
        self.failed = true;
    }

    fn report(&mut self) {
        let (mut passed_over, mut old) = (Vec::new(), 0);
        for file in self.pipeline.files().filter(|file| file.reach > Reach::Companion) {
            let sent_on = file.bookmark.unread == Unread::Otlp && file.reach == Reach::Named;
            if file.bookmark.format.is_some() || sent_on {
                self.found_any = true;
            } else if file.modified < self.pipeline.since() {
                old += 1;
            } else if file.role != Role::Subagent && !self.pipeline.is_unreadable(&file.path)
                || file.reach == Reach::Named
            {
                passed_over.push((file.reach, file.bookmark.unread, file.path.clone()));
            }
        }
        passed_over.sort_by(|a, b| b.cmp(a));
        let named = passed_over.iter().take_while(|(reach, ..)| *reach == Reach::Named).count();
        for (_, why, path) in passed_over.iter().take(if self.found_any { named } else { named.max(MAX_FILES_NAMED) }) {
            if !self.pipeline.is_unreadable(path) {
                self.report_unread(path, *why);
            }
        }
        if !self.found_any && !self.failed && self.pipeline.tally().unreadable == 0 {
            match old {
                0 => tracing::error!("no agent events in {}: there are no files to read. {HOW_TO_PRODUCE}", self.names),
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
        let lines = self.pipeline.tally().lines;
        if lines.malformed + lines.oversized > 0 {
            tracing::warn!("skipped {} in all", counted(lines.malformed + lines.oversized, "line"));
        }
    }
}

/// It draws itself only on a terminal.
fn progress_bar(total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left");
    ProgressBar::new(total).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}
