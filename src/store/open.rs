//! Opens the state, and refuses one that it could harm.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rusqlite::{Connection, OpenFlags};
use rustix::fs::{Access, access};

use super::Store;

const DATABASE: &str = "state.db";
const LOCK: &str = "lock";
/// Raised whenever a stored type changes in a way that needs a migration.
const SCHEMA_VERSION: i64 = 1;
const LOCK_TRIES: usize = 10;
const LOCK_RETRY: Duration = Duration::from_millis(50);

const SCHEMA: &str = "
    CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE files (id INTEGER PRIMARY KEY, state TEXT NOT NULL);
    CREATE TABLE conversations (key INTEGER PRIMARY KEY, open INTEGER NOT NULL, updated INTEGER NOT NULL, state TEXT NOT NULL);
    CREATE TABLE contents (conversation INTEGER NOT NULL, node INTEGER NOT NULL, items BLOB NOT NULL);
    CREATE INDEX contents_by_node ON contents (conversation, node);
    CREATE TABLE runs (trace BLOB PRIMARY KEY, owner INTEGER NOT NULL, seen INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, lane TEXT NOT NULL, count INTEGER NOT NULL, cargo BLOB NOT NULL);
    CREATE INDEX outbox_by_lane ON outbox (lane);
";

fn create_private_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(0o600).open(path)
}

/// What tailspan keeps in a state directory, which may also be a watched one.
pub fn own_files(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let journals = ["-wal", "-shm"].map(|suffix| format!("{DATABASE}{suffix}"));
    journals.into_iter().chain([DATABASE.into(), LOCK.into()]).map(|name| folder.join(name))
}

/// Whether a daemon has the directory.
pub fn is_in_use(folder: &Path) -> bool {
    File::open(folder.join(LOCK)).is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

impl Store {
    /// For the commands that keep nothing. SQLite moves it to a nameless file if it outgrows its cache.
    pub fn temporary() -> anyhow::Result<Self> {
        let connection = Connection::open("")?;
        connection.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -1024;")?;
        connection.execute_batch(SCHEMA)?;
        Ok(Self { connection, _lock: None })
    }

    /// For the one daemon that may write to `folder`.
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        let (shown, unusable) = (folder.display(), || unusable(folder));
        create_private_folder(folder).with_context(unusable)?;
        let lock = open_private(&folder.join(LOCK)).with_context(unusable)?;
        // `tailspan status` takes the lock for an instant.
        let locked = (0..LOCK_TRIES).any(|_| lock.try_lock().inspect_err(|_| std::thread::sleep(LOCK_RETRY)).is_ok());
        ensure!(
            locked,
            "another tailspan is already using the state directory {shown}; stop it, or name another with --state-dir"
        );

        let path = folder.join(DATABASE);
        open_private(&path).with_context(unusable)?;
        let store = Self { connection: Connection::open(&path).with_context(unusable)?, _lock: Some(lock) };
        let connection = &store.connection;
        // Until the file has passed its checks, closing it must not write to it.
        connection.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        let is_new = store.is_new(&path)?;
        if !is_new {
            store.verify(&path)?;
        }
        connection.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        // A commit survives a crash of the process. A power cut can undo the last few, but each only as a whole.
        connection
            .execute_batch(
                "PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
                 PRAGMA synchronous = NORMAL; PRAGMA cache_size = -1024; PRAGMA journal_size_limit = 33554432;
                 PRAGMA temp_store = MEMORY;",
            )
            .with_context(unusable)?;
        if is_new {
            connection
                .execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {SCHEMA_VERSION}; COMMIT;"))
                .with_context(unusable)?;
        }
        Ok(store)
    }

    /// For a look at the state, also while a daemon runs. `None` if there is none yet.
    pub fn inspect(folder: &Path) -> anyhow::Result<Option<Self>> {
        let path = folder.join(DATABASE);
        if !path.exists() {
            return Ok(None);
        }
        let connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)
            .with_context(|| format!("cannot open {}", path.display()))?;
        connection.execute_batch("BEGIN")?;
        let store = Self { connection, _lock: None };
        Ok((!store.is_new(&path)?).then_some(store))
    }

    /// Fails where [`Self::open`] would, but changes nothing. Gives whether there is a state.
    pub fn rehearse(folder: &Path) -> anyhow::Result<bool> {
        let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
        access(nearest.join("."), Access::WRITE_OK).map_err(io::Error::from).with_context(|| unusable(folder))?;
        let Some(store) = Self::inspect(folder)? else { return Ok(false) };
        store.verify(&folder.join(DATABASE)).map(|()| true)
    }

    /// Fails for a database that this version must not touch.
    fn is_new(&self, path: &Path) -> anyhow::Result<bool> {
        let shown = path.display();
        let number = |query: &str| {
            self.connection.query_row(query, [], |row| row.get::<_, i64>(0)).with_context(|| damaged(path))
        };
        match (number("PRAGMA user_version")?, number("SELECT count(*) FROM sqlite_schema")?) {
            (0, 0) => Ok(true),
            (SCHEMA_VERSION, _) => Ok(false),
            (version, _) if version > SCHEMA_VERSION => bail!(
                "{shown} was written by a newer tailspan (schema version {version}, and this one reads {SCHEMA_VERSION}); upgrade, or name another --state-dir"
            ),
            _ => bail!("{shown} is not tailspan's state; name another --state-dir"),
        }
    }

    /// Checks the file's pages, and the rows that a daemon starts from.
    fn verify(&self, path: &Path) -> anyhow::Result<()> {
        let read_all = || {
            let verdict: String = self.connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
            ensure!(verdict == "ok", "{verdict}");
            self.each_file(|_, _| {})?;
            self.open_conversations().map(drop)
        };
        read_all().with_context(|| damaged(path))
    }
}

fn unusable(folder: &Path) -> String {
    format!("cannot use {} as the state directory; name another with --state-dir", folder.display())
}

fn damaged(path: &Path) -> String {
    let path = path.display();
    format!(
        "{path} is damaged, and was left as it is; move it away to start afresh, which sends the watched files again"
    )
}
