//! Ends the runs whose input has fallen silent or come to its end.

use std::time::Duration;

use super::{Key, Pipeline};
use crate::agents::{Layout, Timeout};
use crate::model::time::Time;
use crate::source::FileId;
use crate::trace::Stamp;

/// When the input is whole, this many cut-off conversations stay open in case they go on in a later file.
const MAX_CUT_OFF: usize = 32;

impl Pipeline {
    /// For when a conversation's file has been read to its end.
    pub(super) fn after_reading(&mut self, key: Key, file: FileId, now: Time) {
        if !self.ending {
            self.end_if_silent(key, now);
            return;
        }
        self.files.close(file);
        if self.tracer.conversations.get(&key).is_some_and(|conversation| conversation.format.spans_files()) {
            self.fall_silent(key, Timeout::Final, now);
        }
        let cut_off = || {
            let open = self.tracer.conversations.iter().filter(|(_, conversation)| conversation.is_open());
            open.filter(|(_, conversation)| !self.files.queue.has_family(conversation.family))
        };
        if self.tracer.conversations.len() > MAX_CUT_OFF && cut_off().count() > MAX_CUT_OFF {
            let oldest = cut_off().min_by_key(|(_, conversation)| conversation.last_write).map(|(key, _)| *key);
            oldest.into_iter().for_each(|key| self.fall_silent(key, Timeout::Final, now));
        }
    }

    /// For a pipe, whose writer is alive for as long as it is open, so that no run in it is ever idle.
    pub fn end_resting_runs(&mut self, now: Time) {
        self.idle_timeout = Some(Duration::MAX);
        self.end_silent_runs(now);
    }

    pub fn end_silent_runs(&mut self, now: Time) {
        let silent = self
            .tracer
            .conversations
            .iter()
            .filter(|(_, conversation)| conversation.deadline(self.idle_timeout).is_some_and(|due| due <= now));
        for (key, file) in silent.map(|(key, conversation)| (*key, conversation.file)).collect::<Vec<_>>() {
            // A write that no notification told of is no silence.
            for file in self.households.subagents(key).chain(file).collect::<Vec<FileId>>() {
                self.files.check(file);
            }
            self.take_changes(now);
            self.end_if_silent(key, now);
        }
        let timeout = self.orphan_timeout();
        let orphan =
            self.households.orphans.iter().find(|(_, written)| **written + timeout <= now).map(|(key, _)| *key);
        if let Some(key) = orphan.filter(|_| !self.has_unread()) {
            self.end_orphan(key, now);
        }
    }

    /// Ends one conversation that is still open at the end of the input. `false` if there is none.
    pub fn end_next(&mut self, now: Time) -> bool {
        let open = self.tracer.conversations.iter().filter(|(_, conversation)| conversation.is_open());
        match (open.min_by_key(|(_, conversation)| conversation.last_write), self.households.orphans.keys().next()) {
            (Some((key, _)), _) => self.fall_silent(*key, Timeout::Final, now),
            (None, Some(key)) => self.end_orphan(*key, now),
            (None, None) => return false,
        }
        true
    }

    fn orphan_timeout(&self) -> Duration {
        self.idle_timeout.unwrap_or(Layout::FORMAT.default_idle_timeout())
    }

    fn end_orphan(&mut self, key: Key, now: Time) {
        self.households.orphans.remove(&key);
        if let Some(id) = self.orphan_id(key) {
            self.tracer.recall(key, Layout::FORMAT, || id);
            self.fall_silent(key, Timeout::Final, now);
        }
    }

    /// Silence counts only once all of a conversation's files are read to their end.
    fn end_if_silent(&mut self, key: Key, now: Time) {
        let Some(conversation) = self.tracer.conversations.get(&key) else { return };
        let is_waiting =
            conversation.file.is_some_and(|file| self.waiting.contains_key(&file) && self.files.get(file).is_some());
        if is_waiting || self.files.queue.has_family(conversation.family) {
            return;
        }
        let silence = conversation.silence(now, self.idle_timeout);
        if let Some(silence) = silence.filter(|silence| {
            conversation.reader.awaits().is_some_and(|awaited| awaited <= *silence) || *silence == Timeout::Final
        }) {
            self.fall_silent(key, silence, now);
        }
    }

    fn fall_silent(&mut self, key: Key, silence: Timeout, now: Time) {
        let Some(conversation) = self.tracer.conversations.get(&key) else { return };
        let (family, has_files) = (conversation.family, conversation.format.spans_files());
        let stamp = Stamp { arrival: conversation.last_write, live: true, ..Stamp::default() };
        loop {
            let (mut turn, read_before) = (self.turn(None, now), self.tracer.tally.bytes);
            if has_files && !self.read_subagents(key, Some(silence), &mut turn) {
                continue;
            }
            self.tracer.with_reader(key, stamp, |reader, _, out| reader.fall_silent(silence, out));
            // A file can hold more than one invocation that no call names.
            if self.tracer.tally.bytes == read_before {
                break;
            }
        }
        self.tracer.caught_up(family);
    }
}
