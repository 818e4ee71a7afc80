//! How a conversation is stored: one row, a row for each entry of its large tables, and its open spans' content.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::damage::Row;
use super::{Store, v1};
use crate::agents;
use crate::engine::{Conversation, Key, ReadMark};
use crate::model::attribute::Name;
use crate::model::event::NodeId;
use crate::model::table::{Rows, Table};
use crate::model::time::Time;
use crate::source::FileId;
use crate::trace::{Item, Timeline, Tree};

/// Up to this many entries of a table are cheaper to save with their conversation than in rows of their own.
const MAX_INLINE_ENTRIES: usize = 2;
/// A conversation with no open run is seldom saved again.
const MAX_INLINE_ENTRIES_WHEN_CLOSED: usize = 64;

/// The `state` column. `R` is the reader's own JSON.
#[derive(Serialize, Deserialize)]
pub(super) struct Stored<'a, R> {
    format: Cow<'a, str>,
    id: Name,
    reader_version: u32,
    reader: R,
    timeline: Cow<'a, Timeline>,
    tree: Cow<'a, Tree>,
    copied_runs: Cow<'a, [u128]>,
    last_write: Time,
    history: bool,
    file: Option<FileId>,
    group: u64,
    owner: u64,
    #[serde(default)]
    read_marks: Cow<'a, Table<u64, ReadMark>>,
    #[serde(default)]
    totals_are_lost: bool,
    #[serde(default)]
    has_deferred_lines: bool,
}

fn encode(conversation: &Conversation) -> serde_json::Result<String> {
    serde_json::to_string(&Stored {
        format: conversation.format.name.into(),
        id: conversation.id.clone(),
        reader_version: conversation.format.reader_version,
        reader: conversation.reader.save()?,
        timeline: Cow::Borrowed(&conversation.timeline),
        tree: Cow::Borrowed(&conversation.tree),
        copied_runs: Cow::Borrowed(&conversation.copied_runs),
        last_write: conversation.last_write,
        history: conversation.history,
        file: conversation.file,
        group: conversation.group,
        owner: conversation.owner,
        read_marks: Cow::Borrowed(&conversation.read_marks),
        totals_are_lost: conversation.totals_are_lost,
        has_deferred_lines: conversation.has_deferred_lines,
    })
}

fn decode(json: &[u8]) -> anyhow::Result<Conversation> {
    let stored: Stored<&RawValue> = serde_json::from_slice(json)?;
    let format = agents::format(&stored.format).with_context(|| format!("{} is no known format", stored.format))?;
    ensure!(stored.reader_version <= format.reader_version, "a newer tailspan saved it");
    Ok(Conversation {
        reader: (format.restore_reader)(stored.reader.get(), stored.reader_version)?,
        timeline: stored.timeline.into_owned(),
        tree: stored.tree.into_owned(),
        copied_runs: stored.copied_runs.into_owned(),
        last_write: stored.last_write,
        history: stored.history,
        file: stored.file,
        group: stored.group,
        owner: stored.owner,
        read_marks: stored.read_marks.into_owned(),
        totals_are_lost: stored.totals_are_lost,
        has_deferred_lines: stored.has_deferred_lines,
        ..Conversation::new(format, stored.id)
    })
}

/// Each table, with the `part` and `name` of its rows in `entries`.
fn tables(conversation: &mut Conversation) -> impl Iterator<Item = (&'static str, &'static str, &mut dyn Rows)> {
    let Conversation { reader, timeline, tree, read_marks, .. } = conversation;
    let parts = [
        ("reader", reader.tables()),
        ("timeline", timeline.tables()),
        ("tree", tree.tables()),
        ("files", vec![("marks", read_marks)]),
    ];
    parts.into_iter().flat_map(|(part, tables)| tables.into_iter().map(move |(name, rows)| (part, name, rows)))
}

/// Writes what has changed since [`mark_saved`].
pub(super) fn save(connection: &Connection, key: Key, conversation: &mut Conversation, now: i64) -> anyhow::Result<()> {
    let (key, is_open) = (key.cast_signed(), conversation.is_open());
    let max_inline = if is_open { MAX_INLINE_ENTRIES } else { MAX_INLINE_ENTRIES_WHEN_CLOSED };
    if conversation.replaces_saved {
        for table in ["entries", "contents"] {
            connection.execute(&format!("DELETE FROM {table} WHERE conversation = ?"), [key])?;
        }
    }
    for (part, name, rows) in tables(conversation) {
        for (entry, value) in rows.changes(max_inline)? {
            // As numbers, the keys of new entries sort last, which touches fewer pages.
            let entry = entry.parse().map_or(Value::Text(entry), Value::Integer);
            match value {
                Some(value) => connection
                    .prepare_cached("INSERT INTO entries VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET value = ?5")?
                    .execute(params![key, part, name, entry, value])?,
                None => connection
                    .prepare_cached("DELETE FROM entries WHERE (conversation, part, name, key) = (?, ?, ?, ?)")?
                    .execute(params![key, part, name, entry])?,
            };
        }
    }
    let file = conversation.file.map(|file| file.0);
    connection.prepare_cached("REPLACE INTO conversations VALUES (?, ?, ?, ?, ?, ?)")?.execute(params![
        key,
        is_open,
        now,
        file,
        conversation.owner.cast_signed(),
        encode(conversation)?
    ])?;
    for node in conversation.tree.contents.discarded() {
        connection
            .prepare_cached("DELETE FROM contents WHERE conversation = ? AND node = ?")?
            .execute([key, node.0.cast_signed()])?;
    }
    for (node, items) in conversation.tree.contents.unsaved() {
        let row = params![key, node.0.cast_signed(), postcard::to_stdvec(items)?];
        connection.prepare_cached("INSERT INTO contents VALUES (?, ?, ?)")?.execute(row)?;
    }
    Ok(())
}

pub(super) fn mark_saved(conversation: &mut Conversation) {
    tables(conversation).for_each(|(_, _, rows)| rows.mark_saved());
    conversation.tree.contents.mark_saved();
    conversation.replaces_saved = false;
}

impl Store {
    /// Leaves out those that are damaged.
    pub fn open_conversations(&self) -> anyhow::Result<BTreeMap<Key, Conversation>> {
        let mut conversations = BTreeMap::new();
        self.each_conversation("WHERE open", |key, conversation| _ = conversations.insert(key, conversation))?;
        Ok(conversations)
    }

    pub(super) fn each_conversation(
        &self,
        which: &str,
        mut visit: impl FnMut(Key, Conversation),
    ) -> anyhow::Result<()> {
        let mut keys = self.connection.prepare(&format!("SELECT key FROM conversations {which}"))?;
        for key in keys.query_map([], |row| row.get::<_, i64>(0))? {
            let key = key?;
            if let Some(Some(conversation)) = self.unless_damaged(Row::Conversation(key), self.load(key))? {
                visit(key.cast_unsigned(), conversation);
            }
        }
        Ok(())
    }

    pub(super) fn load(&self, key: i64) -> anyhow::Result<Option<Conversation>> {
        let mut row = self.connection.prepare_cached("SELECT CAST(state AS BLOB) FROM conversations WHERE key = ?")?;
        let Some(state) = row.query_row([key], |row| row.get::<_, Vec<u8>>(0)).optional()? else { return Ok(None) };
        let mut conversation = if self.version == 1 {
            decode(v1::upgrade_conversation(&state)?.state.as_bytes())?
        } else {
            self.with_entries(key, decode(&state)?)?
        };
        let query = "SELECT rowid, node, CAST(items AS BLOB) FROM contents WHERE conversation = ? ORDER BY rowid";
        let mut contents = self.connection.prepare_cached(query)?;
        let mut rows = contents.query([key])?;
        while let Some(row) = rows.next()? {
            let (node, items) = (row.get::<_, i64>(1)?, self.decode_items(row.get_ref(2)?.as_blob()?));
            if let Some(items) = self.unless_damaged(Row::Content(row.get(0)?), items)? {
                conversation.tree.contents.restore(NodeId(node.cast_unsigned()), items);
            }
        }
        Ok(Some(conversation))
    }

    fn with_entries(&self, key: i64, mut conversation: Conversation) -> anyhow::Result<Conversation> {
        let query = "SELECT part, name, CAST(key AS TEXT), value FROM entries WHERE conversation = ?";
        let mut entries = self.connection.prepare_cached(query)?;
        let (mut rows, mut tables) = (entries.query([key])?, tables(&mut conversation).collect::<Vec<_>>());
        while let Some(row) = rows.next()? {
            let text = |column| anyhow::Ok(std::str::from_utf8(row.get_ref(column)?.as_bytes()?)?);
            let wanted = (text(0)?, text(1)?);
            let table = tables.iter_mut().find(|(part, name, _)| (*part, *name) == wanted);
            table.with_context(|| format!("it has no table {}", wanted.1))?.2.restore(text(2)?, text(3)?)?;
        }
        Ok(conversation)
    }

    pub(super) fn decode_items(&self, bytes: &[u8]) -> anyhow::Result<Vec<Item>> {
        if self.version == 1 { v1::upgrade_items(bytes) } else { Ok(postcard::from_bytes(bytes)?) }
    }
}

#[test]
fn a_conversation_that_was_reset_keeps_none_of_its_rows() {
    let (store, format) = (Store::temporary().unwrap(), agents::formats().next().unwrap());
    let mut conversation = Conversation::new(format, "id".into());
    let mark = serde_json::from_str(r#"{"file":1,"first":1,"latest":1,"lines_since_latest":1}"#).unwrap();
    (0..100).for_each(|key| _ = conversation.read_marks.insert(key, mark));
    for expected in [100, 0] {
        save(&store.connection, 1, &mut conversation, 0).unwrap();
        assert_eq!(store.load(1).unwrap().unwrap().read_marks.len(), expected);
        conversation.reset();
    }
}
