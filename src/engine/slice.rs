//! A slice is one family's turn at being read: about 1 MiB of a main file and its children's files, merged by the times
//! of their lines.
//!
//! A file whose next line has not been taken is in one of three states:
//! - *due*: it is read when its line is the oldest;
//! - *waiting* ([`Step::Wait`]): its line needs another file to be written, and is offered again in a later slice;
//! - *deferred* ([`Step::Defer`]): its line has no place in the tree yet, and is offered again after other lines.
//!
//! A slice always ends. A line is offered again only after another line was taken, after a child's file was first read
//! for it, or with more urgency. A line that is still put off at the highest urgency is skipped.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::families::Family;
use super::router::Offer;
use super::{Amount, Cursor, Engine, Io, Key, Source};
use crate::agents::{Children, Content, Context, Step, Timeout, Urgency};
use crate::model::time::Time;
use crate::source::FileId;

/// How much is read before other conversations get their turn.
pub const SLICE_BYTES: u64 = 1 << 20;
/// How long a line waits for another file to be written.
const MAX_WAIT: Duration = Duration::from_secs(5);
/// Among several files, each one's batches start small and grow, so that little is parsed in vain.
const MIN_BATCH_BYTES: usize = 16 << 10;
const MAX_BATCH_BYTES: usize = 256 << 10;
/// Past this many bytes of parsed batches, all are dropped, and their unread lines are parsed again when due.
const MAX_HELD_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// All is read that can be.
    Finished,
    /// The slice is used up, and there is more.
    Unfinished,
    /// A line is put off for now. Read again soon, even if nothing changes.
    Waiting,
}

/// The slice is used up.
struct OutOfBudget;

/// The next line of a file, and what has been tried for it.
struct Attempt {
    file: FileId,
    urgency: Urgency,
    /// If another file's line asked for this file to be read first: the time of that line.
    asked_at: Option<Time>,
    /// The children's files that were read first at this line's request. Each is read for it only once.
    read_first: FxHashSet<FileId>,
    /// `None` until the reader forwards the line. Then the conversation that takes it, or `Some(None)` if none does.
    forwarded: Option<Option<Key>>,
}

impl Attempt {
    fn new(file: FileId, urgency: Urgency, asked_at: Option<Time>) -> Self {
        Self { file, urgency, asked_at, read_first: FxHashSet::default(), forwarded: None }
    }
}

pub(super) struct ReadSlice<'a, 'io> {
    engine: &'a mut Engine,
    io: Io<'io>,
    family: &'a mut Family,
    family_key: Option<Key>,
    /// The conversation of the main file's latest line. The children's lines go to it.
    conversation: Option<Key>,
    /// The main file and the time of its next line, while it has lines that are due.
    main: Option<(FileId, Time)>,
    /// The time of the main file's next line, also while that line waits. `None` at the file's end.
    main_time: Option<Time>,
    cursors: FxHashMap<FileId, Cursor>,
    held_bytes: usize,
    /// The value of `engine.stats.bytes` at which the slice is used up.
    byte_limit: u64,
    /// The lines taken since the deferred files were last made due.
    taken_since_retry: usize,
    /// A line was taken during the present pass over the deferred files.
    pass_took_lines: bool,
    /// Some line's wait has not run out.
    is_waiting: bool,
    /// A deferred line is younger than [`MAX_WAIT`], so the line that explains it may not be written yet.
    has_recent_deferred_line: bool,
}

impl<'a, 'io> ReadSlice<'a, 'io> {
    pub fn new(
        engine: &'a mut Engine,
        io: Io<'io>,
        family: &'a mut Family,
        family_key: Option<Key>,
        conversation: Option<Key>,
    ) -> Self {
        Self {
            byte_limit: engine.stats.bytes + engine.max_slice_bytes.map_or(SLICE_BYTES, |max| max.min(SLICE_BYTES)),
            pass_took_lines: family.urgency.is_some(),
            engine,
            io,
            family,
            family_key,
            conversation,
            main: None,
            main_time: None,
            cursors: FxHashMap::default(),
            held_bytes: 0,
            taken_since_retry: 0,
            is_waiting: false,
            has_recent_deferred_line: false,
        }
    }

    /// Reads the family. If that gets to the end and no line waits, it then applies `timeout`.
    pub fn run(mut self, main: Option<FileId>, timeout: Option<Timeout>) -> Progress {
        self.main = main.map(|main| (main, Time::default()));
        let waiting_children = self.family.waiting.keys().filter(|file| self.family.id_of(**file).is_some());
        for file in waiting_children.copied().collect::<Vec<FileId>>() {
            self.family.due.insert(file, Time::default());
        }
        let max_urgency = if timeout == Some(Timeout::Final) { Urgency::LastChance } else { Urgency::Overdue };
        let outcome = self.read_all(max_urgency);
        self.release_cursors();
        let has_deferred_lines = self.family.deferred.first().is_some();
        let Some(key) = self.conversation.filter(|_| outcome.is_ok()) else { return self.progress(outcome) };
        // `get_mut` marks a conversation as unsaved, so it is called only for a real change.
        let conversations = &mut self.engine.conversations;
        if conversations.get(key).is_some_and(|conversation| conversation.has_deferred_lines != has_deferred_lines)
            && let Some(conversation) = conversations.get_mut(key)
        {
            conversation.has_deferred_lines = has_deferred_lines;
        }
        if let Some(timeout) = timeout.filter(|_| !self.is_waiting) {
            let children = FamilyView { family: self.family, source: self.io.source, attempts: &[] };
            self.engine.time_out(self.io.archive, key, timeout, &Context::without_line(&children));
        }
        self.progress(outcome)
    }

    fn progress(&self, outcome: Result<(), OutOfBudget>) -> Progress {
        match outcome {
            Err(OutOfBudget) => Progress::Unfinished,
            Ok(()) if self.is_waiting || self.has_recent_deferred_line => Progress::Waiting,
            Ok(()) => Progress::Finished,
        }
    }

    fn read_all(&mut self, max_urgency: Urgency) -> Result<(), OutOfBudget> {
        loop {
            let first_child = self.family.due.first();
            if let Some((main, _)) = self.main.take_if(|(_, time)| first_child.is_none_or(|(due, _)| *time <= due)) {
                self.read_file(main, Urgency::Normal)?;
            } else if let Some((_, child)) = first_child {
                self.read_file(child, Urgency::Normal)?;
            } else if let Some((child, urgency)) = self.next_deferred(max_urgency) {
                self.read_file(child, urgency)?;
            } else {
                return Ok(());
            }
        }
    }

    /// When nothing else can be read, the deferred lines are tried in passes, oldest first. Urgency rises after each
    /// pass that takes no line.
    fn next_deferred(&mut self, max_urgency: Urgency) -> Option<(FileId, Urgency)> {
        let family = &mut *self.family;
        loop {
            match family.pass.pop().zip(family.urgency) {
                Some((child, urgency)) if family.deferred.contains(child) => {
                    return Some((child, urgency.min(max_urgency)));
                }
                Some(_) => continue,
                None => {}
            }
            let next = match family.urgency {
                _ if std::mem::take(&mut self.pass_took_lines) => Some(Urgency::Normal),
                None => Some(Urgency::Normal),
                Some(Urgency::Normal) if !self.is_waiting => Some(Urgency::Overdue),
                Some(Urgency::Overdue) => Some(Urgency::LastChance),
                Some(_) => None,
            };
            family.urgency = next.filter(|next| *next <= max_urgency && family.deferred.first().is_some());
            family.urgency?;
            family.pass = family.deferred.files().rev().collect();
        }
    }

    /// Reads a file until another one is due. A line can ask for a child's file to be read first, and a line of that
    /// for a further one, so the files in progress form a stack.
    fn read_file(&mut self, file: FileId, urgency: Urgency) -> Result<(), OutOfBudget> {
        let mut stack = vec![self.begin(file, urgency, None)];
        while let Some(file) = stack.last().map(|attempt| attempt.file) {
            let mut cursor = match self.cursor(file) {
                Ok(Some(cursor)) => cursor,
                Ok(None) => {
                    stack.pop();
                    self.end_of_file(file);
                    continue;
                }
                Err(OutOfBudget) => {
                    stack.iter().for_each(|attempt| self.make_due(attempt.file, Time::default()));
                    return Err(OutOfBudget);
                }
            };
            self.read_batch(&mut cursor, &mut stack);
            self.cursors.insert(file, cursor);
        }
        Ok(())
    }

    fn begin(&mut self, file: FileId, urgency: Urgency, asked_at: Option<Time>) -> Attempt {
        self.family.due.remove(file);
        self.family.deferred.remove(file);
        Attempt::new(file, urgency, asked_at)
    }

    fn make_due(&mut self, file: FileId, time: Time) {
        match self.family.id_of(file) {
            Some(_) => self.family.due.insert(file, time),
            None => self.main = Some((file, time)),
        }
    }

    /// Takes the lines of the file on top of `stack`, until the batch ends or the top changes.
    fn read_batch(&mut self, cursor: &mut Cursor, stack: &mut Vec<Attempt>) {
        while let (Some(frame), Some(attempt)) = (cursor.next(), stack.last()) {
            let (file, is_child) = (attempt.file, self.family.id_of(attempt.file).is_some());
            let time = if let Content::Record(parsed) = &frame.content { parsed.time } else { None };
            if !is_child {
                self.main_time = time.or(self.main_time);
            }
            // A file that was asked for is read to its end, and the line that asked comes right after it.
            let may_yield = stack.len() == 1 && attempt.read_first.is_empty();
            if let Some(time) = time.filter(|time| may_yield && self.is_other_due(*time, is_child)) {
                stack.pop();
                return self.make_due(file, time);
            }
            let arrival = cursor.origin.arrival;
            let is_old = self.engine.input_is_whole || arrival + MAX_WAIT <= self.io.now;
            // A pass over the deferred files must not make a line overdue that has only just been written.
            if let Some(attempt) = stack.last_mut().filter(|attempt| attempt.urgency == Urgency::Overdue)
                && !is_old
                && !self.family.waiting.contains_key(&file)
            {
                attempt.urgency = Urgency::Normal;
            }
            let step = self.offer(cursor, stack);
            let Some(attempt) = stack.last_mut() else { return };
            match step {
                Step::After(id) => {
                    let unread = |child: &FileId| self.family.is_unread(*child) && !attempt.read_first.contains(child);
                    let child = self.family.files_of(&id).find(unread);
                    if let Some(child) = child {
                        attempt.read_first.insert(child);
                        let asked_at = time.or(attempt.asked_at).or(self.main_time);
                        return stack.push(self.begin(child, Urgency::Normal, asked_at));
                    }
                }
                Step::Forward(id) if attempt.forwarded.is_none() => {
                    attempt.forwarded = Some(self.conversation.and_then(|own| self.engine.other_with_child(own, &id)));
                    continue;
                }
                Step::Defer if is_child && attempt.urgency < Urgency::LastChance => {
                    self.has_recent_deferred_line |= !is_old;
                    self.family.waiting.remove(&file);
                    self.family.deferred.insert(file, time.unwrap_or_default());
                    return drop(stack.pop());
                }
                Step::Wait if attempt.urgency == Urgency::Normal => {
                    if !self.is_wait_over(file, arrival) {
                        return drop(stack.pop());
                    }
                    attempt.urgency = Urgency::Overdue;
                    continue;
                }
                Step::Used | Step::Ignored | Step::Unknown(_) | Step::TooDeep => {
                    self.take(cursor, attempt);
                    continue;
                }
                Step::Forward(_) | Step::Defer | Step::Wait => {}
            }
            // The reader asked for what cannot be granted, so the line is skipped.
            self.engine.stats.unplaced(&mut cursor.state, &cursor.origin.path);
            self.take(cursor, attempt);
        }
    }

    /// Whether another file's next line comes before this one. The main file goes first where times are equal, and
    /// until one of its lines has named the conversation.
    fn is_other_due(&self, time: Time, is_child: bool) -> bool {
        let is_child_due = self.family.due.first().is_some_and(|(due, _)| due < time);
        if is_child {
            is_child_due || self.main.is_some_and(|(_, due)| due <= time)
        } else {
            is_child_due && self.conversation.is_some()
        }
    }

    fn offer(&mut self, cursor: &mut Cursor, stack: &[Attempt]) -> Step {
        let Some(attempt) = stack.last() else { return Step::Ignored };
        let children = FamilyView { family: self.family, source: self.io.source, attempts: stack };
        let child = self.family.id_of(attempt.file);
        let offer = Offer {
            file: attempt.file,
            conversation: child.and(self.conversation.or(self.family_key)),
            forwarded_to: attempt.forwarded.flatten(),
            context: Context {
                child,
                until: attempt.asked_at.or(self.main_time),
                urgency: attempt.urgency,
                may_forward: attempt.forwarded.is_none(),
                ..Context::without_line(&children)
            },
        };
        let step = self.engine.offer(self.io.archive, cursor, offer);
        if child.is_none() || self.conversation.is_none() {
            self.conversation = cursor.state.conversation.or(self.conversation);
        }
        step
    }

    fn take(&mut self, cursor: &mut Cursor, attempt: &mut Attempt) {
        self.engine.stats.bytes += cursor.take() as u64;
        self.family.waiting.remove(&attempt.file);
        *attempt = Attempt::new(attempt.file, Urgency::Normal, attempt.asked_at);
        self.pass_took_lines = true;
        // With n deferred files, all are tried again after every n lines taken, which keeps the cost linear.
        self.taken_since_retry += 1;
        if self.taken_since_retry >= self.family.deferred.files().len() && self.family.urgency.is_none() {
            self.taken_since_retry = 0;
            while let Some((time, file)) = self.family.deferred.first() {
                self.family.deferred.remove(file);
                self.family.due.insert(file, time);
            }
        }
    }

    /// Starts the line's wait if it has not begun, and says whether it has run out. It lasts [`MAX_WAIT`] from the
    /// family's last write. While any line of the slice still waits, no other wait runs out, so a parent waits for its
    /// child.
    fn is_wait_over(&mut self, file: FileId, arrival: Time) -> bool {
        let began = *self.family.waiting.entry(file).or_insert(self.family.last_write.max(arrival).min(self.io.now));
        let can_wait = !self.engine.input_is_whole && self.family_key.is_some();
        self.is_waiting |= can_wait && self.io.now < began + MAX_WAIT;
        !self.is_waiting
    }

    fn end_of_file(&mut self, file: FileId) {
        self.family.waiting.remove(&file);
        let Some(child) = self.family.id_of(file) else {
            self.main_time = None;
            return;
        };
        if let Some(key) = self.conversation {
            let children = FamilyView { family: self.family, source: self.io.source, attempts: &[] };
            self.engine.end_of_child(self.io.archive, key, child, &Context::without_line(&children));
        }
    }

    /// A cursor with a next frame, taken out of `cursors`. `None` at the file's end.
    fn cursor(&mut self, file: FileId) -> Result<Option<Cursor>, OutOfBudget> {
        let amount = match self.cursors.remove(&file) {
            Some(cursor) if cursor.next().is_some() => return Ok(Some(cursor)),
            Some(cursor) => {
                let length = cursor.batch.bytes().len();
                self.held_bytes = self.held_bytes.saturating_sub(length);
                self.io.source.advance(file, cursor);
                Amount::Bytes((2 * length).clamp(MIN_BATCH_BYTES, MAX_BATCH_BYTES))
            }
            None if self.family.id_of(file).is_some() => Amount::FirstRecord,
            None if self.family.has_children() => Amount::Bytes(MIN_BATCH_BYTES),
            None => Amount::Bytes(MAX_BATCH_BYTES),
        };
        if self.engine.stats.bytes >= self.byte_limit {
            return Err(OutOfBudget);
        }
        if self.held_bytes > MAX_HELD_BYTES {
            self.release_cursors();
        }
        Ok(self.io.source.read(file, amount).inspect(|cursor| self.held_bytes += cursor.batch.bytes().len()))
    }

    fn release_cursors(&mut self) {
        self.held_bytes = 0;
        for (file, cursor) in self.cursors.drain() {
            self.io.source.advance(file, cursor);
        }
    }
}

struct FamilyView<'a> {
    family: &'a Family,
    source: &'a dyn Source,
    attempts: &'a [Attempt],
}

impl Children for FamilyView<'_> {
    fn has_unread(&self, id: &str) -> bool {
        let Some(attempt) = self.attempts.last() else { return false };
        self.family.files_of(id).any(|file| self.family.is_unread(file) && !attempt.read_first.contains(&file))
    }

    fn sidecar(&self, id: &str) -> Option<String> {
        self.family.files_of(id).find_map(|file| self.source.sidecar(file))
    }
}
