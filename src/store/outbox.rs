//! What has been read and not yet delivered, in one queue for each lane.

use std::ops::RangeInclusive;

use rusqlite::{Connection, Transaction, params};

use super::Store;

/// The changes to the outbox that the next commit makes.
#[derive(Debug, Default)]
pub struct Outgoing {
    /// A lane, a number of spans or alerts, and their encoding.
    pub added: Vec<(&'static str, usize, Vec<u8>)>,
    pub delivered: Vec<(&'static str, RangeInclusive<i64>)>,
    /// Named values for `tailspan status` and for the next start.
    pub notes: Vec<(&'static str, String)>,
}

impl Outgoing {
    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.delivered.is_empty() && self.notes.is_empty()
    }

    pub(super) fn apply(&self, transaction: &Transaction) -> rusqlite::Result<()> {
        // Deleting first frees pages for what is added, which matters on a full disk.
        delete(transaction, &self.delivered)?;
        for (lane, count, cargo) in &self.added {
            transaction
                .prepare_cached("INSERT INTO outbox (lane, count, cargo) VALUES (?, ?, ?)")?
                .execute(params![lane, *count as i64, cargo])?;
        }
        for (name, value) in &self.notes {
            transaction.prepare_cached("REPLACE INTO notes VALUES (?, ?)")?.execute(params![name, value])?;
        }
        Ok(())
    }
}

fn delete(connection: &Connection, delivered: &[(&str, RangeInclusive<i64>)]) -> rusqlite::Result<()> {
    for (lane, rows) in delivered {
        connection.prepare_cached("DELETE FROM outbox WHERE lane = ? AND id BETWEEN ? AND ?")?.execute(params![
            lane,
            rows.start(),
            rows.end()
        ])?;
    }
    Ok(())
}

#[derive(Debug)]
pub struct Row {
    pub id: i64,
    pub count: u64,
    pub cargo: Vec<u8>,
}

impl Store {
    /// The lane's first row after `id`.
    pub fn next_row(&self, lane: &str, id: i64) -> anyhow::Result<Option<Row>> {
        let mut statement = self
            .connection
            .prepare_cached("SELECT id, count, cargo FROM outbox WHERE lane = ? AND id > ? ORDER BY id LIMIT 1")?;
        let mut rows = statement.query_map(params![lane, id], |row| {
            Ok(Row { id: row.get(0)?, count: row.get::<_, i64>(1)?.cast_unsigned(), cargo: row.get(2)? })
        })?;
        Ok(rows.next().transpose()?)
    }

    /// How many spans or alerts a lane holds, and how many bytes.
    pub fn backlog(&self, lane: &str) -> anyhow::Result<(u64, u64)> {
        let query = "SELECT coalesce(sum(count), 0), coalesce(sum(length(cargo)), 0) FROM outbox WHERE lane = ?";
        let (count, bytes): (i64, i64) =
            self.connection.query_row(query, [lane], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok((count.cast_unsigned(), bytes.cast_unsigned()))
    }

    /// Deletes delivered rows outside a checkpoint.
    pub fn forget(&self, delivered: &[(&str, RangeInclusive<i64>)]) -> anyhow::Result<()> {
        Ok(delete(&self.connection, delivered)?)
    }

    pub fn move_lane(&self, from: &str, to: &str) -> anyhow::Result<()> {
        self.connection.execute("UPDATE outbox SET lane = ? WHERE lane = ?", [to, from])?;
        Ok(())
    }
}
