//! The one path from files and pipes to finished spans. The commands differ only in what they feed it and in
//! where they send what it gives.

mod conversation;
mod follow;
mod household;
mod pipe;
mod silence;
mod tally;
mod tracer;
mod turn;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

pub use conversation::{Conversation, Key};
pub use follow::Follower;
use household::Households;
pub use pipe::PipeInput;
pub use tally::{LineCounts, Tally};
pub use tracer::Harvest;
use tracer::Tracer;

use crate::content::Policy;
use crate::format::Format;
use crate::source::{FileId, Files, Found, Reach, Role, Roots, TrackedFile};
use crate::state::{Checkpoint, Outgoing, Store};
use crate::time::Time;
use crate::trace::Span;

/// What is found at the very first start is history if it has been untouched for this long.
const HISTORY_AGE: Duration = Duration::from_secs(300);
/// How many ended conversations a command with no state directory keeps in memory before it sets them aside.
const MAX_IDLE_CONVERSATIONS: usize = 64;

#[derive(Debug, Default)]
pub struct Options {
    pub policy: Policy,
    pub format: Option<Format>,
    /// Files last written before this are passed over, until they are written again.
    pub since: Time,
    pub idle_timeout: Option<Duration>,
}

/// Call [`Self::scan`], then [`Self::read_next`] until it has no more, taking the [`Self::harvest`] in between.
/// A command that follows files lets a [`Follower`] keep it up to date; one that does not calls [`Self::finish`].
pub struct Pipeline {
    roots: Roots,
    files: Files,
    tracer: Tracer,
    households: Households,
    since: Time,
    idle_timeout: Option<Duration>,
    /// No more input will come, so nothing is waited for.
    ending: bool,
    /// Files to be read again even if they do not change.
    revisits: BTreeSet<(Time, FileId)>,
    /// Since when a file's next line has waited for a subagent's file.
    waiting: BTreeMap<FileId, Time>,
    /// The paths that were reported as unreadable, so that each is named once.
    reported: BTreeSet<u64>,
}

impl Pipeline {
    /// Carries on from whatever `store` holds.
    pub fn new(roots: Roots, options: Options, store: Store) -> anyhow::Result<Self> {
        let mut files = Files::default();
        store.each_file(|id, file| {
            let reach = roots.reach(&file.path);
            files.restore(id, file, reach);
        })?;
        let conversations = store.open_conversations()?;
        let mut tracer = Tracer::new(options.policy, options.format, store);
        tracer.conversations = conversations;
        Ok(Self {
            roots,
            files,
            tracer,
            households: Households::default(),
            since: options.since,
            idle_timeout: options.idle_timeout,
            ending: false,
            revisits: BTreeSet::new(),
            waiting: BTreeMap::new(),
            reported: BTreeSet::new(),
        })
    }

    /// Looks at every file under the roots, and queues those with something new. `on_folder` gets each folder.
    pub fn scan(&mut self, now: Time, mut on_folder: impl FnMut(&Path)) {
        let was_idle = self.files.queue.is_empty();
        self.files.begin_sweep();
        self.roots
            .walk(|found| note(found, &mut self.files, &mut self.tracer.tally, &mut self.reported, &mut on_folder));
        self.files.end_sweep(now);
        self.take_changes(now);
        if was_idle {
            self.files.sort_backlog();
        }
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

    /// From now on the input is taken to be whole: a last line needs no newline, and no file is waited for.
    pub fn expect_no_more(&mut self) {
        self.ending = true;
        for (_, file) in std::mem::take(&mut self.revisits) {
            self.files.enqueue(file);
        }
    }

    pub fn has_unread(&self) -> bool {
        !self.files.queue.is_empty()
    }

    pub fn harvest(&mut self) -> Harvest {
        std::mem::take(&mut self.tracer.harvest)
    }

    /// Reads all there is, ends all that is open, and hands what comes of it to `deliver` as it goes.
    pub fn finish(&mut self, mut deliver: impl FnMut(Harvest, &Tally) -> anyhow::Result<()>) -> anyhow::Result<()> {
        self.expect_no_more();
        while self.read_next(Time::now()) || self.end_next(Time::now()) {
            deliver(self.harvest(), &self.tracer.tally)?;
            self.shed()?;
        }
        Ok(())
    }

    /// Keeps memory flat where nothing is saved: the records of ended conversations go to a temporary store.
    pub fn shed(&mut self) -> anyhow::Result<()> {
        self.files.unsaved.clear();
        let idle = self.tracer.conversations.values().filter(|conversation| !conversation.is_open());
        if self.tracer.conversations.len() > MAX_IDLE_CONVERSATIONS && idle.count() > MAX_IDLE_CONVERSATIONS / 2 {
            self.save_where(&Outgoing::default(), Time::now(), |conversation| !conversation.is_open())?;
        }
        Ok(())
    }

    /// Moves read positions, open runs and the outbox in one transaction. If it fails, nothing is forgotten,
    /// and it can be tried again.
    pub fn save(&mut self, outgoing: &Outgoing, now: Time) -> anyhow::Result<()> {
        self.save_where(outgoing, now, |_| true)
    }

    fn save_where(
        &mut self,
        outgoing: &Outgoing,
        now: Time,
        wanted: impl Fn(&Conversation) -> bool,
    ) -> anyhow::Result<()> {
        let Tracer { conversations, store, policy, claims, .. } = &mut self.tracer;
        let is_due = |conversation: &Conversation| conversation.unsaved && wanted(conversation);
        for conversation in conversations.values_mut().filter(|conversation| is_due(conversation)) {
            conversation.reader.seal(policy);
        }
        let checkpoint = Checkpoint {
            files: self.files.unsaved.iter().map(|id| (*id, self.files.get(*id))).collect(),
            conversations: conversations
                .iter()
                .filter(|(_, conversation)| is_due(conversation))
                .map(|(key, conversation)| (*key, &**conversation))
                .collect(),
            claims,
            outgoing,
        };
        store.commit(&checkpoint, now)?;
        self.files.unsaved.clear();
        claims.clear();
        conversations.retain(|_, conversation| {
            if is_due(conversation) {
                conversation.unsaved = false;
                conversation.tree.contents.mark_saved();
            }
            conversation.is_open()
        });
        Ok(())
    }

    pub fn store(&self) -> &Store {
        &self.tracer.store
    }

    pub fn roots(&self) -> &Roots {
        &self.roots
    }

    pub fn since(&self) -> Time {
        self.since
    }

    /// Whether the file has been reported as unreadable.
    pub fn is_unreadable(&self, path: &Path) -> bool {
        self.reported.contains(&crate::source::path_hash(path))
    }

    /// Each file's format, going by its first lines, or why it has none.
    pub fn survey(&mut self) -> Vec<(Box<Path>, &'static str)> {
        let files = self.files.iter().filter(|(_, file)| file.reach > Reach::Companion || file.role == Role::Subagent);
        let files: Vec<(FileId, Box<Path>, bool)> =
            files.map(|(id, file)| (id, file.path.clone(), file.modified < self.since)).collect();
        let describe = |(id, path, is_old): (FileId, Box<Path>, bool)| {
            if let Err(cause) = self.files.open(id) {
                self.tracer.tally.unreadable(&path, &cause);
            }
            let format =
                if is_old { Some("older than --since") } else { self.peek(id, |_, format| Some(format.name())) };
            (path, format.unwrap_or("no agent events"))
        };
        files.into_iter().map(describe).collect()
    }

    pub fn tally(&self) -> &Tally {
        &self.tracer.tally
    }

    /// The files under the roots that are there now.
    pub fn files(&self) -> impl Iterator<Item = &TrackedFile> {
        self.files
            .iter()
            .map(|(_, file)| file)
            .filter(|file| file.reach != Reach::Outside && file.missing_since.is_none())
    }

    /// The bytes that wait their turn. A last line that is still being written does not count.
    pub fn unread_bytes(&self) -> u64 {
        let mains = self.files.queue.files().filter_map(|id| self.files.get(id));
        let with_subagents = |main: &TrackedFile| {
            let subagents = self.households.key_of(main).into_iter().flat_map(|key| self.households.subagents(key));
            main.unread() + subagents.filter_map(|id| self.files.get(id)).map(TrackedFile::unread).sum::<u64>()
        };
        mains.filter(|file| file.role != Role::Foreign).map(with_subagents).sum()
    }

    /// When each open subagent began, leaving out history.
    pub fn open_subagents(&self) -> impl Iterator<Item = Time> {
        let current = self.tracer.conversations.values().filter(|conversation| !conversation.history);
        current.flat_map(|conversation| conversation.tree.open_subagents())
    }

    /// The spans that are still open, as they would be if the input ended now.
    pub fn preview(&self) -> Vec<Span> {
        let spans = |conversation: &Conversation| {
            let mut spans = conversation.tree.preview();
            spans.retain(|span| !conversation.copied_runs.contains(&span.trace));
            spans
        };
        self.tracer.conversations.values().flat_map(|conversation| spans(conversation)).collect()
    }
}

fn note(
    found: Found,
    files: &mut Files,
    tally: &mut Tally,
    reported: &mut BTreeSet<u64>,
    on_folder: &mut impl FnMut(&Path),
) {
    match found {
        Found::File(path, metadata, reach) => files.observe(path, metadata, reach),
        Found::Folder(folder) => on_folder(folder),
        Found::Unreadable(path, cause) => {
            if reported.insert(crate::source::path_hash(path)) {
                tally.unreadable(path, cause);
            }
        }
    }
}
