//! The conversations in memory, indexed so that no step has to look at them all.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Conversation, Key};
use crate::agents::{Format, Timeout};
use crate::model::attribute::Name;
use crate::model::time::Time;

/// What the engine has saved and no longer holds.
pub trait Archive {
    fn conversation(&self, key: Key) -> anyhow::Result<Option<Conversation>>;
    /// The hash of the path that first gave a run.
    fn claim(&self, run: u128) -> anyhow::Result<Option<u64>>;
}

pub struct NothingSaved;

impl Archive for NothingSaved {
    fn conversation(&self, _: Key) -> anyhow::Result<Option<Conversation>> {
        Ok(None)
    }

    fn claim(&self, _: u128) -> anyhow::Result<Option<u64>> {
        Ok(None)
    }
}

/// The conversations that are open, and those that have not been saved since they closed.
#[derive(Default)]
pub struct Conversations {
    pub(super) idle_timeout: Option<Duration>,
    all: BTreeMap<Key, Box<Slot>>,
    unsaved: BTreeSet<Key>,
    unindexed: Vec<Key>,
    /// The keys changed since [`Self::take_changed`], or `None` if that was never called.
    changed: Option<BTreeSet<Key>>,
    by_deadline: BTreeSet<(Time, Key)>,
    open_by_last_write: BTreeSet<(Time, Key)>,
    /// By rotation group.
    waiting_for_time: BTreeSet<(u64, Key)>,
}

struct Slot {
    conversation: Conversation,
    /// It is in `unindexed`, and in none of the indexes.
    is_changing: bool,
    deadline: Option<Time>,
}

impl Conversations {
    pub(super) fn new(idle_timeout: Option<Duration>) -> Self {
        Self { idle_timeout, ..Self::default() }
    }

    /// Takes up a conversation as it was saved.
    pub fn restore(&mut self, key: Key, conversation: Conversation) {
        self.all.insert(key, Slot { conversation, is_changing: true, deadline: None }.into());
        self.unindexed.push(key);
        self.reindex();
    }

    /// Takes over conversations that are new here.
    pub(super) fn merge(&mut self, other: Self) {
        for (key, mut slot) in other.all {
            slot.is_changing = true;
            self.all.insert(key, slot);
            self.unindexed.push(key);
            self.unsaved.insert(key);
        }
        self.reindex();
    }

    /// Brings a conversation into memory: from the archive, or else as a new one.
    pub(super) fn load(&mut self, archive: &dyn Archive, key: Key, format: &'static Format, id: impl FnOnce() -> Name) {
        let Entry::Vacant(vacant) = self.all.entry(key) else { return };
        let conversation = match archive.conversation(key) {
            Ok(saved) => saved.unwrap_or_else(|| Conversation::new(format, id())),
            Err(error) => {
                tracing::warn!("cannot read the state, so a resumed run lacks its links and totals: {error:#}");
                Conversation { totals_are_lost: true, ..Conversation::new(format, id()) }
            }
        };
        vacant.insert(Slot { conversation, is_changing: true, deadline: None }.into());
        self.unindexed.push(key);
        self.unsaved.insert(key);
    }

    /// Forgets a conversation's open runs, without a span.
    pub fn discard(&mut self, key: Key) {
        if let Some(conversation) = self.get_mut(key) {
            conversation.reset();
        }
        self.reindex();
    }

    pub fn get(&self, key: Key) -> Option<&Conversation> {
        self.all.get(&key).map(|slot| &slot.conversation)
    }

    /// The conversation is missing from the indexes until [`Self::reindex`].
    pub(super) fn get_mut(&mut self, key: Key) -> Option<&mut Conversation> {
        let slot = self.all.get_mut(&key)?;
        if !std::mem::replace(&mut slot.is_changing, true) {
            self.by_deadline.remove(&(slot.deadline.unwrap_or_default(), key));
            self.open_by_last_write.remove(&(slot.conversation.last_write, key));
            self.waiting_for_time.remove(&(slot.conversation.group, key));
            self.unindexed.push(key);
            self.unsaved.insert(key);
        }
        Some(&mut slot.conversation)
    }

    /// Those that have changed since the last call, and at the first call, all. Some may be gone from memory.
    pub(super) fn take_changed(&mut self) -> BTreeSet<Key> {
        self.reindex();
        self.changed.replace(BTreeSet::new()).unwrap_or_else(|| self.all.keys().copied().collect())
    }

    pub(super) fn reindex(&mut self) {
        if let Some(changed) = &mut self.changed {
            changed.extend(&self.unindexed);
        }
        for key in self.unindexed.drain(..) {
            let Some(slot) = self.all.get_mut(&key) else { continue };
            let conversation = &slot.conversation;
            (slot.is_changing, slot.deadline) = (false, conversation.deadline(self.idle_timeout));
            self.by_deadline.extend(slot.deadline.map(|deadline| (deadline, key)));
            self.open_by_last_write.extend(conversation.is_open().then_some((conversation.last_write, key)));
            self.waiting_for_time.extend(conversation.is_waiting_for_time().then_some((conversation.group, key)));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &Conversation)> {
        self.all.iter().map(|(key, slot)| (*key, &slot.conversation))
    }

    /// The open ones, the longest silent first.
    pub fn open(&self) -> impl ExactSizeIterator<Item = Key> {
        self.open_by_last_write.iter().map(|(_, key)| *key)
    }

    /// Takes a stretch of time out of every open conversation's silence.
    pub fn postpone(&mut self, time: Duration) {
        for key in self.open().collect::<Vec<Key>>() {
            if let Some(conversation) = self.get_mut(key) {
                conversation.last_write = conversation.last_write + time;
            }
        }
        self.reindex();
    }

    pub fn count_closed(&self) -> usize {
        self.all.len() - self.open_by_last_write.len()
    }

    pub(super) fn due(&self, now: Time) -> impl Iterator<Item = Key> {
        self.by_deadline.range(..=(now, Key::MAX)).map(|(_, key)| *key)
    }

    /// The timeout that has passed for a conversation, if it would end something.
    pub fn timeout_at(&self, key: Key, now: Time) -> Option<Timeout> {
        self.get(key)?.timeout_at(now, self.idle_timeout)
    }

    pub(super) fn waiting_for_time(&self, group: u64) -> Vec<Key> {
        self.waiting_for_time.range((group, 0)..=(group, Key::MAX)).map(|(_, key)| *key).collect()
    }

    /// Calls `save` with the changed conversations, or only the closed ones, and then drops the closed ones from
    /// memory. If it fails, all stay as they are.
    pub fn save(
        &mut self,
        closed_only: bool,
        save: impl FnOnce(Vec<(Key, &mut Conversation)>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let is_due = |key: &&Key| !closed_only || self.get(**key).is_some_and(|conversation| !conversation.is_open());
        let keys: Vec<Key> = self.unsaved.iter().filter(is_due).copied().collect();
        let mut slots: Vec<(Key, Box<Slot>)> = keys.iter().filter_map(|key| self.all.remove_entry(key)).collect();
        let result = save(slots.iter_mut().map(|(key, slot)| (*key, &mut slot.conversation)).collect());
        for (key, slot) in slots {
            if result.is_ok() {
                self.unsaved.remove(&key);
            }
            if result.is_err() || slot.conversation.is_open() {
                self.all.insert(key, slot);
            }
        }
        result
    }
}
