//! The state directory: one SQLite file with read positions, open runs and the outbox.

mod conversation;
#[cfg(test)]
mod layout;
mod open;
mod outbox;

use std::collections::BTreeMap;
use std::fs::File;
use std::time::Duration;

use anyhow::Context;
use rusqlite::{Connection, OptionalExtension, Transaction, params};

pub use open::{is_in_use, own_files};
pub use outbox::{LAST_ERROR, LAST_ERROR_TIME, Outgoing};

use crate::engine::{Archive, Conversation, Key};
use crate::model::event::NodeId;
use crate::model::time::Time;
use crate::source::{FileId, TrackedFile};

/// How long the small records of ended conversations and runs are kept.
const RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);

pub struct Store {
    connection: Connection,
    /// Held for as long as a daemon uses the directory.
    _lock: Option<File>,
}

/// All that changed since the last commit.
pub struct Checkpoint<'a> {
    /// `None` for a file that is forgotten.
    pub files: Vec<(FileId, Option<&'a TrackedFile>)>,
    pub conversations: Vec<(Key, &'a Conversation)>,
    pub claims: &'a BTreeMap<u128, u64>,
    pub outgoing: &'a Outgoing,
}

impl Store {
    pub fn commit(&mut self, checkpoint: &Checkpoint, now: Time) -> anyhow::Result<()> {
        let Checkpoint { files, conversations, claims, outgoing } = checkpoint;
        if files.is_empty() && conversations.is_empty() && claims.is_empty() && outgoing.is_empty() {
            return Ok(());
        }
        let (transaction, now) = (self.connection.transaction()?, now.0.cast_signed());
        for (id, file) in files {
            match file {
                Some(file) => transaction
                    .prepare_cached("REPLACE INTO files VALUES (?, ?)")?
                    .execute(params![id.0, serde_json::to_string(file)?])?,
                None => transaction.prepare_cached("DELETE FROM files WHERE id = ?")?.execute([id.0])?,
            };
        }
        for (key, conversation) in conversations {
            save_conversation(&transaction, key.cast_signed(), conversation, now)?;
        }
        for (run, owner) in *claims {
            transaction.prepare_cached("REPLACE INTO runs VALUES (?, ?, ?)")?.execute(params![
                run.to_be_bytes(),
                owner.cast_signed(),
                now
            ])?;
        }
        outgoing.apply(&transaction)?;
        Ok(transaction.commit()?)
    }

    pub fn each_file(&self, mut visit: impl FnMut(FileId, TrackedFile)) -> anyhow::Result<()> {
        let mut statement = self.connection.prepare("SELECT id, state FROM files")?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            visit(FileId(row.get(0)?), decode_file(row.get_ref(1)?.as_str()?)?);
        }
        Ok(())
    }

    pub fn file(&self, id: FileId) -> anyhow::Result<TrackedFile> {
        let mut statement = self.connection.prepare_cached("SELECT state FROM files WHERE id = ?")?;
        decode_file(&statement.query_row([id.0], |row| row.get::<_, String>(0))?)
    }

    pub fn open_conversations(&self) -> anyhow::Result<BTreeMap<Key, Conversation>> {
        let mut conversations = BTreeMap::new();
        let mut keys = self.connection.prepare("SELECT key FROM conversations WHERE open")?;
        let mut contents =
            self.connection.prepare("SELECT node, items FROM contents WHERE conversation = ? ORDER BY rowid")?;
        for key in keys.query_map([], |row| row.get::<_, i64>(0))? {
            let key = key?;
            let Some(mut conversation) = self.conversation(key.cast_unsigned())? else { continue };
            let mut rows = contents.query([key])?;
            while let Some(row) = rows.next()? {
                let items =
                    postcard::from_bytes(row.get_ref(1)?.as_blob()?).context("an open span's content is damaged")?;
                conversation.tree.contents.restore(NodeId(row.get::<_, i64>(0)?.cast_unsigned()), items);
            }
            conversations.insert(key.cast_unsigned(), conversation);
        }
        Ok(conversations)
    }

    pub fn note(&self, name: &str) -> anyhow::Result<Option<String>> {
        Ok(self.connection.query_row("SELECT value FROM notes WHERE name = ?", [name], |row| row.get(0)).optional()?)
    }

    pub fn prune(&self, now: Time) -> anyhow::Result<()> {
        let expired = (now - RETENTION).0.cast_signed();
        self.connection.execute("DELETE FROM conversations WHERE NOT open AND updated < ?", [expired])?;
        self.connection.execute("DELETE FROM runs WHERE seen < ?", [expired])?;
        Ok(())
    }

    /// Gives free pages back to the file system.
    pub fn compact(&self) -> anyhow::Result<()> {
        self.connection.prepare("PRAGMA incremental_vacuum")?.query_map([], |_| Ok(()))?.try_for_each(|page| page)?;
        Ok(self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?)
    }
}

impl Archive for Store {
    fn conversation(&self, key: Key) -> anyhow::Result<Option<Conversation>> {
        let mut statement = self.connection.prepare_cached("SELECT state FROM conversations WHERE key = ?")?;
        let state: Option<String> = statement.query_row([key.cast_signed()], |row| row.get(0)).optional()?;
        state.map(|state| conversation::decode(&state).context("a conversation's state is damaged")).transpose()
    }

    fn claim(&self, run: u128) -> anyhow::Result<Option<u64>> {
        let mut statement = self.connection.prepare_cached("SELECT owner FROM runs WHERE trace = ?")?;
        Ok(statement.query_row([run.to_be_bytes()], |row| row.get(0)).optional()?.map(i64::cast_unsigned))
    }
}

fn decode_file(state: &str) -> anyhow::Result<TrackedFile> {
    serde_json::from_str(state).context("a file's position is damaged")
}

fn save_conversation(transaction: &Transaction, key: i64, conversation: &Conversation, now: i64) -> anyhow::Result<()> {
    let state = conversation::encode(conversation)?;
    transaction.prepare_cached("REPLACE INTO conversations VALUES (?, ?, ?, ?)")?.execute(params![
        key,
        conversation.is_open(),
        now,
        state
    ])?;
    for node in conversation.tree.contents.discarded() {
        transaction
            .prepare_cached("DELETE FROM contents WHERE conversation = ? AND node = ?")?
            .execute([key, node.0.cast_signed()])?;
    }
    for (node, items) in conversation.tree.contents.unsaved() {
        let items = postcard::to_stdvec(items)?;
        transaction.prepare_cached("INSERT INTO contents VALUES (?, ?, ?)")?.execute(params![
            key,
            node.0.cast_signed(),
            items
        ])?;
    }
    Ok(())
}
