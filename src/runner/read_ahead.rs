//! Reads the next families of a backlog on other threads.
//!
//! A *helper* is a runner with no store, which knows one unread family and nothing else. It reads that family on the
//! guess that no other input bears on it. When the family's turn comes, the main runner checks the guess, and takes
//! over the helper's spans, conversations and positions. If the guess was wrong, as for a session that goes on from
//! another file, it reads the family itself. So the output is the same with any number of threads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Runner;
use super::idle_files::Digest;
use super::threads::{self, Task, Threads, Work};
use crate::engine::{NothingSaved, Progress, SLICE_BYTES};
use crate::model::span::Span;
use crate::model::time::Time;
use crate::source::FileId;

const MAX_FAMILIES: usize = 32;
/// A helper stops once its spans take about this many bytes, and the main runner reads on from there.
const MAX_SPAN_BYTES: usize = 2 << 20;
/// It also stops after this much input, since the main runner may be waiting for it.
const MAX_READ_BYTES: u64 = 32 << 20;
/// As [`MAX_SPAN_BYTES`], for all helpers together.
const MAX_HELD_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct ReadAhead {
    /// By main file. `None` for a family that is left to the main runner.
    pending: BTreeMap<FileId, Option<Pending>>,
    threads: Threads<Helper>,
}

struct Pending {
    task: Task<Helper>,
    /// Of the family's own folder, when the helper was made.
    folder: Digest,
    /// What its spans take: an estimate until the helper is done.
    span_bytes: Arc<AtomicUsize>,
}

struct Helper {
    runner: Box<Runner<NothingSaved>>,
    main: FileId,
    progress: Progress,
    span_bytes: Arc<AtomicUsize>,
}

impl Work for Helper {
    const THREAD_NAME: &'static str = "read";

    fn run(&mut self) {
        let (runner, now) = (&mut *self.runner, Time::now());
        runner.observe_children(self.main);
        runner.take_changes(now);
        let (max_bytes, mut weighed, mut span_bytes) = (runner.engine.max_slice_bytes.unwrap_or(MAX_READ_BYTES), 0, 0);
        while self.progress == Progress::Unfinished
            && runner.engine.stats.bytes < max_bytes
            && span_bytes < MAX_SPAN_BYTES
        {
            runner.files.withdraw(self.main);
            self.progress = runner.read_slice(self.main, now);
            let finished = &runner.engine.finished;
            // History comes first, so the spans of this slice are the last.
            span_bytes += finished.history.iter().chain(&finished.spans).skip(weighed).map(Span::weight).sum::<usize>();
            weighed = finished.history.len() + finished.spans.len();
            if !finished.requests.is_empty() {
                span_bytes = MAX_SPAN_BYTES;
            }
        }
        if let Some(prepare) = &runner.prepare_spans {
            prepare(&mut runner.engine.finished.history);
            prepare(&mut runner.engine.finished.spans);
        }
        runner.files.close_all();
        runner.unpackers.clear();
        self.span_bytes.store(span_bytes, Ordering::Relaxed);
    }
}

impl Runner {
    /// Takes over what a helper has read of a family whose turn has come. `None` if it is still to be read.
    pub(super) fn take_read_ahead(&mut self, main: FileId, now: Time) -> Option<Progress> {
        let pending = self.read_ahead.pending.remove(&main).flatten();
        self.start_helpers();
        let Pending { task, folder, .. } = pending?;
        // While another thread is at it, this one reads later families rather than wait.
        while task.is_running() && self.run_next_helper() {
            self.start_helpers();
        }
        let helper = task.finish()?;
        let handle = if self.follower.is_some() { Some(self.files.open(main).ok()??) } else { None };
        if folder != self.idle_files.digest(main) || !self.agrees_with(&helper) {
            tracing::debug!(path = ?self.files.get(main)?.path, "read again, since it depends on other input");
            return None;
        }
        if handle.is_some_and(|handle| !self.files.may_begin(main, &handle)) {
            self.take_changes(now);
            return Some(Progress::Waiting);
        }
        tracing::debug!(path = ?self.files.get(main)?.path, "read ahead");
        let Runner { engine, files, idle_files, .. } = *helper.runner;
        self.engine.merge(engine);
        self.files.merge(&files);
        self.idle_files.merge(idle_files);
        self.expect_commit();
        let conversation = self.conversation_of(main).and_then(|key| self.engine.conversations.get(key));
        if self.follower.is_some() && conversation.is_some_and(|conversation| conversation.is_open()) {
            // Only open files are polled, and can be read to their end after a deletion.
            files.iter().for_each(|(id, _)| _ = self.files.open(id));
        }
        if helper.progress == Progress::Unfinished {
            self.resume_later(main);
        }
        Some(helper.progress)
    }

    fn run_next_helper(&self) -> bool {
        let upcoming = self.files.queue.backlog().take(MAX_FAMILIES);
        upcoming.filter_map(|main| self.read_ahead.pending.get(&main)?.as_ref()).any(|pending| pending.task.try_run())
    }

    fn start_helpers(&mut self) {
        if threads::count() == 0 {
            return;
        }
        let mut held = 0;
        for main in self.files.queue.backlog().take(MAX_FAMILIES).collect::<Vec<FileId>>() {
            if !self.read_ahead.pending.contains_key(&main) {
                if held >= MAX_HELD_BYTES {
                    return;
                }
                let pending = self.start_helper(main);
                self.read_ahead.pending.insert(main, pending);
            }
            let pending = self.read_ahead.pending.get(&main).and_then(Option::as_ref);
            held += pending.map_or(0, |pending| pending.span_bytes.load(Ordering::Relaxed));
        }
    }

    fn start_helper(&mut self, main: FileId) -> Option<Pending> {
        let (family, folder) = (self.unread_family(main)?, self.idle_files.digest(main));
        let bytes = family.iter().filter_map(|id| self.files.get(*id)).map(|file| file.size).sum::<u64>();
        let bytes = bytes.saturating_add(folder.bytes).min(MAX_SPAN_BYTES as u64);
        let mut runner = Box::new(Runner::with(self.settings.clone(), self.engine.helper(), NothingSaved));
        runner.files = self.files.copy_of(&family);
        (runner.first_start, runner.prepare_spans) = (self.first_start, self.prepare_spans.clone());
        let span_bytes = Arc::new(AtomicUsize::new(bytes as usize));
        let helper = Helper { runner, main, progress: Progress::Unfinished, span_bytes: span_bytes.clone() };
        Some(Pending { task: self.read_ahead.threads.start(helper), folder, span_bytes })
    }

    /// The files of a family that are in memory, if a helper could read it: none of it has been read, and it has no
    /// rotated parts, forks or children with folders of their own.
    fn unread_family(&self, main: FileId) -> Option<Vec<FileId>> {
        // On a nearly full disk, a commit has no room for all that a helper reads.
        let has_room = self.engine.max_slice_bytes.is_none_or(|bytes| bytes >= SLICE_BYTES);
        let families = &self.engine.families;
        let is_main = self.files.get(main)?.unread() > 0 && families.is_own_main(main);
        let family: Vec<FileId> = std::iter::once(main).chain(families.children(main)).collect();
        let is_unread =
            self.idle_files.is_untouched(main) && family.iter().all(|id| self.files.is_unread_and_alone(*id));
        let has_one_folder = !families.children(main).any(|child| self.idle_files.has_folder(child));
        (has_room && is_main && is_unread && has_one_folder).then_some(family)
    }

    /// Whether reading the family here and now would give what the helper got.
    fn agrees_with(&self, Helper { runner: helper, main, progress, .. }: &Helper) -> bool {
        let left_nothing = helper.files.queue.files().all(|id| id == *main && *progress == Progress::Unfinished)
            && helper.revisits.is_empty()
            && helper.reported.is_empty();
        left_nothing
            && self.unread_family(*main).is_some_and(|family| self.files.can_merge(&helper.files, &family))
            && self.engine.can_merge(&helper.engine, *main, &self.store)
    }
}
