//! Keeps the state small, and keeps it from filling its disk.
//!
//! A commit goes to the write-ahead log, and a checkpoint later copies it into the database. If the disk had no room
//! for that copy, the log could not be emptied, and without the log no row could be deleted. So a commit is made
//! only if it leaves room for the checkpoint, and for the deletions after it.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use rusqlite::Connection;

use super::Store;
use crate::model::time::Time;

/// A commit writes whole pages, and a live line touches about ten.
pub(super) const PAGE_BYTES: u64 = 2048;
/// For the dirty pages that are still in the cache, and for a later commit that only deletes.
pub(super) const RESERVE_BYTES: u64 = 2 << 20;
/// Less waste than this is not worth the writes that remove it.
const MAX_WASTE_BYTES: u64 = 256 << 10;
/// How long the small records of ended conversations and runs are kept, and damaged rows.
const RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);
/// How many ended conversations are kept after their file is gone, in case they are resumed in another.
const MAX_WITHOUT_FILE: u32 = 2048;

/// The free bytes of the disk that holds `path`. Some network and FUSE file systems state no size.
pub(super) fn free_bytes(path: &Path) -> u64 {
    let disk = rustix::fs::statvfs(path).ok().filter(|disk| disk.f_blocks > 0);
    disk.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

fn pragma(connection: &Connection, query: &str) -> rusqlite::Result<u64> {
    connection.prepare_cached(query)?.query_row([], |row| row.get(0)).map(i64::cast_unsigned)
}

fn size_of(path: impl AsRef<Path>) -> u64 {
    fs::metadata(path).map_or(0, |file| file.len())
}

impl Store {
    pub fn free_bytes(&self) -> u64 {
        self.path.as_deref().map_or(u64::MAX, free_bytes)
    }

    pub(super) fn page_bytes(&self) -> rusqlite::Result<u64> {
        pragma(&self.connection, "PRAGMA page_size")
    }

    fn bytes_of(&self, pages_query: &str) -> rusqlite::Result<u64> {
        Ok(pragma(&self.connection, pages_query)? * self.page_bytes()?)
    }

    /// To be called last in a transaction.
    pub(super) fn ensure_room(&self) -> anyhow::Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let growth = self.bytes_of("PRAGMA page_count")?.saturating_sub(size_of(path));
        ensure!(self.free_bytes() >= growth + RESERVE_BYTES, "the disk is full");
        Ok(())
    }

    /// Gives free pages and the log's room back to the file system, if there is much of either.
    pub fn compact(&self) -> anyhow::Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        // Pages are moved through the log, so only as many at a time as the disk has room for.
        while self.bytes_of("PRAGMA freelist_count")? > MAX_WASTE_BYTES {
            self.empty_log()?;
            let before = pragma(&self.connection, "PRAGMA page_count")?;
            let pages = (self.free_bytes() / 4 / self.page_bytes()?).clamp(1, before);
            let mut vacuum = self.connection.prepare(&format!("PRAGMA incremental_vacuum({pages})"))?;
            vacuum.query_map([], |_| Ok(()))?.try_for_each(|page| page)?;
            self.empty_log()?;
            ensure!(pragma(&self.connection, "PRAGMA page_count")? < before, "the database cannot shrink");
        }
        if size_of(path.with_extension("db-wal")) > 4 * MAX_WASTE_BYTES {
            self.empty_log()?;
        }
        Ok(())
    }

    /// Rewrites a database with the larger pages of version 1. That takes room for two more copies, so it is best
    /// done when the outbox is empty.
    pub fn shrink_pages(&self) -> anyhow::Result<()> {
        if self.page_bytes()? == PAGE_BYTES {
            return Ok(());
        }
        ensure!(self.free_bytes() > 3 * self.bytes_of("PRAGMA page_count")? + RESERVE_BYTES, "the disk is full");
        let scratch = if super::open::has_temporary_folder() { "FILE" } else { "MEMORY" };
        // The size of pages cannot change while there is a write-ahead log.
        self.wait_for_log_copier();
        let rewritten = self.connection.execute_batch(&format!(
            "PRAGMA journal_mode = DELETE; PRAGMA temp_store = {scratch}; PRAGMA page_size = {PAGE_BYTES}; VACUUM"
        ));
        self.configure()?;
        Ok(rewritten?)
    }

    /// Whether so many files have gone that [`Self::prune`] should not wait for its usual time.
    pub fn needs_pruning(&self) -> bool {
        self.forgotten_files.get() > MAX_WITHOUT_FILE as usize / 8
    }

    pub fn prune(&self, now: Time) -> anyhow::Result<()> {
        const WITHOUT_FILE: &str = "NOT open AND file NOT IN (SELECT id FROM files)";
        self.forgotten_files.set(0);
        let expired = (now - RETENTION).0.cast_signed();
        let transaction = self.connection.unchecked_transaction()?;
        let newest_surplus = format!(
            "SELECT coalesce((SELECT updated FROM conversations WHERE {WITHOUT_FILE}
             ORDER BY updated DESC LIMIT 1 OFFSET {MAX_WITHOUT_FILE}), 0)"
        );
        let times = [expired, transaction.query_row(&newest_surplus, [], |row| row.get(0))?];
        let conversations =
            format!("DELETE FROM conversations WHERE NOT open AND updated < ? OR {WITHOUT_FILE} AND updated <= ?");
        transaction.execute(&conversations, times)?;
        let runs = "DELETE FROM runs WHERE seen < ? OR seen <= ? AND owner NOT IN (SELECT owner FROM conversations)";
        transaction.execute(runs, times)?;
        transaction.execute("DELETE FROM damaged WHERE found < ?", [expired])?;
        Ok(transaction.commit()?)
    }
}
