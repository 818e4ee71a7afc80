//! Chooses what the engine does next: which file it reads, and which conversation it ends.

use std::path::Path;
use std::time::Duration;

use super::Runner;
use crate::agents::{self, Timeout};
use crate::engine::{Archive, Key, Progress};
use crate::model::time::Time;
use crate::source::FileId;

const RETRY_WAITING: Duration = Duration::from_millis(500);
/// A wall clock that gains more than this has jumped, and the agents were not silent for that time.
const MAX_CLOCK_DRIFT: Duration = Duration::from_secs(5);
/// How long a deleted pod's log is still read.
const POD_GRACE: Duration = Duration::from_secs(3);
/// When the input is whole, this many cut-off conversations stay open in case they go on in a later file.
const MAX_CUT_OFF: usize = 32;

impl<S: Archive> Runner<S> {
    /// Gives a main file and its children a slice, and queues it again if that leaves more.
    pub(super) fn read_slice(&mut self, id: FileId, now: Time) -> Progress {
        if let Some(ahead) = &mut self.parse_ahead {
            ahead.retain(|file| self.engine.families.main_of(file).unwrap_or(file) == id);
        }
        let conversation = self.conversation_of(id);
        let progress = self.with_files(Some(id), now, |engine, io| engine.read(io, id, conversation));
        // A rotation that this slice ran into must be queued before the group is taken to be read.
        self.take_changes(now);
        let Some(group) = self.files.get(id).map(|file| file.group) else { return Progress::Finished };
        match progress {
            Progress::Unfinished => {
                self.resume_later(id);
                return progress;
            }
            Progress::Waiting => self.revisit(id, now + RETRY_WAITING),
            Progress::Finished => {}
        }
        if !self.files.queue.has_group(group) {
            self.engine.caught_up(&self.store, group);
        }
        match self.conversation_of(id) {
            _ if self.engine.input_is_whole => self.end_with_file(id, now),
            Some(key) => _ = self.end_if_silent(key, now),
            None => {}
        }
        progress
    }

    pub(super) fn resume_later(&mut self, main: FileId) {
        if let Some(group) = self.files.get(main).map(|file| file.group) {
            self.files.queue.push_unfinished(group, main, !self.engine.input_is_whole);
        }
    }

    pub(super) fn conversation_of(&self, main: FileId) -> Option<Key> {
        self.files.get(main)?.decoder.conversation
    }

    pub(super) fn revisit(&mut self, main: FileId, at: Time) {
        self.revisits.entry(main).and_modify(|due| *due = at.min(*due)).or_insert(at);
    }

    /// With a whole input, ends a conversation as soon as its main file is read, which keeps memory flat.
    fn end_with_file(&mut self, main: FileId, now: Time) {
        self.files.close(main);
        let (key, conversations) = (self.conversation_of(main), &self.engine.conversations);
        // A subagent that is still at work can go on in the files of a later conversation.
        let is_over = |key: &Key| {
            conversations.get(*key).is_some_and(|conversation| {
                conversation.format.extent.has_children()
                    && conversation.tree.open_subagents().next().is_none()
                    && !self.files.queue.has(conversation.group, main)
            })
        };
        if let Some(key) = key.filter(is_over)
            && self.expire(key, Timeout::Final, now) == Progress::Unfinished
        {
            self.files.enqueue(main);
        }
    }

    /// Silence counts only once all of a conversation's files are read to their end.
    fn is_read(&self, key: Key) -> bool {
        self.engine.conversations.get(key).is_some_and(|conversation| {
            !conversation.file.is_some_and(|main| self.engine.families.is_waiting(main))
                && !self.files.queue.has_group(conversation.group)
        })
    }

    fn end_if_silent(&mut self, key: Key, now: Time) -> Progress {
        let timeout = self.engine.conversations.timeout_at(key, now).filter(|_| self.is_read(key));
        timeout.map_or(Progress::Finished, |timeout| self.expire(key, timeout, now))
    }

    pub(super) fn expire(&mut self, key: Key, timeout: Timeout, now: Time) -> Progress {
        self.expect_commit();
        self.with_files(None, now, |engine, io| engine.expire(io, key, timeout))
    }
}

impl Runner {
    /// Gives the next queued file its turn. `false` if there is none.
    pub(super) fn read_next(&mut self, now: Time) -> bool {
        let Some(id) = self.files.dequeue() else { return false };
        let progress = self.take_read_ahead(id, now).or_else(|| self.read_here(id, now));
        if self.engine.input_is_whole && progress.is_some_and(|progress| progress != Progress::Unfinished) {
            self.limit_cut_off(now);
        }
        true
    }

    /// `None` for a file that has turned out to be a child.
    fn read_here(&mut self, id: FileId, now: Time) -> Option<Progress> {
        if self.load_children(id) {
            self.take_changes(now);
            // Loading its children has queued it again.
            self.files.withdraw(id);
        }
        let is_main = self.files.get(id)?.membership.as_ref().is_none_or(|member| member.child.is_none());
        is_main.then(|| self.read_slice(id, now))
    }

    /// Ends the oldest conversation that is read and still open, if there are many.
    fn limit_cut_off(&mut self, now: Time) {
        let conversations = &self.engine.conversations;
        let is_read = |key: &Key| conversations.get(*key).is_some_and(|open| !self.files.queue.has_group(open.group));
        let oldest = conversations.open().take(2 * MAX_CUT_OFF).find(is_read);
        if let Some(oldest) = oldest.filter(|_| conversations.open().len() > MAX_CUT_OFF) {
            self.expire(oldest, Timeout::Final, now);
        }
    }

    /// Ends one conversation that is still open at the end of the input. `false` if there is none.
    pub(super) fn end_next(&mut self, now: Time) -> bool {
        let oldest = self.engine.conversations.open().next();
        let orphans = self.engine.families.orphans().next();
        match (oldest, orphans) {
            (Some(key), _) => _ = self.expire(key, Timeout::Final, now),
            (None, Some((family, ..))) => {
                _ = self.with_files(None, now, |engine, io| engine.expire_orphans(io, family))
            }
            (None, None) => return false,
        }
        true
    }

    /// Ends what has fallen silent. Gives whether that has left more to do at once.
    pub(super) fn end_silent_runs(&mut self, now: Time) -> bool {
        let Some(jump) = self.follower.as_mut().and_then(|follower| follower.poll_silence_check(now)) else {
            return false;
        };
        if jump > MAX_CLOCK_DRIFT {
            self.engine.conversations.postpone(jump);
        }
        self.end_deleted_pods(now);
        let mut has_more = false;
        for key in self.engine.due(now) {
            self.check_files(key, now);
            has_more |= self.end_if_silent(key, now) == Progress::Unfinished;
        }
        for key in self.engine.maybe_stalled(now) {
            self.check_files(key, now);
            if self.is_read(key) {
                self.expect_commit();
                self.engine.judge_silence(key);
            }
        }
        if let Some(family) = self.silent_orphans(now).filter(|_| !self.has_unread()) {
            self.with_files(None, now, |engine, io| engine.expire_orphans(io, family));
            has_more = true;
        }
        has_more
    }

    /// A pod that is gone writes no more, so its runs need not wait for the idle timeout.
    fn end_deleted_pods(&mut self, now: Time) {
        let is_due = |log: &FileId| {
            let file = self.files.get(*log).filter(|file| !self.files.queue.has_group(file.group));
            file.is_some_and(|file| file.missing_since.is_none_or(|since| since + POD_GRACE <= now))
        };
        for log in self.deleted_pod_logs.extract_if(.., is_due).collect::<Vec<FileId>>() {
            let file = self.files.get(log).filter(|file| !file.path.parent().is_some_and(Path::exists));
            let Some(group) = file.map(|file| file.group) else { continue };
            let open = self.engine.conversations.iter().filter(|(_, open)| open.group == group && open.is_open());
            for key in open.map(|(key, _)| key).collect::<Vec<Key>>() {
                self.expire(key, Timeout::Final, now);
            }
        }
    }

    fn silent_orphans(&self, now: Time) -> Option<Key> {
        let longest = || agents::formats().map(|format| format.idle_timeout).max();
        let timeout = self.settings.idle_timeout.or_else(longest)?;
        self.engine.families.orphans().find(|(_, written)| *written + timeout <= now).map(|(family, _)| family)
    }

    /// Looks at a conversation's files before its silence is believed, in case a notification was missed.
    fn check_files(&mut self, key: Key, now: Time) {
        if let Some(main) = self.engine.conversations.get(key).and_then(|conversation| conversation.file) {
            for file in self.engine.families.children(main).chain([main]).collect::<Vec<FileId>>() {
                self.files.check(file);
            }
        }
        self.take_changes(now);
    }
}
