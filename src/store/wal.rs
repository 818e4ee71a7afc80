//! Keeps the write-ahead log short without holding up commits.
//!
//! SQLite's *checkpoint* copies the log into the database and waits for the disk, which can take a tenth of a second.
//! So another thread does it. The log starts over only once all of it is copied, which never happens while commits go
//! on, so the committing thread copies the last few pages itself.

use std::thread;

use rusqlite::{Connection, OpenFlags};

use super::Store;

/// Copying begins at this size. Commits wait for it at twice the size.
pub(super) const FULL_LOG_BYTES: u64 = 16 << 20;
/// This much takes too little time to be worth a thread.
const LAST_BYTES: u64 = 256 << 10;

/// The pages in the log, and how many of them are copied.
fn checkpoint(connection: &Connection, mode: &str) -> rusqlite::Result<(u64, u64)> {
    let pages = |row: &rusqlite::Row, column| row.get::<_, i64>(column).map(|pages| pages.try_into().unwrap_or(0));
    let mut statement = connection.prepare_cached(&format!("PRAGMA wal_checkpoint({mode})"))?;
    statement.query_row([], |row| Ok((pages(row, 1)?, pages(row, 2)?)))
}

impl Store {
    /// To be called after a commit. What fails is tried again after the next.
    pub(super) fn shorten_log(&self) -> rusqlite::Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let ((pages, copied), page_bytes) = (checkpoint(&self.connection, "NOOP")?, self.page_bytes()?);
        let (bytes, bytes_left) = (pages * page_bytes, pages.saturating_sub(copied) * page_bytes);
        let is_copying = self.log_copier.borrow().as_ref().is_some_and(|thread| !thread.is_finished());
        if bytes < FULL_LOG_BYTES || is_copying && bytes < 2 * FULL_LOG_BYTES {
            return Ok(());
        }
        self.wait_for_log_copier();
        if bytes_left <= LAST_BYTES || bytes >= 2 * FULL_LOG_BYTES {
            return checkpoint(&self.connection, "PASSIVE").map(drop);
        }
        let path = path.clone();
        let copy = move || {
            let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE);
            _ = connection.and_then(|connection| checkpoint(&connection, "PASSIVE"));
        };
        self.log_copier.replace(thread::Builder::new().name("checkpoint".into()).spawn(copy).ok());
        Ok(())
    }

    /// Copies the log into the database, and gives its room back.
    pub(super) fn empty_log(&self) -> rusqlite::Result<()> {
        self.wait_for_log_copier();
        checkpoint(&self.connection, "TRUNCATE").map(drop)
    }

    pub(super) fn wait_for_log_copier(&self) {
        self.log_copier.take().map(thread::JoinHandle::join);
    }
}

impl Drop for Store {
    /// Only the last connection to close removes the log.
    fn drop(&mut self) {
        self.wait_for_log_copier();
    }
}

#[test]
fn the_log_stays_short_while_commits_go_on() {
    use super::{Changes, Outgoing};
    const NOTE_BYTES: usize = 1 << 20;
    let folder = tempfile::tempdir().unwrap();
    let (mut store, log) = (Store::open(folder.path()).unwrap(), folder.path().join("state.db-wal"));
    let note = |number: usize| format!("{number:04}").repeat(NOTE_BYTES / 4);
    for number in 0..100 {
        let mut outgoing = Outgoing::default();
        outgoing.notes.push(("large", note(number)));
        let changes = Changes { files: Vec::new(), conversations: Vec::new(), claims: &[].into(), outgoing: &outgoing };
        store.commit(changes, Default::default()).unwrap();
        assert!(log.metadata().unwrap().len() < 2 * FULL_LOG_BYTES + 4 * NOTE_BYTES as u64);
    }
    drop(store);
    assert!(!log.exists());
    assert!(Store::open(folder.path()).unwrap().note("large").unwrap() == Some(note(99)));
}
