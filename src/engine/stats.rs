//! Counts lines, and names the ones that are skipped. Every skipped line passes through here.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::Conversation;
use super::messages::{Message, Messages};
use crate::framing::{DecoderState, LineError, SkipReason};
use crate::model::attribute::Name;
use crate::model::event::MAX_DEPTH;

/// More skipped lines than this in one input are only counted.
const MAX_NAMED: u32 = 10;
/// Input decides how many unknown kinds and versions there are, so only this many of each are kept apart.
const MAX_UNKNOWN_KINDS: usize = 200;
const MAX_VERSIONS: usize = 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct LineCounts {
    pub used: u64,
    pub ignored: u64,
    pub malformed: u64,
    pub oversized: u64,
    /// The lines and blocks of kinds that no reader knows. Such lines are also counted as ignored.
    pub unknown: u64,
}

#[derive(Debug, Default)]
pub struct UnknownKind {
    pub count: u64,
    pub versions: BTreeSet<Name>,
}

#[derive(Debug, Default)]
pub struct ReadStats {
    pub lines: LineCounts,
    /// How many bytes have been read.
    pub bytes: u64,
    /// How many inputs could not be read.
    pub unreadable: u64,
    /// By format, by "line" or "block", and by kind.
    pub unknown_kinds: BTreeMap<KindKey, UnknownKind>,
    pub warns_of_unknown_kinds: bool,
    pub(super) messages: Messages,
}

type KindKey = (&'static str, &'static str, Name);

impl ReadStats {
    pub(super) fn holding_messages() -> Self {
        Self { messages: Messages::holding(), ..Self::default() }
    }

    pub(super) fn merge(&mut self, other: Self) {
        let LineCounts { used, ignored, malformed, oversized, unknown } = other.lines;
        self.lines.used += used;
        self.lines.ignored += ignored;
        self.lines.malformed += malformed;
        self.lines.oversized += oversized;
        self.lines.unknown += unknown;
        self.bytes += other.bytes;
        self.unreadable += other.unreadable;
        self.messages.merge(other.messages);
        other.unknown_kinds.into_iter().for_each(|(key, unknown)| self.count_kind(key, unknown));
    }

    /// Counts and logs a skipped line. Until the input turns out to be an agent's, the line is only noted in `state`.
    pub fn line_error(&mut self, state: &mut DecoderState, path: &Path, error: LineError) {
        if state.format.is_none() && state.skip_reason != SkipReason::Otlp && error != LineError::Oversized {
            if state.skipped == 0 {
                state.first_skipped = state.framer.line().try_into().unwrap_or(u32::MAX);
            }
            state.skipped = state.skipped.saturating_add(1);
            state.skip_reason =
                state.skip_reason.max(if error == LineError::Torn { SkipReason::BrokenJson } else { SkipReason::Text });
            return;
        }
        if error == LineError::Oversized {
            self.lines.oversized += 1;
            state.skip_reason = state.skip_reason.max(SkipReason::Oversized);
        } else {
            self.lines.malformed += 1;
        }
        self.warn_skipped(state, path, &error.to_string());
    }

    /// An input's first agent event has been found.
    pub fn recognised(&mut self, state: &mut DecoderState, path: &Path) {
        let (path, line) = (path.display(), state.first_skipped);
        let skipped = std::mem::take(&mut state.skipped);
        self.messages.warn(match skipped {
            0 => return,
            1 => format!("{path}:{line}: skipped this line: it is not JSON, or is cut off"),
            _ => format!(
                "{path}:{line}: skipped this line and {} more before the first event: not JSON, or cut off",
                skipped - 1
            ),
        });
        self.lines.malformed += u64::from(skipped);
        state.skipped = 1;
    }

    pub fn too_deep(&mut self, state: &mut DecoderState, path: &Path) {
        self.warn_skipped(
            state,
            path,
            &format!("its subagent is nested deeper than the limit of {MAX_DEPTH}, and is left out with all under it"),
        );
    }

    /// For a line that its reader kept putting off.
    pub fn unplaced(&mut self, state: &mut DecoderState, path: &Path) {
        self.lines.malformed += 1;
        self.warn_skipped(state, path, "it fits nowhere in its conversation");
    }

    pub fn unknown(&mut self, conversation: &Conversation, unit: &'static str, kind: &Name) {
        self.lines.unknown += 1;
        let unknown = UnknownKind { count: 1, versions: conversation.version.iter().cloned().collect() };
        self.count_kind((conversation.format.name, unit, kind.clone()), unknown);
    }

    fn count_kind(&mut self, key: KindKey, UnknownKind { count, versions }: UnknownKind) {
        if !self.unknown_kinds.contains_key(&key) {
            if self.unknown_kinds.len() == MAX_UNKNOWN_KINDS {
                return;
            } else if self.warns_of_unknown_kinds {
                let (format, unit, kind) = &key;
                let version = versions.first().map(|version| format!(" of version {version}")).unwrap_or_default();
                self.messages.warn(format!(
                    "{format}{version} has a kind of {unit} that tailspan does not know, and passes over: {kind}; \
                     `tailspan check PATH` lists all such kinds"
                ));
            }
        }
        let unknown = self.unknown_kinds.entry(key).or_default();
        unknown.count += count;
        unknown.versions.extend(versions.into_iter().take(MAX_VERSIONS.saturating_sub(unknown.versions.len())));
    }

    pub fn unreadable(&mut self, path: &Path, cause: &dyn std::fmt::Display) {
        self.unreadable += 1;
        self.messages.say(Message::Error(format!("cannot read {}: {cause}", path.display())));
    }

    fn warn_skipped(&mut self, state: &mut DecoderState, path: &Path, cause: &str) {
        state.skipped = state.skipped.saturating_add(1);
        if state.skipped <= MAX_NAMED + 1 {
            let last = if state.skipped > MAX_NAMED { "; further ones in this input are only counted" } else { "" };
            self.messages.warn(format!("{}:{}: skipped this line: {cause}{last}", path.display(), state.framer.line()));
        }
    }
}
