//! Opens the state, and refuses one that it could harm.

use std::cell::RefCell;
use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use rustix::fs::{Access, access};

use super::space::{PAGE_BYTES, RESERVE_BYTES, free_bytes};
use super::wal::FULL_LOG_BYTES;
use super::{Store, v1};

const DATABASE: &str = "state.db";
const LOCK: &str = "lock";
/// Raised whenever a stored type changes in a way that needs a migration.
const SCHEMA_VERSION: i64 = 2;
const LOCK_TRIES: usize = 10;
const LOCK_RETRY: Duration = Duration::from_millis(50);

const SCHEMA: &str = "
    CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE files (id INTEGER PRIMARY KEY, state TEXT NOT NULL);
    CREATE TABLE contents (conversation INTEGER NOT NULL, node INTEGER NOT NULL, items BLOB NOT NULL);
    CREATE INDEX contents_by_node ON contents (conversation, node);
    CREATE TABLE runs (trace BLOB PRIMARY KEY, owner INTEGER NOT NULL, seen INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, lane TEXT NOT NULL, count INTEGER NOT NULL, cargo BLOB NOT NULL);
    CREATE INDEX outbox_by_lane ON outbox (lane);
";

/// REPLACE does not fire the trigger.
pub(super) const CONVERSATIONS_SCHEMA: &str = "
    CREATE TABLE conversations (
        key INTEGER PRIMARY KEY, open INTEGER NOT NULL, updated INTEGER NOT NULL, file INTEGER, owner INTEGER NOT NULL,
        state TEXT NOT NULL
    );
    CREATE TABLE entries (
        conversation INTEGER, part TEXT, name TEXT, key, value TEXT NOT NULL,
        UNIQUE (conversation, part, name, key)
    );
    CREATE TRIGGER entries_follow AFTER DELETE ON conversations BEGIN
        DELETE FROM entries WHERE conversation = old.key;
    END;
    CREATE TABLE damaged (source TEXT NOT NULL, key INTEGER NOT NULL, found INTEGER NOT NULL, report TEXT NOT NULL, data);
    CREATE INDEX damaged_by_key ON damaged (source, key);
";

fn create_private_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(0o600).open(path)
}

/// What tailspan keeps in a state directory, which may also be a watched one.
pub fn own_files(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let journals = ["-wal", "-shm", "-journal"].map(|suffix| format!("{DATABASE}{suffix}"));
    journals.into_iter().chain([DATABASE.into(), LOCK.into()]).map(|name| folder.join(name))
}

/// Whether a daemon has the directory.
pub fn is_in_use(folder: &Path) -> bool {
    File::open(folder.join(LOCK)).is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Whether SQLite will find a folder for temporary files. A minimal container has none.
pub(super) fn has_temporary_folder() -> bool {
    let named = ["SQLITE_TMPDIR", "TMPDIR"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    let mut folders = named.chain(["/var/tmp", "/usr/tmp", "/tmp"].map(PathBuf::from));
    folders.any(|folder| folder.is_dir() && access(&folder, Access::WRITE_OK | Access::EXEC_OK).is_ok())
}

impl Store {
    fn new(connection: Connection, path: Option<&Path>) -> Self {
        connection.set_prepared_statement_cache_capacity(32);
        Self {
            connection,
            path: path.map(Path::to_owned),
            version: SCHEMA_VERSION,
            last_v1_row: 0,
            damage: Default::default(),
            forgotten_files: 0.into(),
            log_copier: RefCell::default(),
            lock: None,
        }
    }

    /// For the commands that keep nothing. SQLite moves it to a nameless file if it outgrows its cache.
    pub fn temporary() -> anyhow::Result<Self> {
        let connection = Connection::open(if has_temporary_folder() { "" } else { ":memory:" })?;
        connection.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -1024;")?;
        // Keys are random and a row is seldom written twice, so rows are appended and only an index is kept in order.
        let conversations = CONVERSATIONS_SCHEMA.replace("key INTEGER PRIMARY KEY", "key INTEGER UNIQUE");
        connection.execute_batch(&[SCHEMA, &conversations].concat())?;
        Ok(Self::new(connection, None))
    }

    /// For the one daemon that may write to `folder`. An older state is migrated.
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        Self::open_locked(folder).map_err(|error| explain(error, folder))
    }

    fn open_locked(folder: &Path) -> anyhow::Result<Self> {
        create_private_folder(folder)?;
        let lock = open_private(&folder.join(LOCK))?;
        // `tailspan status` takes the lock for an instant.
        let locked = (0..LOCK_TRIES).any(|_| lock.try_lock().inspect_err(|_| std::thread::sleep(LOCK_RETRY)).is_ok());
        let shown = folder.display();
        ensure!(
            locked,
            "another tailspan is already using the state directory {shown}; stop it, or name another with --state-dir"
        );

        let path = folder.join(DATABASE);
        open_private(&path)?;
        let mut store = Self::new(Connection::open(&path)?, Some(&path));
        store.lock = Some(lock);
        // Until the file has passed its checks, closing it must not write to it.
        store.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        if store.read_version(&path)? {
            store.verify()?;
        }
        store.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        if store.version == 0 {
            store
                .connection
                .execute_batch(&format!("PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL"))?;
        }
        store.configure()?;
        match store.version {
            0 => store.connection.execute_batch(&format!(
                "BEGIN; {SCHEMA} {CONVERSATIONS_SCHEMA} PRAGMA user_version = {SCHEMA_VERSION}; COMMIT;"
            ))?,
            1 => {
                tracing::info!("migrating the state in {shown} to version 2, which tailspan 0.1.0 cannot read");
                store.empty_log()?;
                store.migrate_from_v1()?;
            }
            _ => {}
        }
        store.read_version(&path)?;
        Ok(store)
    }

    /// A commit survives a crash of the process. A power cut can undo the last few, but each only as a whole.
    pub(super) fn configure(&self) -> rusqlite::Result<()> {
        self.connection.execute_batch(&format!(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -1024;
             PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {}; PRAGMA temp_store = MEMORY;",
            2 * FULL_LOG_BYTES
        ))
    }

    /// For a look at the state of any version, also while a daemon runs. `None` if there is none yet.
    pub fn inspect(folder: &Path) -> anyhow::Result<Option<Self>> {
        let path = folder.join(DATABASE);
        let open = |name: &Path, flags| {
            let connection = Connection::open_with_flags(name, OpenFlags::SQLITE_OPEN_READ_ONLY | flags)?;
            connection.execute_batch("BEGIN")?;
            let mut store = Self::new(connection, Some(&path));
            anyhow::Ok(store.read_version(&path)?.then_some(store))
        };
        if !path.exists() {
            return Ok(None);
        }
        let store = open(&path, OpenFlags::empty()).or_else(|error| {
            // Even a reader makes an index of the log, which fails on a full disk. With no log it can do without.
            let has_log = path.with_extension("db-wal").metadata().is_ok_and(|log| log.len() > 0);
            if has_log || is_in_use(folder) || free_bytes(folder) >= RESERVE_BYTES {
                return Err(error);
            }
            let name = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
            open(Path::new(&format!("file:{name}?immutable=1")), OpenFlags::SQLITE_OPEN_URI)
        });
        store.map_err(|error| explain(error, folder))
    }

    /// Fails where [`Self::open`] or its first commit would, but changes nothing. Gives the state, if there is one.
    pub fn dry_run(folder: &Path) -> anyhow::Result<Option<Self>> {
        let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
        let explained = |error| explain(error, folder);
        access(nearest.join("."), Access::WRITE_OK).map_err(|error| explained(io::Error::from(error).into()))?;
        ensure!(free_bytes(nearest) >= RESERVE_BYTES, disk_is_full(folder));
        let store = Self::inspect(folder)?;
        store.as_ref().map(Self::verify).transpose().map_err(explained)?;
        Ok(store)
    }

    /// Gives whether there is a state yet. Fails for a database that this version must not touch.
    fn read_version(&mut self, path: &Path) -> anyhow::Result<bool> {
        let shown = path.display();
        let number = |query: &str| self.connection.query_row(query, [], |row| row.get::<_, i64>(0));
        let version = number("PRAGMA user_version")?;
        self.last_v1_row = match version {
            0 if number("SELECT count(*) FROM sqlite_schema")? == 0 => 0,
            1 => i64::MAX,
            SCHEMA_VERSION => self.note(v1::LAST_ROW)?.and_then(|id| id.parse().ok()).unwrap_or(0),
            _ if version > SCHEMA_VERSION => bail!(
                "{shown} was written by a newer tailspan (schema version {version}, and this one reads {SCHEMA_VERSION}); upgrade, or name another --state-dir"
            ),
            _ => bail!("{shown} is not tailspan's state; name another --state-dir"),
        };
        self.version = version;
        Ok(version > 0)
    }

    /// Checks the file's pages.
    fn verify(&self) -> anyhow::Result<()> {
        let verdict: String = self.connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        let corrupt = rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_CORRUPT);
        ensure!(verdict == "ok", rusqlite::Error::SqliteFailure(corrupt, Some(verdict)));
        Ok(())
    }
}

/// Says what to do about an error of SQLite's or the system's. Only a corrupt file is called damaged, since the
/// advice for that one discards what waits in it.
pub fn explain(error: anyhow::Error, folder: &Path) -> anyhow::Error {
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    let kind = error.downcast_ref().map(io::Error::kind);
    let advice = match (code, kind) {
        (None, None) => return error,
        (Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase), _) => format!(
            "{} is damaged, and was left as it is; move it away to start afresh, which sends the watched files again",
            folder.join(DATABASE).display()
        ),
        (Some(ErrorCode::DiskFull), _) | (_, Some(io::ErrorKind::StorageFull)) => disk_is_full(folder),
        (Some(ErrorCode::SystemIoFailure | ErrorCode::CannotOpen), _) if free_bytes(folder) < RESERVE_BYTES => {
            disk_is_full(folder)
        }
        _ => format!("cannot use {} as the state directory; name another with --state-dir", folder.display()),
    };
    error.context(advice)
}

fn disk_is_full(folder: &Path) -> String {
    format!("the disk that holds {} is full; make room there, and tailspan goes on where it was", folder.display())
}
