//! Which files belong together: a family is a main file and its children's files.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::Key;
use crate::agents::Urgency;
use crate::model::attribute::Name;
use crate::model::time::Time;
use crate::source::{FileId, Membership};

/// Bounds the chain of aliases from a child to its main file, since input could make it a cycle.
const MAX_ANCESTORS: usize = crate::model::event::MAX_DEPTH as usize;

#[derive(Default)]
pub struct Families {
    mains: FxHashMap<Key, FileId>,
    /// Only families that have children, or a line that waits.
    families: FxHashMap<Key, Box<Family>>,
    /// The key that each file is listed under, and its alias.
    members: FxHashMap<FileId, (Key, Option<Key>)>,
    /// From an alias to the key that it stands for.
    aliases: FxHashMap<Key, Key>,
    /// Families with unread children and no main file, and when those were last written.
    orphans: BTreeMap<Key, Time>,
}

/// The children of one main file, and the order in which their next lines are due.
#[derive(Clone, Default)]
pub(super) struct Family {
    children: BTreeMap<FileId, Name>,
    by_id: BTreeSet<(Name, FileId)>,
    /// By the time of the next line, which is zero until that has been looked at.
    pub due: TimeQueue,
    pub deferred: TimeQueue,
    /// The deferred lines that are still to be tried in this pass, and how urgently.
    pub pass: Vec<FileId>,
    pub urgency: Option<Urgency>,
    /// Since when a file's next line has waited.
    pub waiting: BTreeMap<FileId, Time>,
    pub last_write: Time,
}

/// Files by the time of their next line.
#[derive(Clone, Default)]
pub(super) struct TimeQueue {
    order: BTreeSet<(Time, FileId)>,
    times: FxHashMap<FileId, Time>,
}

impl TimeQueue {
    pub fn insert(&mut self, file: FileId, time: Time) {
        self.remove(file);
        self.times.insert(file, time);
        self.order.insert((time, file));
    }

    pub fn remove(&mut self, file: FileId) -> Option<Time> {
        self.times.remove(&file).inspect(|time| _ = self.order.remove(&(*time, file)))
    }

    pub fn contains(&self, file: FileId) -> bool {
        self.times.contains_key(&file)
    }

    pub fn first(&self) -> Option<(Time, FileId)> {
        self.order.first().copied()
    }

    pub fn files(&self) -> impl DoubleEndedIterator<Item = FileId> + ExactSizeIterator {
        self.order.iter().map(|(_, file)| *file)
    }
}

impl Family {
    pub fn has_children(&self) -> bool {
        !self.children.is_empty()
    }

    pub fn id_of(&self, file: FileId) -> Option<&Name> {
        self.children.get(&file)
    }

    pub fn files_of(&self, id: &str) -> impl DoubleEndedIterator<Item = FileId> + use<'_> {
        let id = Name::from(id);
        self.by_id.range((id.clone(), FileId(0))..=(id, FileId(u32::MAX))).map(|(_, file)| *file)
    }

    pub fn is_unread(&self, file: FileId) -> bool {
        self.due.contains(file) || self.deferred.contains(file)
    }

    fn add(&mut self, file: FileId, id: Name, unread: bool) {
        self.by_id.insert((id.clone(), file));
        self.children.insert(file, id);
        if unread && !self.is_unread(file) {
            self.due.insert(file, Time::default());
        }
    }

    fn remove(&mut self, file: FileId) {
        if let Some(id) = self.children.remove(&file) {
            self.by_id.remove(&(id, file));
        }
        self.due.remove(file);
        self.deferred.remove(file);
        self.waiting.remove(&file);
    }
}

impl Families {
    /// Notes a file that is new or has changed, and gives its family's key.
    pub fn add(&mut self, file: FileId, membership: &Membership, written: Time, unread: bool) -> Key {
        let key = if membership.child.is_some() { self.resolve(membership.key) } else { membership.key };
        if self.members.get(&file).is_some_and(|(listed, _)| *listed != key) {
            self.remove(file);
        }
        self.members.insert(file, (key, membership.alias));
        match &membership.child {
            Some(id) => self.families.entry(key).or_default().add(file, id.clone(), unread),
            None => _ = self.mains.insert(key, file),
        }
        if let Some(alias) = membership.alias.filter(|alias| *alias != key) {
            self.aliases.insert(alias, key);
            self.move_children(alias, key);
        }
        if let Some(family) = self.families.get_mut(&key) {
            family.last_write = family.last_write.max(written);
        }
        if self.mains.contains_key(&key) {
            self.orphans.remove(&key);
        }
        key
    }

    fn resolve(&self, key: Key) -> Key {
        let parent = |key: &Key| self.aliases.get(key).copied();
        std::iter::successors(Some(key), parent).take(MAX_ANCESTORS).last().unwrap_or(key)
    }

    /// Moves children that were seen before their parent.
    fn move_children(&mut self, from: Key, into: Key) {
        let Some(early) = self.families.remove(&from) else { return };
        let family = self.families.entry(into).or_default();
        for (file, id) in &early.children {
            family.add(*file, id.clone(), early.is_unread(*file));
            self.members.entry(*file).and_modify(|(key, _)| *key = into);
        }
        if let Some(written) = self.orphans.remove(&from) {
            self.note_orphans(into, written);
        }
    }

    pub fn remove(&mut self, file: FileId) {
        let Some((key, alias)) = self.members.remove(&file) else { return };
        alias.inspect(|alias| _ = self.aliases.remove(alias));
        if self.mains.get(&key) == Some(&file) {
            self.mains.remove(&key);
        }
        let family = self.families.get_mut(&key);
        if family.is_some_and(|family| {
            family.remove(file);
            !family.has_children()
        }) {
            self.families.remove(&key);
            self.orphans.remove(&key);
        }
    }

    /// Whether `other` holds only the family of `main`, and none of its names leads to another family here.
    pub(super) fn can_merge(&self, other: &Self, main: FileId) -> bool {
        let family = self.key_of(main);
        let is_free = |alias: &Key| {
            !self.families.contains_key(alias) && self.aliases.get(alias).is_none_or(|key| Some(*key) == family)
        };
        other.members.values().all(|(key, _)| Some(*key) == family)
            && other.mains.values().all(|file| *file == main)
            && other.aliases.keys().all(is_free)
    }

    pub(super) fn merge(&mut self, other: Self) {
        // As in `Files::merge`, what lasts is allocated on this thread.
        self.families.extend(other.families.iter().map(|(key, family)| (*key, family.clone())));
        self.members.extend(other.members);
        self.aliases.extend(other.aliases);
    }

    /// Whether a file is the main one of its family, or has no family.
    pub fn is_own_main(&self, file: FileId) -> bool {
        self.key_of(file).is_none_or(|family| self.main(family) == Some(file))
    }

    pub fn main(&self, family: Key) -> Option<FileId> {
        self.mains.get(&family).copied()
    }

    /// The main file of a file's family, which may be that file.
    pub fn main_of(&self, file: FileId) -> Option<FileId> {
        self.main(self.key_of(file)?)
    }

    pub(super) fn key_of(&self, main: FileId) -> Option<Key> {
        self.members.get(&main).map(|(key, _)| *key)
    }

    pub fn children(&self, main: FileId) -> impl Iterator<Item = FileId> {
        self.family_of(main).into_iter().flat_map(|family| family.children.keys().copied())
    }

    /// Whether a line is waiting for another file to be written.
    pub fn is_waiting(&self, main: FileId) -> bool {
        self.family_of(main).is_some_and(|family| !family.waiting.is_empty())
    }

    fn family_of(&self, main: FileId) -> Option<&Family> {
        self.families.get(&self.key_of(main)?).map(|family| &**family)
    }

    pub fn note_orphans(&mut self, family: Key, written: Time) {
        let latest = self.orphans.entry(family).or_default();
        *latest = written.max(*latest);
    }

    /// Each family without a main file, and when its files were last written.
    pub fn orphans(&self) -> impl Iterator<Item = (Key, Time)> {
        self.orphans.iter().map(|(key, written)| (*key, *written))
    }

    pub(super) fn forget_orphans(&mut self, family: Key) {
        self.orphans.remove(&family);
    }

    pub(super) fn take(&mut self, key: Key) -> Family {
        self.families.remove(&key).map(|family| *family).unwrap_or_default()
    }

    pub(super) fn put_back(&mut self, key: Key, family: Family) {
        if family.has_children() || !family.waiting.is_empty() {
            self.families.insert(key, family.into());
        }
    }
}
