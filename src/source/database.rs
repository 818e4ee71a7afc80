//! Reads a SQLite table that an agent appends JSON to, as lines. It never writes, and each batch has a connection of
//! its own, so no transaction stays open to hold up the agent's checkpoints.

use std::collections::hash_map::Entry;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Statement, named_params};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::shorten::Shortener;
use super::version_of;
use crate::model::time::Time;

/// What every SQLite database begins with.
pub const MAGIC: &[u8; 16] = b"SQLite format 3\0";
/// Each batch costs a new connection, so they are larger than a file's.
pub const BATCH_BYTES: usize = 1 << 20;
const MAX_ROWS: usize = 4_000;
/// Bounds the chain of a group's parents, since input could make it a cycle.
const MAX_ANCESTORS: usize = 1_000;
/// A larger value is shortened as it is read.
const MAX_WHOLE_BYTES: usize = 1 << 20;
const PIECE_BYTES: usize = 64 << 10;
const BUSY_TIMEOUT: Duration = Duration::from_secs(1);

/// A table that is only appended to and deleted from.
pub struct RowLog {
    pub table: &'static str,
    /// The column that identifies a row.
    pub key: &'static str,
    /// The column of JSON, which becomes the field `data` of the row's record.
    pub value: &'static str,
    /// Selects the rowid, the key, the group, the kind and, unless it is longer than `:max_bytes`, the value, in the
    /// order of the rowids from `:after` on. It may leave out rows before `:since`, which is in Unix milliseconds.
    pub rows: &'static str,
    /// The field of a record that holds its row's kind.
    pub kind_field: &'static str,
    /// Selects the group that a `:group` belongs to: an empty text if there is none, and null if that is not known.
    pub parent: &'static str,
    /// Selects a JSON object with the other fields of the records of a `:group`, whose topmost parent is `:root`. It is
    /// null for those to pass over, as of a conversation last written before `:since`.
    pub header: &'static str,
    /// A number that grows from row to row, and may wrap around.
    pub order_of_key: fn(&str) -> Option<u64>,
    /// What the query needs, for the message about a database that lacks it.
    pub expected: &'static str,
}

/// The last row that was read. Its rowid alone does not do: `VACUUM` renumbers rows, and a new row can get the rowid
/// of a deleted one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowPosition {
    rowid: i64,
    key: u64,
    order: Option<u64>,
}

#[derive(Default)]
pub struct Rows {
    /// A line for each row.
    pub bytes: Vec<u8>,
    /// Where each line ends, and its row.
    pub ends: Vec<(usize, RowPosition)>,
}

impl Rows {
    /// Whether more rows are likely to follow at once.
    pub fn is_full(&self) -> bool {
        self.bytes.len() >= BATCH_BYTES || self.ends.len() == MAX_ROWS
    }
}

pub fn is_database(file: &File) -> bool {
    let mut opening = [0; MAGIC.len()];
    file.read_exact_at(&mut opening, 0).is_ok() && opening == *MAGIC
}

/// The file that takes a database's writes while it is open.
pub fn wal_of(database: &Path) -> PathBuf {
    let mut path = database.as_os_str().to_owned();
    path.push("-wal");
    path.into()
}

pub fn database_of_wal(wal: &Path) -> Option<&Path> {
    wal.as_os_str().as_bytes().strip_suffix(b"-wal").map(|path| Path::new(OsStr::from_bytes(path)))
}

impl RowLog {
    /// About `wanted` bytes of the rows after `after`. Fails with `WouldBlock` if it is to be tried again.
    pub fn read(
        &self,
        path: &Path,
        file: &File,
        after: Option<RowPosition>,
        since: Time,
        wanted: usize,
    ) -> io::Result<Rows> {
        // To read a closed WAL database, SQLite would make files beside it, which its owner might not be able to write.
        let (path, mut versions) = (fs::canonicalize(path)?, [0; 2]);
        file.read_exact_at(&mut versions, 18)?;
        let closed =
            || (versions == [2, 2] && !wal_of(&path).exists()).then(|| file.metadata().ok().map(|at| version_of(&at)));
        let before = closed();
        let rows = open(&path, before.is_some()).and_then(|connection| self.query(&connection, after, since, wanted));
        if before.is_some() && before != closed() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        rows.map_err(|error| match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
                io::Error::new(io::ErrorKind::WouldBlock, error)
            }
            Some(ErrorCode::Unknown) | None => {
                let cause = error.to_string();
                let cause = cause.split(" in ").next().unwrap_or_default();
                io::Error::other(format!(
                    "this database's schema is not known ({cause}); tailspan reads {}",
                    self.expected
                ))
            }
            Some(_) => io::Error::other(error),
        })
    }

    fn query(
        &self,
        connection: &Connection,
        after: Option<RowPosition>,
        since: Time,
        wanted: usize,
    ) -> rusqlite::Result<Rows> {
        let _snapshot = connection.unchecked_transaction()?;
        let mut query = connection.prepare(self.rows)?;
        let mut header_queries = (connection.prepare(self.parent)?, connection.prepare(self.header)?);
        let after = after.map_or(Ok(i64::MIN), |position| self.find(connection, position))?;
        let since = (since.0 / 1_000_000).cast_signed();
        let max_bytes = MAX_WHOLE_BYTES as i64;
        let mut found = query.query(named_params! { ":after": after, ":since": since, ":max_bytes": max_bytes })?;
        let (mut rows, mut headers) = (Rows::default(), FxHashMap::<_, Option<String>>::default());
        while rows.bytes.len() < wanted
            && rows.ends.len() < MAX_ROWS
            && let Some(row) = found.next()?
        {
            let text = |column| row.get_ref(column).map(|value| value.as_str().unwrap_or_default());
            let (rowid, key, group, kind) = (row.get(0)?, text(1)?, text(2)?, text(3)?);
            let header = match headers.entry(xxh3_64(group.as_bytes())) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(header_of(group, since, &mut header_queries)?),
            };
            if let Some(header) = header.as_ref().and_then(|header| header.strip_suffix('}')) {
                let start = rows.bytes.len();
                [header, ",\"", self.kind_field, "\":"].iter().for_each(|part| rows.bytes.extend(part.as_bytes()));
                _ = serde_json::to_writer(&mut rows.bytes, kind);
                rows.bytes.extend(br#","data":"#);
                match row.get_ref(4)?.as_bytes() {
                    Ok(value) => rows.bytes.extend(value),
                    Err(_) => self.append_shortened(connection, rowid, &mut rows.bytes)?,
                }
                rows.bytes[start..].iter_mut().for_each(|byte| *byte = if *byte == b'\n' { b' ' } else { *byte });
                rows.bytes.push(b'}');
            }
            rows.bytes.push(b'\n');
            let position = RowPosition { rowid, key: xxh3_64(key.as_bytes()), order: (self.order_of_key)(key) };
            rows.ends.push((rows.bytes.len(), position));
        }
        Ok(rows)
    }

    /// The rowid that a position has now. If its row is gone, that of the last row that is older.
    fn find(&self, connection: &Connection, position: RowPosition) -> rusqlite::Result<i64> {
        let Self { table, key, .. } = self;
        let is_same = |key: &str| xxh3_64(key.as_bytes()) == position.key;
        let at_rowid = format!("SELECT CAST({key} AS TEXT) FROM {table} WHERE rowid = ?");
        let there: Option<Option<String>> =
            connection.query_row(&at_rowid, [position.rowid], |row| row.get(0)).optional()?;
        if there.is_some_and(|key| is_same(&key.unwrap_or_default())) {
            return Ok(position.rowid);
        }
        // Deleting and renumbering only ever lower a rowid.
        let mut earlier =
            connection.prepare(&format!("SELECT rowid, {key} FROM {table} WHERE rowid <= ? ORDER BY rowid DESC"))?;
        let mut rows = earlier.query([position.rowid])?;
        while let Some(row) = rows.next()? {
            let key = row.get_ref(1)?.as_str().unwrap_or_default();
            let orders = (self.order_of_key)(key).zip(position.order);
            if orders.is_none_or(|(order, last)| last.wrapping_sub(order).cast_signed() >= 0) {
                return row.get(0);
            }
        }
        Ok(i64::MIN)
    }

    fn append_shortened(&self, connection: &Connection, rowid: i64, line: &mut Vec<u8>) -> rusqlite::Result<()> {
        let blob = match connection.blob_open("main", self.table, self.value, rowid, true) {
            // The value is null or a number.
            Err(error) if error.to_string().starts_with("cannot open value") => {
                line.extend(b"null");
                return Ok(());
            }
            blob => blob?,
        };
        let (mut shortener, mut piece) = (Shortener::default(), vec![0; PIECE_BYTES]);
        for offset in (0..blob.len()).step_by(PIECE_BYTES) {
            let length = blob.read_at(&mut piece, offset)?;
            shortener.push(&piece[..length]);
        }
        line.extend(shortener.finish());
        Ok(())
    }
}

/// One recursive query could do this, but SQLite would set up a temporary table for each call, at ten times the cost.
fn header_of(
    group: &str,
    since: i64,
    (parent, header): &mut (Statement, Statement),
) -> rusqlite::Result<Option<String>> {
    let mut root = group.to_owned();
    for _ in 0..MAX_ANCESTORS {
        let above: Option<String> = parent.query_row(named_params! { ":group": root }, |row| row.get(0))?;
        let Some(above) = above.filter(|above| !above.is_empty()) else { break };
        root = above;
    }
    let parameters = named_params! { ":group": group, ":root": root, ":since": since };
    Ok(header.query_row(parameters, |row| row.get(0)).optional()?.flatten())
}

fn open(path: &Path, is_immutable: bool) -> rusqlite::Result<Connection> {
    let path = percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC);
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(format!("file:{path}?immutable={}", u8::from(is_immutable)), flags)?;
    connection.busy_timeout(BUSY_TIMEOUT).map(|()| connection)
}
