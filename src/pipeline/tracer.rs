//! Routes records to their conversations, and gathers the spans that they finish.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::Path;
use std::rc::Rc;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::conversation::{Conversation, Key};
use super::tally::Tally;
use crate::agents::{Advice, Bookmark, Emitter, Extent, Flaw, Format, Next, Origin, Reader, Record, Step, Unread};
use crate::model::attribute::{Name, name};
use crate::model::content::Policy;
use crate::model::event::Event;
use crate::model::span::Span;
use crate::model::time::Time;
use crate::source::{FileId, path_hash};
use crate::store::Store;
use crate::trace::{Output, Stamp};

/// What the tracer needs to know of the input that a record came from.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub path: &'a Path,
    pub file: Option<FileId>,
    pub family: u64,
    pub origin: Origin<'a>,
    pub arrival: Time,
    pub live: bool,
    pub history: bool,
    /// The user named it, so finished spans in it are to be sent on.
    pub named: bool,
}

#[derive(Debug, Default)]
pub struct Harvest {
    pub spans: Vec<Span>,
    /// Spans of history, which are exported but not counted.
    pub history: Vec<Span>,
    /// OTLP/JSON requests that were found in the input, each with its length in bytes.
    pub requests: Vec<(ExportTraceServiceRequest, usize)>,
}

pub struct Tracer {
    pub policy: Rc<Policy>,
    pub forced: Option<Format>,
    pub store: Store,
    /// Those with open runs, and those that have not been saved since their last run ended.
    pub conversations: BTreeMap<Key, Box<Conversation>>,
    /// The runs that began since the last save, and the files that gave them.
    pub claims: BTreeMap<u128, u64>,
    pub harvest: Harvest,
    pub tally: Tally,
    events: Vec<Event>,
    output: Output,
    advice: Vec<Advice>,
    advised: usize,
}

pub fn conversation_key(format: Format, id: &str, scope: u64) -> Key {
    xxh3_64_with_seed(id.as_bytes(), xxh3_64_with_seed(format.name().as_bytes(), scope))
}

impl Tracer {
    pub fn new(policy: Policy, forced: Option<Format>, store: Store) -> Self {
        Self {
            policy: policy.into(),
            forced,
            store,
            conversations: BTreeMap::new(),
            claims: BTreeMap::new(),
            harvest: Harvest::default(),
            tally: Tally::default(),
            events: Vec::new(),
            output: Output::default(),
            advice: Vec::new(),
            advised: 0,
        }
    }

    /// Takes what `bytes` opens with, and gives its length; `None` if it needs more bytes. A step other than
    /// that is the reader's wish, and leaves the record unread.
    pub fn take(
        &mut self,
        bookmark: &mut Bookmark,
        bytes: &[u8],
        at_end: bool,
        source: Source,
    ) -> Result<Option<usize>, Step> {
        bookmark.next(bytes, at_end, self.forced, |bookmark, next| {
            match next {
                Next::Record { record, format, prefix_time, bytes } => {
                    if bookmark.format.replace(format).is_none() {
                        self.tally.recognised(bookmark, source.path);
                    }
                    let stamp = Stamp {
                        recorded: record.time().or(prefix_time),
                        arrival: source.arrival,
                        live: source.live,
                        bytes,
                    };
                    match self.read(bookmark, record, format, stamp, source) {
                        Step::Used => self.tally.lines.used += 1,
                        Step::Ignored => self.tally.lines.ignored += 1,
                        Step::TooDeep => self.output.too_deep = true,
                        wish => return Err(wish),
                    }
                    if std::mem::take(&mut self.output.too_deep) {
                        self.tally.too_deep(bookmark, source.path);
                    }
                }
                Next::Otlp(request) => {
                    bookmark.unread = Unread::Otlp;
                    match source.named.then(|| serde_json::from_str(request)) {
                        Some(Ok(parsed)) => self.harvest.requests.push((parsed, request.len())),
                        Some(Err(_)) => self.tally.flaw(bookmark, source.path, Flaw::NotOtlp),
                        None => {}
                    }
                }
                Next::Unknown => bookmark.unread = bookmark.unread.max(Unread::OtherJson),
                Next::Flaw(flaw) => self.tally.flaw(bookmark, source.path, flaw),
            }
            Ok(())
        })
    }

    fn read(&mut self, bookmark: &mut Bookmark, record: &Record, format: Format, stamp: Stamp, source: Source) -> Step {
        let key = self.route(bookmark, record, format, source);
        bookmark.conversation = Some(key);
        if let Some(conversation) = self.conversations.get_mut(&key) {
            conversation.last_write = conversation.last_write.max(source.arrival);
            conversation.history = source.history;
            if source.origin.subagent.is_none() && (conversation.file != source.file || conversation.owner == 0) {
                (conversation.file, conversation.family, conversation.owner) =
                    (source.file, source.family, path_hash(source.path));
            }
        }
        self.with_reader(key, stamp, |reader, id, out| reader.read(record, id, source.origin, out))
            .unwrap_or(Step::Ignored)
    }

    /// Finds the record's conversation, and has it in memory.
    fn route(&mut self, bookmark: &Bookmark, record: &Record, format: Format, source: Source) -> Key {
        let stated = record.conversation().filter(|_| source.origin.subagent.is_none());
        let current = bookmark.conversation.filter(|key| {
            let known = self.conversations.get(key);
            stated.is_none() || known.is_some_and(|known| Some(&*known.id) == stated)
        });
        let key = current.unwrap_or_else(|| {
            let id = stated.unwrap_or_default();
            let own = conversation_key(format, id, source.family);
            match format.extent() {
                Extent::Folder => conversation_key(format, id, source.path.parent().map_or(0, path_hash)),
                Extent::AnyFile if stated.is_some() && !self.conversations.contains_key(&own) => {
                    // If it starts anew here while it is still open in another file, two processes share its id.
                    let shared = conversation_key(format, id, 0);
                    let elsewhere = |known: &Conversation| known.family != source.family && known.is_open();
                    let is_taken = self.conversations.get(&shared).is_some_and(|known| elsewhere(known));
                    if is_taken && record.opens_output() { own } else { shared }
                }
                Extent::AnyFile | Extent::OneFile => own,
            }
        });
        self.recall(key, format, || record.conversation().map_or_else(|| unnamed(record), name));
        key
    }

    pub fn recall(&mut self, key: Key, format: Format, id: impl FnOnce() -> Name) {
        if let Entry::Vacant(vacant) = self.conversations.entry(key) {
            // The record of ended runs only adds links and totals, so a conversation can do without it.
            let saved =
                self.store.conversation(key).inspect_err(|error| tracing::warn!("cannot read the state: {error:#}"));
            vacant.insert(saved.ok().flatten().unwrap_or_else(|| Conversation::new(format, id()).into()));
        }
    }

    /// Runs `act` on a conversation's reader, and passes on the events that it emits.
    pub fn with_reader<T>(
        &mut self,
        key: Key,
        stamp: Stamp,
        act: impl FnOnce(&mut Reader, &str, &mut Emitter) -> T,
    ) -> Option<T> {
        let conversation = self.conversations.get_mut(&key)?;
        let mut out = Emitter { policy: &self.policy, events: &mut self.events, advice: &mut self.advice };
        let result = act(&mut conversation.reader, &conversation.id, &mut out);
        if stamp.bytes > 0 || !self.events.is_empty() {
            conversation.admit(stamp, &mut self.events, &mut self.output);
            self.gather(key);
        }
        for advice in &self.advice[self.advised..] {
            tracing::info!("{advice}");
        }
        self.advised = self.advice.len();
        Some(result)
    }

    /// For when no more input is at hand: lines that waited for a time get one.
    pub fn caught_up(&mut self, family: u64) {
        let waiting = self
            .conversations
            .iter()
            .filter(|(_, conversation)| conversation.family == family && conversation.is_waiting_for_time());
        for key in waiting.map(|(key, _)| *key).collect::<Vec<Key>>() {
            if let Some(conversation) = self.conversations.get_mut(&key) {
                conversation.caught_up(&mut self.output);
            }
            self.gather(key);
        }
    }

    fn gather(&mut self, key: Key) {
        let Some(conversation) = self.conversations.get_mut(&key) else { return };
        for run in self.output.started.drain(..).filter(|_| conversation.format.spans_files()) {
            match self.claims.get(&run).copied().or_else(|| self.store.claim(run).ok().flatten()) {
                Some(owner) if owner != conversation.owner => conversation.copied_runs.push(run),
                _ => _ = self.claims.insert(run, conversation.owner),
            }
        }
        let harvest = if conversation.history { &mut self.harvest.history } else { &mut self.harvest.spans };
        for span in self.output.spans.drain(..) {
            match conversation.copied_runs.iter().position(|run| *run == span.trace) {
                Some(place) if span.is_root() => _ = conversation.copied_runs.swap_remove(place),
                Some(_) => {}
                None => harvest.push(span),
            }
        }
    }
}

/// An id for a conversation whose lines give none, from its first record.
fn unnamed(record: &Record) -> Name {
    format!("{:016x}", xxh3_64_with_seed(record.json().as_bytes(), 0)).into()
}
