//! Version 1 of the state, as tailspan 0.1.0 wrote it, and its migration. The types here never change.
//!
//! Postcard stores fields and variants by position. These types give them their names back, and the current types
//! are then read by name. Files and alerts were JSON already, and are read as they are.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use rusqlite::params;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::damage::Row;
use super::{Store, open};
use crate::export::otlp;
use crate::model::span;
use crate::model::time::Time;
use crate::trace;

/// The note with the id of the last outbox row that version 1 wrote.
pub(super) const LAST_ROW: &str = "last_v1_outbox_row";

impl Store {
    /// All or nothing. The outbox can be most of a full disk, so its rows stay as they are, and
    /// [`upgrade_batch`] reads them when they are sent.
    pub(super) fn migrate_from_v1(&self) -> anyhow::Result<()> {
        let transaction = self.connection.unchecked_transaction()?;
        transaction.execute_batch("ALTER TABLE conversations RENAME TO v1_conversations")?;
        transaction.execute_batch(open::CONVERSATIONS_SCHEMA)?;
        transaction.execute("INSERT INTO notes SELECT ?, coalesce(max(id), 0) FROM outbox", [LAST_ROW])?;
        let ids = |query: &str| transaction.prepare(query)?.query_map([], |row| row.get(0))?.collect();
        let bytes = |query: &str, id: i64| transaction.prepare_cached(query)?.query_row([id], |row| row.get(0));

        let keys: rusqlite::Result<Vec<i64>> = ids("SELECT key FROM v1_conversations");
        for key in keys? {
            let old: Vec<u8> = bytes("SELECT CAST(state AS BLOB) FROM v1_conversations WHERE key = ?", key)?;
            let new = self.unless_damaged(Row::Conversation(key), upgrade_conversation(&old))?;
            let (file, owner) = new.as_ref().map_or((None, 0), |new| (new.file, new.owner.cast_signed()));
            let copy = "INSERT INTO conversations
                SELECT key, open, updated, ?, ?, coalesce(?, state) FROM v1_conversations WHERE key = ?";
            transaction.prepare_cached(copy)?.execute(params![file, owner, new.map(|new| new.state), key])?;
            // Its pages go to the next row, so the database hardly grows.
            transaction.prepare_cached("DELETE FROM v1_conversations WHERE key = ?")?.execute([key])?;
        }
        for id in ids("SELECT rowid FROM contents")? {
            let old = bytes("SELECT CAST(items AS BLOB) FROM contents WHERE rowid = ?", id)?;
            if let Some(items) = self.unless_damaged(Row::Content(id), upgrade_items(&old))? {
                let mut update = transaction.prepare_cached("UPDATE contents SET items = ? WHERE rowid = ?")?;
                update.execute(params![postcard::to_stdvec(&items)?, id])?;
            }
        }
        for (row, cause) in self.damage.take() {
            row.set_aside(&transaction, &cause, Time::now().0.cast_signed())?;
        }
        transaction.execute_batch("DROP TABLE v1_conversations; PRAGMA user_version = 2")?;
        Ok(transaction.commit()?)
    }
}

pub(super) struct UpgradedConversation {
    pub file: Option<u32>,
    pub owner: u64,
    pub state: String,
}

pub(super) fn upgrade_conversation(json: &[u8]) -> anyhow::Result<UpgradedConversation> {
    #[derive(Serialize, Deserialize)]
    struct Conversation<'a> {
        format: &'a str,
        id: &'a RawValue,
        /// One entry, under the name of the reader's type.
        #[serde(rename(deserialize = "reader"), skip_serializing)]
        tagged_reader: BTreeMap<&'a str, &'a RawValue>,
        #[serde(skip_deserializing)]
        reader: Option<&'a RawValue>,
        #[serde(skip_deserializing)]
        reader_version: u32,
        timeline: &'a RawValue,
        tree: &'a RawValue,
        copied_runs: &'a RawValue,
        last_write: u64,
        history: bool,
        file: Option<u32>,
        #[serde(rename(serialize = "group"))]
        family: u64,
        owner: u64,
    }
    let mut it: Conversation = serde_json::from_slice(json)?;
    (it.reader, it.reader_version) = (Some(it.tagged_reader.pop_first().context("it has no reader")?.1), 1);
    Ok(UpgradedConversation { file: it.file, owner: it.owner, state: serde_json::to_string(&it)? })
}

pub(super) fn upgrade_items(bytes: &[u8]) -> anyhow::Result<Vec<trace::Item>> {
    by_name(&postcard::from_bytes::<Vec<Item>>(bytes)?)
}

pub(super) fn upgrade_batch(bytes: &[u8]) -> anyhow::Result<otlp::Batch> {
    let old: Batch = postcard::from_bytes(bytes)?;
    let (envelope, mut spans) = (by_name(&old.envelope)?, Vec::new());
    let mut packed = postcard::Deserializer::from_bytes(old.packed);
    for _ in 0..old.count {
        // A `serde_json::Value` cannot hold a trace id.
        let mut old = Span::deserialize(&mut packed)?;
        let (trace, link) = (std::mem::take(&mut old.trace), old.link.take());
        let link = link.map(|(trace, span)| span::SpanRef { trace, span });
        spans.push(otlp::encode::span_alone(&span::Span { trace, link, ..by_name(&old)? }, &envelope));
    }
    ensure!(packed.finalize()?.is_empty(), "it has bytes after its last span");
    Ok(otlp::encode::batch(&envelope, old.service, &spans))
}

fn by_name<T: DeserializeOwned>(old: &impl Serialize) -> anyhow::Result<T> {
    Ok(serde_json::from_value(serde_json::to_value(old)?)?)
}

#[derive(Deserialize)]
struct Batch<'a> {
    envelope: Envelope,
    service: &'a str,
    count: usize,
    packed: &'a [u8],
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    resource: Vec<(String, String)>,
    /// Always `None`: the daemon ignored `TRACEPARENT`.
    parent: Option<(u128, u64, String)>,
    detailed_names: bool,
    version: String,
}

#[derive(Serialize, Deserialize)]
struct Span {
    trace: u128,
    id: u64,
    parent: Option<u64>,
    kind: SpanKind,
    subject: String,
    conversation: String,
    service: String,
    start: u64,
    end: u64,
    ending: Ending,
    attributes: Vec<(Attribute, Value)>,
    events: Vec<SpanEvent>,
    call_id: Option<String>,
    link: Option<(u128, u64)>,
}

#[derive(Serialize, Deserialize)]
struct SpanEvent {
    name: EventName,
    time: u64,
    attributes: Vec<(Attribute, Value)>,
}

#[derive(Serialize, Deserialize)]
struct Text {
    text: String,
    full_length: Option<u64>,
}

macro_rules! enums {
    ($($name:ident $variants:tt)*) => { $(#[derive(Serialize, Deserialize)] enum $name $variants)* };
}

enums! {
    Item {
        Attribute(Attribute, Value), Event(SpanEvent), Brief { description: Option<Text>, prompt: Option<Text> },
        Answer(Text),
    }
    SpanKind { Agent, Tool, Chat, Continued }
    Ending { Ok, Error(ErrorType, Option<Text>), Interrupted, Incomplete }
    ErrorType { Api, MaxTurns, Tool, PermissionDenied, Other }
    EventName { Prompt, Thinking, Text, Note(Note) }
    Note { ApiRetry, Compaction, PermissionDenied, Hook }
    Value { Name(String), Text(Text), Int(i64), Float(f64), Bool(bool), List(Vec<String>) }
    Attribute {
        Description, Provider, InputMessages, OutputMessages, Summary, AgentId, Depth, Background, TotalInputTokens,
        TotalOutputTokens, Format, Version, Cost, Subagents, FailedSubagents, TimeSource, Cwd, Project, Branch, CallId,
        Arguments, Result, Inferred, RequestModel, ResponseModel, ResponseId, FinishReasons, InputTokens, OutputTokens,
        CacheReadTokens, CacheCreationTokens, Continuation, Content, Withheld, Attempt, MaxRetries, ErrorStatus,
        RetryDelay, Trigger, TokensBefore, TokensAfter, DeniedTool, HookName, HookEvent, HookOutcome, ExitCode,
    }
}
