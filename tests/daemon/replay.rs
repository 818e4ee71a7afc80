//! Recordings as the writes that made them, under fresh ids.

use std::collections::{BTreeSet, VecDeque};
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::Connection;
use serde_json::Value;
use walkdir::WalkDir;

use crate::rig::{Rig, assert_same_spans, conversation};
use crate::support::spans::Span;
use crate::support::template::Template;
use crate::support::{export, transcripts};

/// Five seconds of silence rightly end a run, or the wait for a subagent's file. A replay that a busy machine has
/// held up for nearly that long says nothing about the daemon.
const LONGEST_REPLAY: Duration = Duration::from_millis(4500);

/// When the files of subagents are written, against the main file.
#[derive(Clone, Copy, Debug)]
pub enum Order {
    AsRecorded,
    SubagentsFirst,
    SubagentsLate,
    /// Each meta file comes after the first lines of its subagent.
    MetaFilesLate,
}

pub const ORDERS: [Order; 4] = [Order::AsRecorded, Order::SubagentsFirst, Order::SubagentsLate, Order::MetaFilesLate];

pub struct Replay {
    /// Its file or folder below `logs`.
    place: String,
    /// Paths below `logs`, and what is appended to them. For a database, that is a statement.
    writes: VecDeque<(String, Vec<u8>)>,
    /// It stays open while it is written, so its rows are only in its WAL.
    database: Option<Connection>,
    bytes: usize,
    began: Option<Instant>,
    took: Duration,
}

impl Replay {
    fn new(rig: &Rig, place: String, writes: Vec<(String, Vec<u8>)>) -> Self {
        let bytes = writes.iter().map(|(_, bytes)| bytes.len()).sum();
        let mut whole = None;
        writes.iter().for_each(|(path, bytes)| append(rig, &format!("whole/{path}"), bytes, &mut whole));
        Self { place, writes: writes.into(), database: None, bytes, began: None, took: Duration::ZERO }
    }

    pub fn of_file(rig: &Rig, file: &Path, copy: u64, path: &str) -> Self {
        let bytes = Template::new(&fs::read(file).unwrap()).copy(copy);
        Self::new(rig, path.into(), lines(&bytes).map(|line| (path.to_owned(), line.to_vec())).collect())
    }

    pub fn of_transcripts(rig: &Rig, recording: &str, copy: u64, order: Order) -> Self {
        Self::of_folder(rig, &transcripts(recording), copy, order)
    }

    /// The logs of any agent.
    pub fn of_folder(rig: &Rig, folder: &Path, copy: u64, order: Order) -> Self {
        let rename = |bytes: &[u8]| Template::new(bytes).copy(copy);
        if let Ok(dump) = fs::read(folder.join("opencode.sql")) {
            let dump = String::from_utf8(rename(&dump)).unwrap();
            let statements = dump.split_inclusive(";\n").filter(|it| !it.ends_with("BEGIN;\n") && *it != "COMMIT;\n");
            let (rows, schema): (Vec<&str>, Vec<&str>) = statements.partition(|it| it.starts_with("INSERT"));
            let rows = rows
                .into_iter()
                .filter(|row| row.starts_with("INSERT INTO session") || row.starts_with("INSERT INTO event"));
            let writes = [schema.concat()].into_iter().chain(rows.map(String::from));
            return Self::new(
                rig,
                copy.to_string(),
                writes.map(|sql| (format!("{copy}/opencode.db"), sql.into())).collect(),
            );
        }
        let mut writes = Vec::new();
        for entry in WalkDir::new(folder).sort_by_file_name().into_iter().map(Result::unwrap) {
            if entry.path().extension().is_none_or(|extension| extension != "jsonl") {
                continue;
            }
            let name = |path: &Path| {
                let inside = rename(path.strip_prefix(folder).unwrap().as_os_str().as_encoded_bytes());
                format!("{copy}/{}", String::from_utf8(inside).unwrap())
            };
            let bytes = rename(&fs::read(entry.path()).unwrap());
            let header = json(lines(&bytes).next().unwrap_or_default());
            let is_subagent = entry.file_name().to_str().unwrap().starts_with("agent-")
                || header["kind"] == "subagent"
                || !header["payload"]["source"]["subagent"].is_null();
            let shift = match order {
                Order::SubagentsFirst if is_subagent => -3_600_000,
                Order::SubagentsLate if is_subagent => 1_500,
                _ => 0,
            };
            let mut time = lines(&bytes).find_map(millis).unwrap_or_default();
            if !is_subagent {
                // A fork opens with its original's lines, but is written after them.
                time = lines(&bytes).next().and_then(millis).unwrap_or(time);
            }
            let (meta, first) = (entry.path().with_extension("meta.json"), writes.len());
            let path = name(entry.path());
            for line in lines(&bytes) {
                time = time.max(millis(line).unwrap_or_default());
                writes.push((time + shift, path.clone(), line.to_vec()));
            }
            if let Ok(bytes) = fs::read(&meta) {
                let place = if matches!(order, Order::MetaFilesLate) { (first + writes.len()) / 2 } else { first };
                writes.insert(place, (writes[place].0, name(&meta), rename(&bytes)));
            }
        }
        writes.sort_by_key(|(time, ..)| *time);
        Self::new(rig, copy.to_string(), writes.into_iter().map(|(_, path, bytes)| (path, bytes)).collect())
    }

    pub fn was_held_up(&self) -> bool {
        self.took > LONGEST_REPLAY
    }

    pub fn is_over(&self) -> bool {
        self.writes.is_empty()
    }

    /// Writes this share of the whole, cutting wherever that falls. Gives whether it stopped at the end of a line.
    pub fn advance(&mut self, rig: &Rig, share: f64) -> bool {
        self.write(rig, (self.bytes as f64 * share) as usize + 1)
    }

    pub fn finish_line(&mut self, rig: &Rig) {
        self.write(rig, self.writes.front().map_or(0, |(_, bytes)| bytes.len()));
    }

    fn write(&mut self, rig: &Rig, mut budget: usize) -> bool {
        if self.is_over() {
            return true;
        }
        let began = *self.began.get_or_insert_with(Instant::now);
        let mut at_line_end = true;
        while let Some((path, bytes)) = self.writes.front_mut().filter(|_| budget > 0) {
            let length = if path.ends_with(".db") { bytes.len() } else { budget.min(bytes.len()) };
            append(rig, &format!("logs/{path}"), bytes.drain(..length).as_slice(), &mut self.database);
            budget = budget.saturating_sub(length);
            at_line_end = bytes.is_empty();
            if at_line_end {
                self.writes.pop_front();
            }
        }
        self.database.take_if(|_| self.writes.is_empty());
        self.took = began.elapsed();
        at_line_end
    }
}

fn append(rig: &Rig, name: &str, bytes: &[u8], database: &mut Option<Connection>) {
    if name.ends_with(".db") {
        let database = database.get_or_insert_with(|| open_database(&rig.scratch.path(name)));
        database.execute_batch(str::from_utf8(bytes).unwrap()).unwrap();
    } else {
        rig.scratch.append(name, bytes);
    }
}

/// As OpenCode opens its own, but with no wait for the disk.
pub fn open_database(path: &Path) -> Connection {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let database = Connection::open(path).unwrap();
    let settings = "PRAGMA foreign_keys = OFF; PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL";
    database.execute_batch(settings).map(|()| database).unwrap()
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n')
}

fn json(line: &[u8]) -> Value {
    serde_json::from_slice(line).unwrap_or_default()
}

/// Gemini CLI writes a message again when its calls end, and only they have that time.
fn millis(line: &[u8]) -> Option<i64> {
    let line = json(line);
    let time = line["toolCalls"][0]["timestamp"].as_str().or(line["timestamp"].as_str());
    let time: jiff::Timestamp = time?.parse().ok()?;
    Some(time.as_millisecond())
}

/// Compares what was received with a plain `export` of the whole files, and says how much that was.
#[track_caller]
pub fn assert_same_as_export(rig: &Rig, replays: &[Replay]) -> String {
    let held_up: Vec<&Replay> = replays.iter().filter(|replay| replay.was_held_up()).collect();
    let late = held_up.iter().flat_map(|replay| export(&rig.scratch.path("whole").join(&replay.place), &[]));
    let late: BTreeSet<String> = late.map(|span| conversation(&span).to_owned()).collect();
    let on_time = |mut spans: Vec<Span>| {
        spans.retain(|span| !late.contains(conversation(span)));
        spans
    };
    let (received, expected) = (on_time(rig.receiver.spans()), on_time(export(&rig.scratch.path("whole"), &[])));
    let summary = format!(
        "{} replays ({} MB), {} left out as too slow; {} spans, none lost or different, and {} identical duplicates",
        replays.len(),
        replays.iter().map(|replay| replay.bytes).sum::<usize>() / 1_000_000,
        held_up.len(),
        expected.len(),
        received.len().saturating_sub(expected.len()),
    );
    assert_same_spans(received, expected);
    summary
}
