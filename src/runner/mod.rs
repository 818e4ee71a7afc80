//! The one loop from files and pipes to finished spans. It does the engine's I/O and reads the clock for it.
//! The commands differ in what they feed it, in what they do after each round, and in when they stop.

mod file_source;
mod follow;
mod idle_files;
mod labels;
mod parse_ahead;
mod pipe;
mod placement;
mod read_ahead;
mod redetect;
mod save;
mod scan;
mod schedule;
mod threads;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use follow::Follower;
use idle_files::IdleFileIndex;
pub use labels::Labels;
use parse_ahead::ParseAhead;
pub use pipe::PipeInput;
use read_ahead::ReadAhead;

use crate::agents::{Agent, Format};
use crate::engine::{Engine, FinishedSpans};
use crate::model::content::Policy;
use crate::model::price::Prices;
use crate::model::span::Span;
use crate::model::time::Time;
use crate::source::{FileId, Files, Roots};
use crate::store::Store;

/// What is found at the very first start is history if it has been untouched for this long.
const HISTORY_AGE: Duration = Duration::from_secs(300);
/// Bounds a round in which many conversations end and few bytes are read.
const MAX_STEPS_PER_ROUND: usize = 512;

#[derive(Default)]
pub struct Options {
    pub policy: Policy,
    pub prices: Prices,
    pub format: Option<&'static Format>,
    /// The agents whose files are read, if not all.
    pub agents: Vec<&'static Agent>,
    pub labels: Labels,
    /// Files last written before this are passed over, until they are written again.
    pub since: Time,
    pub idle_timeout: Option<Duration>,
    /// Spans need no events.
    pub omits_events: bool,
}

/// Whether more is to come at once. If not, what has been gathered should go out now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Busy,
    Paused,
}

/// What a command wants after a round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Read,
    /// Read, and come back within this time even if there is nothing to read.
    ReadWithin(Duration),
    /// Read nothing, and come back when woken, or else after this time.
    Pause(Duration),
    Stop,
}

pub type PrepareSpans = Arc<dyn Fn(&mut [Span]) + Send + Sync>;

/// What is read, and how. Helpers share it.
struct Settings {
    roots: Roots,
    labels: Labels,
    forced_format: Option<&'static Format>,
    agents: Vec<&'static Agent>,
    since: Time,
    idle_timeout: Option<Duration>,
}

/// Only a helper of [`ReadAhead`] has another `S`.
pub struct Runner<S = Store> {
    pub engine: Engine,
    pub store: S,
    /// How much is read in a round, if there is that much.
    pub round_bytes: u64,
    /// What a helper does to its spans before they go to the main thread.
    pub prepare_spans: Option<PrepareSpans>,
    settings: Arc<Settings>,
    files: Files,
    idle_files: IdleFileIndex,
    read_ahead: ReadAhead,
    /// `None` in a helper, and with one core.
    parse_ahead: Option<ParseAhead>,
    unpackers: file_source::compressed::Unpackers,
    pipe: Option<PipeInput>,
    follower: Option<Box<Follower>>,
    wakes: (SyncSender<()>, Receiver<()>),
    /// When the state directory was first used, for a daemon.
    first_start: Option<Time>,
    /// Main files to be read again even if they do not change.
    revisits: BTreeMap<FileId, Time>,
    deleted_pod_logs: BTreeSet<FileId>,
    /// The hashes of the paths that were reported as unreadable, so that each is named once.
    reported: BTreeSet<u64>,
    /// When the last commit was, and how many lines had been used by then.
    last_commit: Option<(Instant, u64)>,
}

impl<S> Runner<S> {
    fn with(settings: Arc<Settings>, engine: Engine, store: S) -> Self {
        Self {
            engine,
            store,
            round_bytes: 1,
            prepare_spans: None,
            settings,
            files: Files::default(),
            idle_files: IdleFileIndex::default(),
            read_ahead: ReadAhead::default(),
            parse_ahead: None,
            unpackers: Vec::new(),
            pipe: None,
            follower: None,
            wakes: sync_channel(1),
            first_start: None,
            revisits: BTreeMap::new(),
            deleted_pod_logs: BTreeSet::new(),
            reported: BTreeSet::new(),
            last_commit: None,
        }
    }

    /// Has the next [`Runner::save`] commit, whatever has changed.
    pub fn expect_commit(&mut self) {
        self.last_commit = None;
    }
}

impl Runner {
    /// Carries on from whatever `store` holds.
    pub fn new(roots: Roots, options: Options, store: Store) -> anyhow::Result<Self> {
        let Options { policy, prices, format, agents, labels, since, idle_timeout, omits_events } = options;
        let mut engine = Engine::new(policy, prices, idle_timeout);
        if omits_events {
            engine.omit_events();
        }
        for (key, mut conversation) in store.open_conversations()? {
            let main = conversation.file.and_then(|main| store.file(main).ok());
            conversation.resource = main.and_then(|main| labels.of(&main.path));
            engine.conversations.restore(key, conversation);
        }
        let settings = Settings { roots, labels, forced_format: format, agents, since, idle_timeout };
        let mut runner = Self::with(settings.into(), engine, store);
        runner.reset_threads();
        runner.restore_files()?;
        Ok(runner)
    }

    /// Leaves no thread or buffer for a backlog, so that an idle daemon has none. They start on demand.
    fn reset_threads(&mut self) {
        (self.read_ahead, self.parse_ahead) = (ReadAhead::default(), (threads::count() > 0).then(ParseAhead::default));
    }

    /// Reads in rounds, and calls `after_round` after each. It ends when that says so, or else when all is read
    /// and no files are followed. `next` says how the first round goes.
    pub fn run(
        &mut self,
        mut next: Next,
        mut after_round: impl FnMut(&mut Self, Flow) -> anyhow::Result<Next>,
    ) -> anyhow::Result<()> {
        loop {
            self.refresh();
            let flow = if matches!(next, Next::Pause(_)) { Flow::Paused } else { self.read_round()? };
            let was_paused = matches!(next, Next::Pause(_));
            next = after_round(self, flow)?;
            let longest_sleep = match next {
                Next::Stop => return Ok(()),
                Next::Pause(time) => time,
                _ if was_paused || flow == Flow::Busy || self.pipe.as_ref().is_some_and(PipeInput::is_open) => continue,
                _ if self.follower.is_none() => return Ok(()),
                Next::ReadWithin(time) => time,
                Next::Read => Duration::MAX,
            };
            let idle_time = self.follower.as_ref().map_or(Duration::MAX, |follower| follower.idle_time());
            _ = self.wakes.1.recv_timeout(longest_sleep.min(idle_time));
        }
    }

    fn read_round(&mut self) -> anyhow::Result<Flow> {
        if self.pipe.as_ref().is_some_and(PipeInput::is_open) {
            return self.read_pipe();
        }
        let (now, until) = (Time::now(), self.engine.stats.bytes + self.round_bytes);
        let mut is_exhausted = false;
        for _ in 0..MAX_STEPS_PER_ROUND {
            is_exhausted = !(self.read_next(now) || self.engine.input_is_whole && self.end_next(now));
            if is_exhausted || self.engine.stats.bytes >= until {
                break;
            }
        }
        if is_exhausted {
            self.reset_threads();
        }
        let has_more = self.follower.is_some() && self.end_silent_runs(Time::now());
        Ok(if is_exhausted && !has_more && !self.has_unread() { Flow::Paused } else { Flow::Busy })
    }

    /// A function that ends the loop's sleep, from any thread.
    pub fn waker(&self) -> impl Fn() + Send + Sync + Clone + 'static {
        let sender = self.wakes.0.clone();
        move || _ = sender.try_send(())
    }

    /// For a daemon: rotated parts that were written since its `first_start` are read, wherever they are.
    pub fn set_first_start(&mut self, first_start: Time) {
        (self.first_start, self.files.parts_since) = (Some(first_start), Some(first_start));
    }

    /// Marks what the first scan of a new state directory found.
    pub fn mark_history(&mut self, now: Time) {
        let old = self.files.iter().filter(|(_, file)| file.modified + HISTORY_AGE <= now).map(|(id, _)| id);
        for id in old.collect::<Vec<FileId>>() {
            if let Some(file) = self.files.get_mut(id) {
                file.history_until = file.size;
            }
        }
    }

    /// From now on the input is taken to be whole: a last line needs no newline, no file is waited for, and what
    /// is open once all is read is ended.
    pub fn expect_no_more(&mut self) {
        self.engine.input_is_whole = true;
        for file in std::mem::take(&mut self.revisits).into_keys() {
            self.files.enqueue(file);
        }
    }

    pub fn has_unread(&self) -> bool {
        !self.files.queue.is_empty()
    }

    pub fn take_finished(&mut self) -> FinishedSpans {
        std::mem::take(&mut self.engine.finished)
    }
}
