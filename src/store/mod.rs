//! The state directory: one SQLite file with read positions, open runs and the outbox.

mod conversation;
mod damage;
#[cfg(test)]
mod layout;
mod open;
mod outbox;
mod space;
mod v1;
mod wal;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::thread::JoinHandle;

use anyhow::{Context, ensure};
use damage::Row;
use rusqlite::{Connection, OptionalExtension, params};

pub use open::{explain, is_in_use, own_files};
pub use outbox::{LAST_ERROR, LAST_ERROR_TIME, Outgoing};

use crate::engine::{Archive, Conversation, Key};
use crate::model::time::Time;
use crate::source::{FileId, TrackedFile};

pub struct Store {
    connection: Connection,
    /// Of the database, unless it is temporary.
    path: Option<PathBuf>,
    /// Of the schema. Only a store that is not written to can have an old one.
    version: i64,
    /// The outbox's rows up to this id have the encoding of version 1.
    last_v1_row: i64,
    /// The rows that could not be decoded since the last commit, and why.
    damage: RefCell<BTreeMap<Row, String>>,
    /// Since the state was last pruned.
    forgotten_files: Cell<usize>,
    /// The thread that copies the write-ahead log into the database.
    log_copier: RefCell<Option<JoinHandle<()>>>,
    /// Held for as long as a daemon uses the directory.
    lock: Option<File>,
}

/// All that changed since the last commit.
pub struct Changes<'a, 'c> {
    /// `None` for a file that is forgotten.
    pub files: Vec<(FileId, Option<&'a TrackedFile>)>,
    pub conversations: Vec<(Key, &'c mut Conversation)>,
    pub claims: &'a BTreeMap<u128, u64>,
    pub outgoing: &'a Outgoing,
}

impl Store {
    /// One transaction. If it fails, the same can be tried again.
    pub fn commit(&mut self, mut changes: Changes, now: Time) -> anyhow::Result<()> {
        let Changes { files, conversations, claims, outgoing } = &changes;
        let has_damage = !self.damage.get_mut().is_empty();
        if files.is_empty() && conversations.is_empty() && claims.is_empty() && outgoing.is_empty() && !has_damage {
            return Ok(());
        }
        let now = now.0.cast_signed();
        // On a small disk, the log alone can take the room.
        self.write(&mut changes, now).or_else(|error| match self.empty_log() {
            Ok(()) if self.path.is_some() => self.write(&mut changes, now),
            _ => Err(error),
        })?;
        _ = self.shorten_log();
        self.damage.get_mut().clear();
        *self.forgotten_files.get_mut() += changes.files.iter().filter(|(_, file)| file.is_none()).count();
        changes.conversations.into_iter().for_each(|(_, saved)| conversation::mark_saved(saved));
        Ok(())
    }

    fn write(&self, changes: &mut Changes, now: i64) -> anyhow::Result<()> {
        let transaction = self.connection.unchecked_transaction()?;
        for (row, cause) in &*self.damage.borrow() {
            row.set_aside(&transaction, cause, now)?;
        }
        for (id, file) in &changes.files {
            match file {
                Some(file) => transaction
                    .prepare_cached("REPLACE INTO files VALUES (?, ?)")?
                    .execute(params![id.0, serde_json::to_string(file)?])?,
                None => transaction.prepare_cached("DELETE FROM files WHERE id = ?")?.execute([id.0])?,
            };
        }
        for (key, conversation) in &mut changes.conversations {
            conversation::save(&transaction, *key, conversation, now)?;
        }
        for (run, owner) in changes.claims {
            let row = params![run.to_be_bytes(), owner.cast_signed(), now];
            transaction.prepare_cached("REPLACE INTO runs VALUES (?, ?, ?)")?.execute(row)?;
        }
        changes.outgoing.apply(&transaction)?;
        self.ensure_room()?;
        Ok(transaction.commit()?)
    }

    /// Leaves out those that are damaged. Gives the highest id of all.
    pub fn each_file(&self, mut visit: impl FnMut(FileId, TrackedFile)) -> anyhow::Result<Option<FileId>> {
        let mut statement = self.connection.prepare("SELECT id, CAST(state AS BLOB) FROM files ORDER BY id")?;
        let (mut rows, mut last) = (statement.query([])?, None);
        while let Some(row) = rows.next()? {
            let id = *last.insert(FileId(row.get(0)?));
            if let Some(file) = self.decode_file(id, row.get_ref(1)?.as_blob()?)? {
                visit(id, file);
            }
        }
        Ok(last)
    }

    pub fn file(&self, id: FileId) -> anyhow::Result<TrackedFile> {
        let mut statement = self.connection.prepare_cached("SELECT CAST(state AS BLOB) FROM files WHERE id = ?")?;
        let state: Vec<u8> = statement.query_row([id.0], |row| row.get(0))?;
        self.decode_file(id, &state)?.context("its position is damaged")
    }

    fn decode_file(&self, id: FileId, state: &[u8]) -> anyhow::Result<Option<TrackedFile>> {
        self.unless_damaged(Row::File(id.0.into()), serde_json::from_slice(state).map_err(anyhow::Error::from))
    }

    pub fn set_note(&self, name: &str, value: &str) -> rusqlite::Result<()> {
        self.connection.execute("REPLACE INTO notes VALUES (?, ?)", [name, value]).map(drop)
    }

    pub fn note(&self, name: &str) -> anyhow::Result<Option<String>> {
        Ok(self.connection.query_row("SELECT value FROM notes WHERE name = ?", [name], |row| row.get(0)).optional()?)
    }
}

impl Archive for Store {
    fn conversation(&self, key: Key) -> anyhow::Result<Option<Conversation>> {
        let key = key.cast_signed();
        // Whatever the error, a new conversation takes this one's place, and must not be saved over it.
        let saved = self.load(key).inspect_err(|error| self.note_damage(Row::Conversation(key), error))?;
        ensure!(saved.is_some() || self.path.is_none() || !self.was_set_aside(key)?, "its record was damaged");
        Ok(saved)
    }

    fn claim(&self, run: u128) -> anyhow::Result<Option<u64>> {
        let mut statement = self.connection.prepare_cached("SELECT owner FROM runs WHERE trace = ?")?;
        Ok(statement.query_row([run.to_be_bytes()], |row| row.get(0)).optional()?.map(i64::cast_unsigned))
    }
}
