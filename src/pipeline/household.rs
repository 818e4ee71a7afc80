//! Sorts changed files into main files, which are queued, and subagents' own files, which wait to be asked for.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::tracer::conversation_key;
use super::{Key, Pipeline};
use crate::agents::{Format, Layout, Lead, Next, Record};
use crate::model::attribute::Name;
use crate::model::time::Time;
use crate::source::{FileId, Fill, Reach, Role, TrackedFile, Window, path_hash};

/// How long after a subagent's file its meta file may still appear.
const META_GRACE: Duration = Duration::from_secs(10);
/// How many records are looked at for a file's first message.
const MAX_PEEKED: usize = 200;

/// The files of conversations that have several.
#[derive(Debug, Default)]
pub struct Households {
    mains: FxHashMap<Key, FileId>,
    /// By conversation, and by the hash of the subagent's id.
    subagents: BTreeMap<(Key, u64), FileId>,
    /// Conversations with subagents' files and no main file, and when those were last written.
    pub orphans: BTreeMap<Key, Time>,
    /// What was last seen at a file's offset, for the one conversation that is being read.
    leads: (Key, FxHashMap<FileId, (u64, Lead)>),
}

impl Households {
    pub fn key_of(&self, main: &TrackedFile) -> Option<Key> {
        match (Layout::of(&main.path), main.path.parent()) {
            (Layout::Session { id }, Some(project)) => Some(conversation_key(Layout::FORMAT, id, path_hash(project))),
            _ => main.bookmark.conversation.filter(|_| main.bookmark.format.is_some_and(Format::spans_files)),
        }
    }

    pub fn subagents(&self, key: Key) -> impl Iterator<Item = FileId> {
        self.subagents.range((key, 0)..=(key, u64::MAX)).map(|(_, file)| *file)
    }

    pub fn subagent(&self, key: Key, id: &str) -> Option<FileId> {
        self.subagents.get(&(key, xxh3_64(id.as_bytes()))).copied()
    }

    pub fn take_subagents(&mut self, key: Key, wanted: impl Fn(FileId) -> bool) -> Vec<FileId> {
        self.subagents.extract_if((key, 0)..=(key, u64::MAX), |_, file| wanted(*file)).map(|(_, file)| file).collect()
    }

    pub fn set_main(&mut self, key: Key, main: FileId) {
        self.mains.insert(key, main);
        self.orphans.remove(&key);
    }
}

impl Pipeline {
    /// Queues what changed since the last call.
    pub(super) fn take_changes(&mut self, now: Time) {
        let mut stirred = self.files.take_stirred(now);
        for id in &stirred {
            self.note_if_passed_over(*id);
        }
        stirred.retain(|id| self.files.get(*id).is_some_and(|file| file.reach != Reach::Outside));
        let (subagents, mains): (Vec<FileId>, Vec<FileId>) =
            stirred.into_iter().partition(|id| self.role_of(*id) == Role::Subagent);
        for id in mains {
            if let Some(key) = self.files.get(id).and_then(|file| self.households.key_of(file)) {
                self.households.set_main(key, id);
            }
            if self.files.get(id).is_some_and(|file| !file.passed_over) {
                self.queue_main(id);
            }
        }
        for id in subagents {
            let Some(file) = self.files.get(id) else { continue };
            let (Some(key), Layout::Subagent { id: agent, .. }) = (file.bookmark.conversation, Layout::of(&file.path))
            else {
                continue;
            };
            self.households.subagents.insert((key, xxh3_64(agent.as_bytes())), id);
            let main = self
                .households
                .mains
                .get(&key)
                .copied()
                .filter(|main| self.files.get(*main).is_some_and(|main| main.size > 0));
            match main {
                _ if file.modified < self.since || file.unread() == 0 => {}
                Some(main) => self.queue_main(main),
                None if file.reach > Reach::Companion => {
                    let written = self.households.orphans.entry(key).or_default();
                    *written = file.modified.max(*written);
                }
                None => {}
            }
        }
    }

    fn note_if_passed_over(&mut self, id: FileId) {
        let Some(file) = self.files.get(id) else { return };
        let passed_over = file.reach == Reach::Outside || file.modified < self.since && file.position.offset == 0;
        if file.passed_over != passed_over
            && let Some(file) = self.files.get_mut(id)
        {
            file.passed_over = passed_over;
        }
    }

    pub(super) fn queue_main(&mut self, id: FileId) {
        let Some(file) = self.files.get(id).filter(|file| file.role != Role::Undecided) else { return };
        if file.began.is_none() && file.position.offset == 0 && file.is_session() {
            self.join_lineage(id);
        }
        self.files.enqueue(id);
    }

    /// Puts a session in one family with its forks, so that the original is read first.
    fn join_lineage(&mut self, id: FileId) {
        let mut began = None;
        let lineage = self.peek(id, |record, format| {
            if !format.spans_files() {
                return Some(None);
            }
            began = began.or(record.time());
            Layout::lineage(record).map(|first| Some(xxh3_64(first.as_bytes())))
        });
        if let Some((file, family)) = self.files.get(id).zip(lineage.flatten()) {
            self.files.set_lineage(id, family, began.unwrap_or(file.modified));
        }
    }

    fn role_of(&mut self, id: FileId) -> Role {
        let Some(file) = self.files.get(id) else { return Role::Foreign };
        if file.role != Role::Undecided {
            return file.role;
        }
        let key = |session: &str, project| conversation_key(Layout::FORMAT, session, project);
        let (role, conversation) = match Layout::of(&file.path) {
            Layout::Subagent { project, session: Some(session), .. } => {
                (Role::Subagent, Some(key(session, path_hash(project))))
            }
            Layout::Subagent { project, .. } => {
                let (project, is_companion) = (path_hash(project), file.reach == Reach::Companion);
                let owner = self.peek(id, |record, format| {
                    let speaks = Layout::lineage(record).is_some() || !format.spans_files();
                    let owner = Layout::owner(record).map(|session| key(session, project));
                    (speaks || owner.is_some()).then_some(owner)
                });
                match owner {
                    Some(Some(key)) => (Role::Subagent, Some(key)),
                    Some(None) if !is_companion => (Role::Main, None),
                    _ => return Role::Undecided,
                }
            }
            _ => (Role::Main, None),
        };
        if let Some(file) = self.files.get_mut(id) {
            (file.role, file.bookmark.conversation) = (role, conversation);
        }
        role
    }

    /// Tells a conversation's reader which of its subagents' files have unread messages.
    pub(super) fn introduce(&mut self, key: Key, now: Time) {
        if self.households.leads.0 != key {
            self.households.leads = (key, FxHashMap::default());
        }
        let mut leads = Vec::new();
        for id in self.households.subagents(key).collect::<Vec<FileId>>() {
            let Some(file) = self.files.get(id).filter(|file| file.unread() > 0) else { continue };
            let reader =
                self.tracer.conversations.get_mut(&key).and_then(|conversation| conversation.reader.subagent_files());
            if matches!((reader, Layout::of(&file.path)), (Some(reader), Layout::Subagent { id, .. }) if !reader.is_reading(id))
            {
                leads.extend(self.lead(id, now));
            }
        }
        if let Some(reader) =
            self.tracer.conversations.get_mut(&key).and_then(|conversation| conversation.reader.subagent_files())
        {
            reader.introduce(leads);
        }
    }

    fn lead(&mut self, id: FileId, now: Time) -> Option<Lead> {
        let file = self.files.get(id)?;
        let (path, offset, written) = (file.path.clone(), file.position.offset, file.modified);
        let settled = self.ending || written + META_GRACE < now;
        if let Some((_, lead)) = self.households.leads.1.get(&id).filter(|(seen_at, _)| *seen_at == offset && settled) {
            return Some(lead.clone());
        }
        let meta = || fs::read_to_string(Layout::meta_file(&path)).unwrap_or_default();
        let policy = self.tracer.policy.clone();
        let lead = self.peek(id, |record, _| Lead::new(&path, record, meta, written, &policy))?;
        if settled {
            self.households.leads.1.insert(id, (offset, lead.clone()));
        }
        Some(lead)
    }

    /// The id of a conversation that only subagents' files speak of.
    pub(super) fn orphan_id(&mut self, key: Key) -> Option<Name> {
        let files: Vec<FileId> = self.households.subagents(key).collect();
        files
            .into_iter()
            .find_map(|file| self.peek(file, |record, _| record.conversation().map(crate::model::attribute::name)))
    }

    /// The first thing that `look` makes of a file's unread records, which stay unread.
    pub(super) fn peek<T>(&mut self, id: FileId, mut look: impl FnMut(&Record, Format) -> Option<T>) -> Option<T> {
        let handle = self.files.open(id).ok()??;
        let file = self.files.get(id)?;
        let (mut window, mut bookmark) = (Window::small(file.position), file.bookmark);
        let mut peeked = 0;
        while peeked < MAX_PEEKED {
            let next = bookmark.next(window.bytes(), window.at_end(), self.tracer.forced, |bookmark, next| {
                peeked += 1;
                let Next::Record { record, format, .. } = next else { return Ok(()) };
                bookmark.format = Some(format);
                look(record, format).map_or(Ok(()), Err)
            });
            match next {
                Err(seen) => return Some(seen),
                Ok(Some(length)) => window.consume(length),
                Ok(None)
                    if !window.at_end()
                        && window.fill(&handle, file.size, bookmark.needs_whole_line()).ok()? == Fill::Read => {}
                Ok(None) => break,
            }
        }
        None
    }
}
