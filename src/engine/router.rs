//! Gives one record to its conversation's reader, and gathers the spans that this finishes.

use xxhash_rust::xxh3::xxh3_64;

use super::messages::Message;
use super::{Archive, Conversation, Cursor, Engine, Key, Origin, conversation_key};
use crate::agents::{AnyReader, Content, Context, Emitter, Extent, Parsed, Step, Timeout};
use crate::framing::{DecoderState, LineError, SkipReason};
use crate::model::attribute::{Name, name};
use crate::model::event::{Ending, Event};
use crate::model::span::Span;
use crate::source::{FileId, path_hash};
use crate::trace::{Stamp, root_of};

pub(super) struct Offer<'a> {
    pub file: FileId,
    /// For a child's line, which does not choose its conversation.
    pub conversation: Option<Key>,
    pub forwarded_to: Option<Key>,
    pub context: Context<'a>,
}

impl Engine {
    /// Offers the cursor's next frame, and counts it unless the reader puts it off.
    pub(super) fn offer(&mut self, archive: &dyn Archive, cursor: &mut Cursor, offer: Offer) -> Step {
        let is_history = cursor.offset() < cursor.origin.history_until;
        let Cursor { batch, taken, state, origin, .. } = cursor;
        match batch.frames().get(*taken).map(|frame| &frame.content) {
            Some(Content::Record(parsed)) => {
                return self.offer_record(archive, parsed, state, origin, is_history, offer);
            }
            Some(Content::Otlp(request)) => {
                state.skip_reason = SkipReason::Otlp;
                match origin.forwards_otlp.then(|| serde_json::from_str(request)) {
                    Some(Ok(parsed)) => self.finished.requests.push(parsed),
                    Some(Err(_)) => self.stats.line_error(state, &origin.path, LineError::NotOtlp),
                    None => {}
                }
            }
            Some(Content::OtherJson) => state.skip_reason = state.skip_reason.max(SkipReason::OtherJson),
            Some(Content::Error(error)) => self.stats.line_error(state, &origin.path, *error),
            Some(Content::Blank) | None => {}
        }
        Step::Ignored
    }

    fn offer_record(
        &mut self,
        archive: &dyn Archive,
        parsed: &Parsed,
        state: &mut DecoderState,
        origin: &Origin,
        is_history: bool,
        Offer { file, conversation, forwarded_to, context }: Offer,
    ) -> Step {
        let (record, format, time) = (parsed.record(), parsed.format, parsed.time);
        if state.format.is_none() {
            state.format = Some(format.name.into());
            self.stats.recognised(state, &origin.path);
        }
        let own = conversation.unwrap_or_else(|| self.route(parsed, state.conversation, origin));
        let id = || record.line().conversation().map_or_else(|| hash_as_id(record.json()), name);
        self.conversations.load(archive, own, format, id);
        state.conversation = Some(own);

        let key = forwarded_to.unwrap_or(own);
        let Some(conversation) = self.conversations.get_mut(key) else { return Step::Ignored };
        conversation.last_write = conversation.last_write.max(origin.arrival);
        conversation.history = is_history;
        if context.child.is_none() && conversation.resource != origin.resource {
            conversation.resource.clone_from(&origin.resource);
        }
        if context.child.is_none() && key == own && (conversation.file != Some(file) || conversation.owner == 0) {
            (conversation.file, conversation.group) = (Some(file), origin.group);
            conversation.owner = path_hash(&origin.path);
        }
        if let Some(version) =
            record.line().version().filter(|version| conversation.version.as_deref() != Some(version))
        {
            conversation.version = Some(name(version));
        }
        let has_read_marks = format.extent.has_children() && key == own;
        if has_read_marks && conversation.take_if_repeated(context.child, file, time) {
            self.stats.lines.ignored += 1;
            return Step::Ignored;
        }

        let (bytes, line) = (record.json().len(), state.framer.line());
        let stamp = Stamp { recorded: time, arrival: origin.arrival, live: origin.live, bytes, line };
        let context = Context { json: record.json(), path: &origin.path, ..context };
        let offer =
            |reader: &mut dyn AnyReader, context: &Context, out: &mut Emitter| record.offer(reader, context, out);
        let step = self.with_reader(archive, key, stamp, &context, offer).unwrap_or(Step::Ignored);
        let Some(conversation) = self.conversations.get_mut(key) else { return step };
        match &step {
            Step::Used => self.stats.lines.used += 1,
            Step::Ignored => self.stats.lines.ignored += 1,
            Step::Unknown(kind) => {
                self.stats.lines.ignored += 1;
                self.stats.unknown(conversation, "line", kind);
            }
            Step::TooDeep => self.output.too_deep = true,
            Step::After(_) | Step::Wait | Step::Defer | Step::Forward(_) => return step,
        }
        if has_read_marks {
            conversation.mark_read(context.child, file, time);
        }
        if std::mem::take(&mut self.output.too_deep) {
            self.stats.too_deep(state, &origin.path);
        }
        step
    }

    /// The conversation of a main file's record. `previous` is that of the record before it.
    fn route(&self, parsed: &Parsed, previous: Option<Key>, origin: &Origin) -> Key {
        let (line, format) = (parsed.record().line(), parsed.format);
        let stated = line.conversation().filter(|_| previous.is_none() || !line.may_be_copied());
        let has_stated_id = |key: &Key| self.conversations.get(*key).is_some_and(|known| Some(&*known.id) == stated);
        let has_format = |key: &Key| self.conversations.get(*key).is_none_or(|known| known.format.name == format.name);
        if let Some(key) = previous.filter(|key| has_format(key) && (stated.is_none() || has_stated_id(key))) {
            return key;
        }
        let key = |scope| conversation_key(format, stated.unwrap_or_default(), scope);
        let (own, shared) = (key(origin.group), key(0));
        match format.extent {
            Extent::Folder => key(origin.path.parent().map_or(0, path_hash)),
            Extent::AnyFolder if stated.is_some() => shared,
            Extent::AnyFile if stated.is_some() && self.conversations.get(own).is_none() => {
                // If it starts anew here while it is still open in another file, two processes share its id.
                let is_open_elsewhere = |known: &Conversation| known.group != origin.group && known.is_open();
                let is_taken = line.opens_output() && self.conversations.get(shared).is_some_and(is_open_elsewhere);
                if is_taken { own } else { shared }
            }
            Extent::AnyFolder | Extent::AnyFile | Extent::OneFile => own,
        }
    }

    /// Another conversation of the same format that has this child.
    pub(super) fn other_with_child(&mut self, own: Key, child: &Name) -> Option<Key> {
        if let Some(sought) = self.sought_children.as_mut().filter(|sought| sought.last() != Some(child)) {
            sought.push(child.clone());
        }
        let format = self.conversations.get(own)?.format.name;
        let mut others = self.conversations.iter().filter(|(key, other)| *key != own && other.format.name == format);
        others.find(|(_, other)| other.reader.has_child(child)).map(|(key, _)| key)
    }

    pub(super) fn end_of_child(&mut self, archive: &dyn Archive, key: Key, child: &Name, context: &Context) {
        self.with_reader(archive, key, self.last_stamp(key), context, |reader, context, out| {
            reader.handle_end_of_child(child, context, out);
        });
    }

    pub(super) fn time_out(&mut self, archive: &dyn Archive, key: Key, timeout: Timeout, context: &Context) {
        let before = self.finished.spans.len();
        self.with_reader(archive, key, self.last_stamp(key), context, |reader, context, out| {
            reader.handle_timeout(timeout, context, out);
        });
        self.release_untimed(archive, key);
        // A log's run is `unknown` where it may be waiting for a person.
        let is_log = self.conversations.get(key).is_some_and(|conversation| !conversation.format.is_headless());
        let is_cut_off = |span: &Span| span.ending == Ending::Incomplete || is_log && span.ending == Ending::Unknown;
        let cut_off = self.finished.spans[before..].iter().filter(|span| is_cut_off(span));
        self.finished.cut_off.extend(cut_off.map(|span| span.id));
        if timeout == Timeout::Final
            && let Some(conversation) = self.conversations.get_mut(key).filter(|conversation| conversation.is_open())
        {
            let id = &conversation.id;
            self.stats.messages.warn(format!("conversation {id} could not be read to its end, and is set aside"));
            let Conversation { timeline, tree, .. } = conversation;
            timeline.release(|moment, event| tree.apply(moment, event, &mut self.output));
            tree.end_runs(&Ending::Incomplete, &mut self.output);
            self.gather(archive, key);
            if let Some(conversation) = self.conversations.get_mut(key) {
                conversation.reset();
                conversation.totals_are_lost = true;
            }
        }
    }

    /// The stamp for events that no line causes.
    fn last_stamp(&self, key: Key) -> Stamp {
        let arrival = self.conversations.get(key).map(|conversation| conversation.last_write).unwrap_or_default();
        Stamp { arrival, live: true, ..Stamp::default() }
    }

    /// Runs `act` on a conversation's reader, and applies the events that it emits.
    fn with_reader<T>(
        &mut self,
        archive: &dyn Archive,
        key: Key,
        stamp: Stamp,
        context: &Context,
        act: impl FnOnce(&mut dyn AnyReader, &Context, &mut Emitter) -> T,
    ) -> Option<T> {
        let conversation = self.conversations.get_mut(key)?;
        let Self { policy, events, advice, output, stats, .. } = self;
        let (advised, mut unknown_blocks) = (advice.len(), Vec::new());
        let mut out = Emitter { policy, events, advice, unknown_blocks: &mut unknown_blocks };
        let result = act(&mut *conversation.reader, &Context { conversation: &conversation.id, ..*context }, &mut out);
        advice[advised..].iter().for_each(|advice| stats.messages.say(Message::Advice((*advice).into())));
        unknown_blocks.iter().for_each(|kind| stats.unknown(conversation, "block", kind));
        if conversation.totals_are_lost {
            let total = events.iter().position(|event| matches!(event, Event::UsageReported { .. }));
            conversation.totals_are_lost = total.map(|place| events.remove(place)).is_none();
        }
        if stamp.bytes > 0 || !events.is_empty() {
            let Conversation { timeline, tree, .. } = conversation;
            timeline.admit(stamp, events, |moment, event| tree.apply(moment, event, output));
            self.gather(archive, key);
        }
        Some(result)
    }

    pub(super) fn release_untimed(&mut self, archive: &dyn Archive, key: Key) {
        if let Some(Conversation { timeline, tree, .. }) = self.conversations.get_mut(key) {
            timeline.caught_up(|moment, event| tree.apply(moment, event, &mut self.output));
        }
        self.gather(archive, key);
    }

    /// Passes on the tree's spans, except those of runs that a fork has only copied.
    fn gather(&mut self, archive: &dyn Archive, key: Key) {
        if self.output.started.is_empty() && self.output.spans.is_empty() {
            return;
        }
        for model in self.output.prices.take_unpriced() {
            self.stats.messages.say(Message::Advice(format!(
                "the model {model:?} has no price, so costs leave it out; give one under [prices] in the config file"
            )));
        }
        let Some(conversation) = self.conversations.get_mut(key) else { return };
        for run in self.output.started.iter().copied().filter(|_| conversation.format.extent == Extent::Folder) {
            match self.claims.get(&run).copied().or_else(|| archive.claim(run).ok().flatten()) {
                Some(owner) if owner != conversation.owner => conversation.copied_runs.push(run),
                _ => _ = self.claims.insert(run, conversation.owner),
            }
        }
        self.output.stuck.drain(..).for_each(|stuck| self.finished.stuck.extend(conversation.reportable_stuck(stuck)));
        let is_new = |run: &u128| !conversation.history && !conversation.copied_runs.contains(run);
        self.finished.started.extend(self.output.started.drain(..).filter(is_new).map(root_of));
        let finished = if conversation.history { &mut self.finished.history } else { &mut self.finished.spans };
        for span in self.output.spans.drain(..) {
            match conversation.copied_runs.iter().position(|run| *run == span.trace) {
                Some(place) if span.is_root() => _ = conversation.copied_runs.swap_remove(place),
                Some(_) => {}
                None => finished.push(Span { resource: conversation.resource.clone(), ..span }),
            }
        }
    }
}

/// An id for a conversation whose lines give none, from its first record.
fn hash_as_id(json: &str) -> Name {
    format!("{:016x}", xxh3_64(json.as_bytes())).into()
}
