//! The daemon's outbox, in SQLite: nothing is sent before it is saved, or deleted before it is acknowledged.

use std::time::Duration;

use anyhow::Context;
use rusqlite::{Connection, OptionalExtension, Transaction, params};
use xxhash_rust::xxh3::xxh3_64;

use super::{Store, v1};
use crate::export::otlp::Batch;
use crate::export::{Batcher, ExportRuntime, ExporterKind, Outbox, Payload, QueuedBatch, SendQueue, Signal};
use crate::model::time::Time;

/// The names of the notes that `tailspan status` shows.
pub const LAST_ERROR: &str = "last_error";
pub const LAST_ERROR_TIME: &str = "last_error_time";

/// The outbox's columns have the names that version 1 gave them: `lane` is the exporter, and `cargo` the payload.
fn lane(kind: ExporterKind) -> &'static str {
    match kind {
        ExporterKind::Endpoint => "endpoint",
        ExporterKind::Output => "output",
        ExporterKind::Webhook => "webhook",
    }
}

/// Alerts are a JSON list. Spans are a checksum, and then their request in protobuf, compressed with LZ4: a run's
/// words stand in several of its spans, and compressing them is quicker than writing them.
fn encode_row(payload: &Payload) -> anyhow::Result<Vec<u8>> {
    Ok(match payload {
        Payload::Spans(batch) => {
            let packed = lz4_flex::block::compress_prepend_size(&batch.protobuf);
            [&xxh3_64(&packed).to_le_bytes()[..], &packed].concat()
        }
        Payload::Alerts(alerts) => serde_json::to_vec(alerts)?,
    })
}

fn decode_row(signal: Signal, row: &[u8], count: u64, is_v1: bool) -> anyhow::Result<Payload> {
    Ok(match signal {
        Signal::Spans if is_v1 => Payload::Spans(v1::upgrade_batch(row)?),
        Signal::Alerts if is_v1 => Payload::Alerts(vec![serde_json::from_slice(row)?]),
        Signal::Spans => {
            let checked = row.split_first_chunk().filter(|(sum, packed)| **sum == xxh3_64(packed).to_le_bytes());
            let protobuf = lz4_flex::block::decompress_size_prepended(checked.context("its checksum is wrong")?.1)?;
            Payload::Spans(Batch { count: count as usize, protobuf: protobuf.into() })
        }
        Signal::Alerts => Payload::Alerts(serde_json::from_slice(row)?),
    })
}

/// The changes to the outbox that the next commit makes.
#[derive(Debug, Default)]
pub struct Outgoing {
    /// An exporter, a number of spans or alerts, and their encoding.
    added: Vec<(ExporterKind, u64, Vec<u8>)>,
    /// The ids of rows.
    pub delivered: Vec<i64>,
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
        for (kind, count, row) in &self.added {
            transaction
                .prepare_cached("INSERT INTO outbox (lane, count, cargo) VALUES (?, ?, ?)")?
                .execute(params![lane(*kind), count.cast_signed(), row])?;
        }
        for (name, value) in &self.notes {
            transaction.prepare_cached("REPLACE INTO notes VALUES (?, ?)")?.execute(params![name, value])?;
        }
        Ok(())
    }
}

fn delete(connection: &Connection, ids: &[i64]) -> rusqlite::Result<()> {
    ids.iter().try_for_each(|id| connection.prepare_cached("DELETE FROM outbox WHERE id = ?")?.execute([id]).map(drop))
}

impl Outbox for Outgoing {
    type Storage = Store;

    fn push(&mut self, to: ExporterKind, payload: &Payload) -> anyhow::Result<u64> {
        let row = encode_row(payload)?;
        let bytes = row.len() as u64;
        self.added.push((to, payload.count(), row));
        Ok(bytes)
    }

    fn next(&self, store: &Store, to: ExporterKind, after: i64) -> anyhow::Result<Option<QueuedBatch>> {
        store.next_row(to, after)
    }

    fn acknowledge(&mut self, _: ExporterKind, id: i64) {
        self.delivered.push(id);
    }
}

impl SendQueue<Outgoing> {
    /// Goes on with what is in the store's outbox. `wake` is as for [`SendQueue::new`].
    pub fn open(
        runtime: ExportRuntime,
        batcher: Batcher,
        store: &Store,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        use ExporterKind::{Endpoint, Output};
        // Spans that waited for a destination that is no longer set go to the one that is.
        for (from, to) in [(Endpoint, Output), (Output, Endpoint)] {
            if runtime.exporter(from).is_none() && runtime.exporter(to).is_some() && store.backlog(from)?.0 > 0 {
                store.connection.execute("UPDATE outbox SET lane = ? WHERE lane = ?", [lane(to), lane(from)])?;
            }
        }
        let mut queue = Self::new(runtime, batcher, Outgoing::default(), wake);
        for kind in ExporterKind::ALL {
            let (count, bytes) = store.backlog(kind)?;
            queue.restore(kind, count, bytes);
        }
        Ok(queue)
    }

    /// Puts all that the batcher has, and what has been delivered, into the next commit.
    /// Reset `outbox` once that commit has succeeded.
    pub fn stage(&mut self) -> anyhow::Result<()> {
        self.batcher.flush();
        self.push_ready()?;
        self.acknowledge(Duration::ZERO);
        for exporter in &self.runtime.exporters {
            if let Some(error) = exporter.health().take_new_error() {
                let time = format!("{:.0}", Time::now().timestamp());
                self.outbox.notes.retain(|(name, _)| ![LAST_ERROR, LAST_ERROR_TIME].contains(name));
                self.outbox.notes.extend([(LAST_ERROR, error), (LAST_ERROR_TIME, time)]);
            }
        }
        Ok(())
    }
}

impl Store {
    fn next_row(&self, kind: ExporterKind, after: i64) -> anyhow::Result<Option<QueuedBatch>> {
        let query = "SELECT id, count, CAST(cargo AS BLOB) FROM outbox WHERE lane = ? AND id > ? ORDER BY id LIMIT 1";
        let row = self.connection.prepare_cached(query)?.query_row(params![lane(kind), after], |row| {
            let (count, bytes) = (row.get::<_, i64>(1)?.cast_unsigned(), row.get_ref(2)?.as_blob().unwrap_or_default());
            let id = row.get(0)?;
            let payload = decode_row(kind.signal(), bytes, count, id <= self.last_v1_row);
            Ok(QueuedBatch { id, count, bytes: bytes.len() as u64, payload })
        });
        Ok(row.optional()?)
    }

    /// How many spans or alerts wait for an exporter, and how many bytes.
    pub fn backlog(&self, kind: ExporterKind) -> anyhow::Result<(u64, u64)> {
        let query = "SELECT coalesce(sum(count), 0), coalesce(sum(octet_length(cargo)), 0) FROM outbox WHERE lane = ?";
        let (count, bytes): (i64, i64) =
            self.connection.query_row(query, [lane(kind)], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok((count.cast_unsigned(), bytes.cast_unsigned()))
    }

    /// Decodes the whole outbox, and gives the ids of the rows for which that fails.
    pub fn damaged_rows(&self) -> anyhow::Result<Vec<i64>> {
        let mut damaged = Vec::new();
        for kind in ExporterKind::ALL {
            let mut after = 0;
            while let Some(row) = self.next_row(kind, after)? {
                after = row.id;
                damaged.extend(row.payload.is_err().then_some(row.id));
            }
        }
        Ok(damaged)
    }

    /// Deletes delivered rows in a transaction of their own.
    pub fn forget(&self, delivered: &[i64]) -> anyhow::Result<()> {
        let transaction = self.connection.unchecked_transaction()?;
        delete(&transaction, delivered)?;
        Ok(transaction.commit()?)
    }
}
