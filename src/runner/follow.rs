//! Keeps up with files as they change. Polling finds every change; notifications make it prompt.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::Runner;
use super::scan::Walk;
use crate::model::time::Time;
use crate::source::database::database_of_wal;
use crate::source::{FileId, Files, MatchKind, Notifier, Pod, TrackedFile, path_hash};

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
const MAX_NEW_PATHS: usize = 64;

pub(super) struct Follower {
    notifier: Notifier,
    /// Unread or rotated paths that notifications named lately. A file that has vanished is looked for among these.
    new_paths: Vec<PathBuf>,
    /// The result of [`other_containers`]. Only sweeps look at these folders.
    other_containers: FxHashSet<u64>,
    /// Both clocks at the last look for silent runs.
    last_silence_check: (Instant, Time),
    pause_factor: u32,
    next_poll: Instant,
    next_sweep: Instant,
    /// The shortest time that a sweep has taken lately. One that found work says little of the next.
    sweep_cost: Option<Duration>,
}

impl Follower {
    /// How long the loop may sleep if nothing wakes it.
    pub fn idle_time(&self) -> Duration {
        self.next_poll.min(self.next_sweep).saturating_duration_since(Instant::now())
    }

    /// If it is time to look for silent runs: how far the wall clock has jumped ahead since the last look, as it does
    /// when it is set or the machine wakes from sleep.
    pub fn poll_silence_check(&mut self, now: Time) -> Option<Duration> {
        let (instant, time) = self.last_silence_check;
        (instant.elapsed() >= SILENCE_INTERVAL).then(|| {
            self.last_silence_check = (Instant::now(), now);
            now.since(time).saturating_sub(instant.elapsed())
        })
    }

    fn refresh(&mut self, runner: &mut Runner) {
        let (now, changes) = (Time::now(), self.notifier.take());
        let mut needs_sweep = changes.overflowed;
        for path in &changes.paths {
            needs_sweep |= !self.look_at(path, runner);
        }
        if !changes.overflowed && !changes.paths.is_empty() {
            let files = &runner.files;
            let is_new = |path: &PathBuf| {
                files
                    .at_path(path)
                    .and_then(|id| files.get(id))
                    .is_none_or(|file| file.position.offset == 0 || file.is_rotated())
            };
            self.new_paths.drain(..self.new_paths.len().saturating_sub(MAX_NEW_PATHS));
            self.new_paths.extend(changes.paths.into_iter().filter(is_new));
            runner.files.notified = Some(std::mem::take(&mut self.new_paths));
            runner.take_changes(now);
            self.new_paths = runner.files.notified.take().unwrap_or_default();
        }
        // Most conversations of a backlog have ended by the time that they are read, and then need no watch.
        let files = &runner.files;
        let is_read = |main| files.get(main).is_none_or(|file| !files.queue.has_group(file.group));
        for main in runner.idle_files.take_unwatched(is_read) {
            self.look_at_children(main, runner);
        }
        if self.next_poll <= Instant::now() {
            self.poll(runner, now);
        }
        if needs_sweep {
            let soon = Instant::now() + self.sweep_cost.unwrap_or_default() * 10;
            self.next_sweep = self.next_sweep.min(soon);
        }
        if self.next_sweep <= Instant::now() {
            self.sweep(runner);
        }
        runner.take_changes(now);
    }

    fn sweep(&mut self, runner: &mut Runner) {
        let began = Instant::now();
        runner.files.parts_since.get_or_insert_with(Time::now);
        self.other_containers = other_containers(&runner.files);
        runner.scan_watching(|folder| {
            if self.other_containers.contains(&path_hash(folder)) {
                self.notifier.unwatch(folder);
            } else {
                self.notifier.watch(folder);
            }
        });
        let cost = self.sweep_cost.map_or(began.elapsed(), |before| began.elapsed().min(before * 2));
        // A sweep's length is noisy on a busy machine, so the pause is also bounded by the number of files.
        let files = u32::try_from(runner.count_files()).unwrap_or(u32::MAX);
        let pause = cost.min(Duration::from_micros(4) * files) * self.pause_factor;
        self.next_sweep = Instant::now() + pause.clamp(MIN_SWEEP_PAUSE, MAX_SWEEP_PAUSE);
        self.sweep_cost = Some(cost);
    }

    fn poll(&mut self, runner: &mut Runner, now: Time) {
        let mut recent = runner.files.recent(now - RECENT);
        let is_left_to_sweeps =
            |file: &TrackedFile| file.missing_since.is_none() && self.other_containers.contains(&folder_hash(file));
        recent.retain(|file| !runner.files.get(*file).is_some_and(is_left_to_sweeps));
        let is_quiet = recent.is_empty() && runner.revisits.values().all(|due| *due == Time::MAX);
        self.next_poll = Instant::now() + if is_quiet { 4 * POLL_INTERVAL } else { POLL_INTERVAL };
        for file in recent {
            runner.files.check(file);
        }
        for (file, _) in runner.revisits.extract_if(.., |_, due| *due <= now).collect::<Vec<_>>() {
            // It may be waiting for a child's file that no notification told of.
            self.look_at_children(file, runner);
            runner.files.enqueue(file);
        }
    }

    /// `false` if only a sweep can tell what the change means.
    fn look_at(&mut self, path: &Path, runner: &mut Runner) -> bool {
        let settings = runner.settings.clone();
        let (roots, files) = (&settings.roots, &mut runner.files);
        if let Some(database) = database_of_wal(path).and_then(|database| files.at_path(database)) {
            files.check(database);
            return true;
        }
        let is_there = |known: &FileId| files.get(*known).is_some_and(|file| file.missing_since.is_none());
        if let Some(known) = files.at_path(path).filter(is_there) {
            files.check(known);
            return true;
        }
        let Ok(metadata) = fs::metadata(path) else { return true };
        if roots.match_kind(path) == MatchKind::Outside {
            return !metadata.is_dir() && !roots.layout().may_be_child(path);
        }
        let mut walk = Walk::partial(|folder: &Path| self.notifier.watch(folder));
        roots.walk_below(path, &mut |found| walk.note(found, runner));
        true
    }

    fn look_at_children(&mut self, main: FileId, runner: &mut Runner) {
        let settings = runner.settings.clone();
        let roots = &settings.roots;
        let Some(folder) = runner.files.get(main).and_then(|main| roots.layout().own_folder(&main.path)) else {
            return;
        };
        // The folder may be still to come, in the one above it.
        if let Some(above) = folder.parent().filter(|above| above.is_dir()) {
            self.notifier.watch(above);
        }
        let mut walk = Walk::partial(|folder: &Path| self.notifier.watch(folder));
        roots.walk_children(&folder, &mut |found| walk.note(found, runner));
    }
}

/// The folders of containers that have printed something, but no agent's line. Most on a node are such, and to wake
/// for each of their lines costs many times more than to read them in bulk.
fn other_containers(files: &Files) -> FxHashSet<u64> {
    let with_format =
        |has_one| files.iter().map(|(_, file)| file).filter(move |file| file.decoder.format.is_some() == has_one);
    let others = with_format(false).filter(|file| file.position.offset > 0 && Pod::of(&file.path).is_some());
    let mut folders: FxHashSet<u64> = others.map(folder_hash).collect();
    if !folders.is_empty() {
        with_format(true).for_each(|file| _ = folders.remove(&folder_hash(file)));
    }
    folders
}

fn folder_hash(file: &TrackedFile) -> u64 {
    file.path.parent().map_or(0, path_hash)
}

impl Runner {
    /// Looks at all files, and from now on keeps up with them.
    pub fn follow(&mut self, notifications: bool) {
        let now = Instant::now();
        self.follower = Some(Box::new(Follower {
            notifier: Notifier::new(notifications, self.waker()),
            pause_factor: if notifications { SWEEP_PAUSE_FACTOR } else { POLLING_PAUSE_FACTOR },
            next_poll: now,
            next_sweep: now,
            new_paths: Vec::new(),
            other_containers: FxHashSet::default(),
            last_silence_check: (now, Time::now()),
            sweep_cost: None,
        }));
        self.sweep();
    }

    /// Looks at all followed files now.
    pub fn sweep(&mut self) {
        self.with_follower(Follower::sweep);
    }

    /// Queues the followed files that have changed.
    pub(super) fn refresh(&mut self) {
        self.with_follower(Follower::refresh);
    }

    fn with_follower(&mut self, act: fn(&mut Follower, &mut Self)) {
        if let Some(mut follower) = self.follower.take() {
            act(&mut follower, self);
            self.follower = Some(follower);
        }
    }
}
