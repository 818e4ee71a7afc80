//! A conversation as it is stored.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::agents;
use crate::engine::{Conversation, ReadMark};
use crate::model::attribute::Name;
use crate::model::time::Time;
use crate::source::FileId;
use crate::trace::{Timeline, Tree};

#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    format: Cow<'a, str>,
    id: Name,
    /// One entry, whose key says nothing that `format` does not.
    reader: BTreeMap<String, Box<RawValue>>,
    timeline: Cow<'a, Timeline>,
    tree: Cow<'a, Tree>,
    copied_runs: Cow<'a, [u128]>,
    last_write: Time,
    history: bool,
    file: Option<FileId>,
    family: u64,
    owner: u64,
    #[serde(default)]
    read_marks: Cow<'a, BTreeMap<u64, ReadMark>>,
    #[serde(default)]
    totals_are_lost: bool,
    #[serde(default)]
    has_deferred_lines: bool,
}

pub fn encode(conversation: &Conversation) -> serde_json::Result<String> {
    serde_json::to_string(&Stored {
        format: conversation.format.name.into(),
        id: conversation.id.clone(),
        reader: [("state".into(), RawValue::from_string(conversation.reader.save()?)?)].into(),
        timeline: Cow::Borrowed(&conversation.timeline),
        tree: Cow::Borrowed(&conversation.tree),
        copied_runs: Cow::Borrowed(&conversation.copied_runs),
        last_write: conversation.last_write,
        history: conversation.history,
        file: conversation.file,
        family: conversation.group,
        owner: conversation.owner,
        read_marks: Cow::Borrowed(&conversation.read_marks),
        totals_are_lost: conversation.totals_are_lost,
        has_deferred_lines: conversation.has_deferred_lines,
    })
}

pub fn decode(json: &str) -> anyhow::Result<Conversation> {
    let stored: Stored = serde_json::from_str(json)?;
    let format = agents::format(&stored.format).with_context(|| format!("{} is no known format", stored.format))?;
    Ok(Conversation {
        format,
        id: stored.id,
        reader: (format.restore_reader)(stored.reader.values().next().context("it has no reader")?.get())?,
        timeline: stored.timeline.into_owned(),
        tree: stored.tree.into_owned(),
        copied_runs: stored.copied_runs.into_owned(),
        last_write: stored.last_write,
        history: stored.history,
        file: stored.file,
        group: stored.family,
        owner: stored.owner,
        read_marks: stored.read_marks.into_owned(),
        totals_are_lost: stored.totals_are_lost,
        has_deferred_lines: stored.has_deferred_lines,
        version: None,
    })
}
