//! Keeps the pipeline up to date with files as they change. Polling is the truth; notifications make it prompt.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use super::Pipeline;
use super::scan::Walk;
use crate::agents::Layout;
use crate::model::time::Time;
use crate::source::{FileId, Notifier, Reach};

/// How often the files that were written lately are polled, and for how long.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const RECENT: Duration = Duration::from_secs(60);
/// The pause between sweeps of all files is this many times the length of one, within bounds.
const SWEEP_PAUSE_FACTOR: u32 = 1_200;
const POLLING_PAUSE_FACTOR: u32 = 120;
const MIN_SWEEP_PAUSE: Duration = Duration::from_millis(500);
const MAX_SWEEP_PAUSE: Duration = Duration::from_secs(60);
/// The least time between two looks for silent runs.
const SILENCE_INTERVAL: Duration = Duration::from_millis(100);

pub struct Follower {
    notifier: Notifier,
    pause_factor: u32,
    next_poll: Instant,
    next_sweep: Instant,
    next_silence: Instant,
    /// The shortest time that a sweep has taken lately. A sweep that had work to do says little of the next.
    sweep_cost: Option<Duration>,
}

impl Follower {
    /// `wake` is called from another thread when [`Self::refresh`] has something to do.
    pub fn new(notifications: bool, wake: impl Fn() + Send + 'static) -> Self {
        let now = Instant::now();
        Self {
            notifier: Notifier::new(notifications, wake),
            pause_factor: if notifications { SWEEP_PAUSE_FACTOR } else { POLLING_PAUSE_FACTOR },
            next_poll: now,
            next_sweep: now,
            next_silence: now,
            sweep_cost: None,
        }
    }

    /// How long the caller may sleep if nothing wakes it.
    pub fn idle_time(&self) -> Duration {
        self.next_poll.min(self.next_sweep).saturating_duration_since(Instant::now())
    }

    /// Queues the files that have changed.
    pub fn refresh(&mut self, pipeline: &mut Pipeline) {
        let (now, changes) = (Time::now(), self.notifier.take());
        let mut unsure = changes.overflowed;
        for path in &changes.paths {
            unsure |= !self.look_at(path, pipeline);
        }
        for main in pipeline.shelf.take_unwatched() {
            self.look_at_subagents(main, pipeline);
        }
        if self.next_poll <= Instant::now() {
            self.poll(pipeline, now);
        }
        if unsure {
            let soon = Instant::now() + self.sweep_cost.unwrap_or_default() * 10;
            self.next_sweep = self.next_sweep.min(soon);
        }
        if self.next_sweep <= Instant::now() {
            self.sweep(pipeline);
        }
        pipeline.take_changes(now);
    }

    /// Ends the runs that have fallen silent. To be called after what is queued has had its turn.
    pub fn settle(&mut self, pipeline: &mut Pipeline) {
        if self.next_silence <= Instant::now() {
            pipeline.end_silent_runs(Time::now());
            self.next_silence = Instant::now() + SILENCE_INTERVAL;
        }
    }

    pub fn sweep(&mut self, pipeline: &mut Pipeline) {
        let began = Instant::now();
        pipeline.files.parts_since.get_or_insert_with(Time::now);
        pipeline.scan(Time::now(), |folder| self.notifier.watch(folder));
        let cost = self.sweep_cost.map_or(began.elapsed(), |before| began.elapsed().min(before * 2));
        self.next_sweep = Instant::now()
            + (cost * self.pause_factor).clamp(MIN_SWEEP_PAUSE, MAX_SWEEP_PAUSE).min(self.longest_pause(pipeline));
        self.sweep_cost = Some(cost);
    }

    /// A sweep's length is noisy on a busy machine, so the pause is also bounded by the number of files.
    fn longest_pause(&self, pipeline: &Pipeline) -> Duration {
        let files = u32::try_from(pipeline.files.iter().count() + pipeline.shelf.files()).unwrap_or(u32::MAX);
        (Duration::from_micros(4) * files * self.pause_factor).max(MIN_SWEEP_PAUSE)
    }

    fn poll(&mut self, pipeline: &mut Pipeline, now: Time) {
        let recent = pipeline.files.recent(now - RECENT);
        let is_quiet = recent.is_empty() && pipeline.revisits.values().all(|due| *due == Time::MAX);
        let interval = if is_quiet { 4 * POLL_INTERVAL } else { POLL_INTERVAL };
        self.next_poll = Instant::now() + interval;
        for file in recent {
            pipeline.files.check(file);
        }
        for (file, _) in pipeline.revisits.extract_if(.., |_, due| *due <= now).collect::<Vec<_>>() {
            // It may be waiting for a subagent's file that no notification told of.
            self.look_at_subagents(file, pipeline);
            pipeline.files.enqueue(file);
        }
    }

    /// `false` if only a sweep can tell what the change means.
    fn look_at(&mut self, path: &Path, pipeline: &mut Pipeline) -> bool {
        let (roots, files) = (pipeline.roots.clone(), &mut pipeline.files);
        if let Some(known) =
            files.at_path(path).filter(|known| files.get(*known).is_some_and(|file| file.missing_since.is_none()))
        {
            files.check(known);
            return true;
        }
        let Ok(metadata) = fs::metadata(path) else { return true };
        if roots.reach(path) == Reach::Outside {
            return !metadata.is_dir() && !matches!(Layout::of(path), Layout::Subagent { .. });
        }
        let mut walk = Walk::partial(|folder: &Path| self.notifier.watch(folder));
        roots.walk_below(path, &mut |found| walk.note(found, pipeline));
        true
    }

    fn look_at_subagents(&mut self, main: FileId, pipeline: &mut Pipeline) {
        let Some(main) = pipeline.files.get(main).map(|main| main.path.clone()) else { return };
        // The subagents' folder may be still to come, in the one above it.
        if let Some(above) = Layout::subagent_folder(&main).parent().filter(|above| above.is_dir()) {
            self.notifier.watch(above);
        }
        let mut walk = Walk::partial(|folder: &Path| self.notifier.watch(folder));
        pipeline.roots.clone().walk_subagents(&main, &mut |found| walk.note(found, pipeline));
    }
}
