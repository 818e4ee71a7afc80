//! Rows that cannot be decoded. Each is reported and moved to the table `damaged`, and the others go on.

use std::fmt;

use rusqlite::{Connection, params};

use super::Store;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Row {
    File(i64),
    Content(i64),
    /// With its entries and its content, which are of no use without it.
    Conversation(i64),
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(id) => write!(f, "the position of file {id}"),
            Self::Content(id) => write!(f, "content row {id}"),
            Self::Conversation(key) => write!(f, "conversation {key}"),
        }
    }
}

impl Row {
    fn consequence(self) -> &'static str {
        match self {
            Self::File(_) => "that file is read again",
            Self::Content(_) => "an open span lacks that content",
            Self::Conversation(_) => "its open spans, links and running totals are lost",
        }
    }

    pub(super) fn set_aside(self, connection: &Connection, cause: &str, now: i64) -> rusqlite::Result<()> {
        let (id, sources): (_, &[_]) = match self {
            Self::File(id) => (id, &[("files", "id", "state")]),
            Self::Content(id) => (id, &[("contents", "rowid", "items")]),
            Self::Conversation(key) => (
                key,
                &[
                    ("entries", "conversation", "concat_ws(' ', part, name, key, value)"),
                    ("contents", "conversation", "items"),
                    ("conversations", "key", "state"),
                ],
            ),
        };
        let report = format!("{self}: {cause}");
        for (table, column, data) in sources {
            let copy =
                format!("INSERT INTO damaged SELECT '{table}', ?1, ?2, ?3, {data} FROM {table} WHERE {column} = ?1");
            connection.execute(&copy, params![id, now, report])?;
            connection.execute(&format!("DELETE FROM {table} WHERE {column} = ?"), [id])?;
        }
        Ok(())
    }
}

impl Store {
    /// Passes on an error of SQLite's. Any other means that `row` is damaged, and gives `None`.
    pub(super) fn unless_damaged<T>(&self, row: Row, decoded: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
        match decoded {
            Err(error) if error.downcast_ref().and_then(rusqlite::Error::sqlite_error).is_some() => Err(error),
            decoded => Ok(decoded.inspect_err(|error| self.note_damage(row, error)).ok()),
        }
    }

    /// The next commit sets the row aside.
    pub(super) fn note_damage(&self, row: Row, error: &anyhow::Error) {
        let is_new = self.damage.borrow_mut().insert(row, format!("{error:#}")).is_none();
        if is_new && self.lock.is_some() {
            tracing::error!(
                "{row} in the state cannot be decoded, so {}; the row is kept in the table `damaged`: {error:#}",
                row.consequence()
            );
        }
    }

    pub(super) fn was_set_aside(&self, conversation: i64) -> rusqlite::Result<bool> {
        let query = "SELECT 1 FROM damaged WHERE (source, key) = ('conversations', ?)";
        self.connection.prepare_cached(query)?.exists([conversation])
    }

    /// A line for each damaged row that has been set aside, or that this process has come across.
    pub fn known_damage(&self) -> anyhow::Result<Vec<String>> {
        let mut reports: Vec<String> =
            self.damage.borrow().iter().map(|(row, cause)| format!("{row}: {cause}")).collect();
        if self.version > 1 {
            let mut statement = self.connection.prepare("SELECT DISTINCT report FROM damaged")?;
            for report in statement.query_map([], |row| row.get(0))? {
                reports.push(report?);
            }
        }
        Ok(reports)
    }

    /// As [`Self::known_damage`], after decoding every file, conversation and content row.
    pub fn find_damage(&self) -> anyhow::Result<Vec<String>> {
        self.each_file(|_, _| {})?;
        self.each_conversation("", |_, _| {})?;
        self.known_damage()
    }
}
