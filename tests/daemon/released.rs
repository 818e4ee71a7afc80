//! The state directory of every release, kept in `tests/state`, opens and drains whole.
//!
//! Beside each database are the spans and alerts that its own release sent from it. A later version may add
//! attributes and fields to them, and may lose or change none.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use rusqlite::Connection;
use serde_json::{Value, json};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::lines::{calls, init};
use crate::rig::{Rig, assert_same_spans};
use crate::support::daemon::Daemon;
use crate::support::receiver::{Answer, Receiver, Request};
use crate::support::spans::Span;
use crate::support::{export, fixture, run, stream, transcripts, wait_until};

const CURRENT: &str = "state/v2";

/// An input of the fixture, of which the release had read the first `read` bytes.
struct Input {
    path: String,
    text: String,
    read: usize,
}

impl Input {
    fn new(path: &str, source: &Path, lines: usize) -> Self {
        let text = fs::read_to_string(source).unwrap();
        let read = text.split_inclusive('\n').take(lines).map(str::len).sum();
        Self { path: format!("logs/{path}"), text, read }
    }

    /// A recording's transcripts, as they stood when `lines` of its one subagent's lines were written.
    fn transcripts(recording: &str, lines: usize) -> Vec<Self> {
        let time = |line: &str| Some(serde_json::from_str::<Value>(line).ok()?["timestamp"].as_str()?.to_owned());
        let entries = walkdir::WalkDir::new(transcripts(recording)).into_iter().map(Result::unwrap);
        let files = entries.filter(|entry| entry.file_type().is_file()).map(|entry| {
            let inside = entry.path().strip_prefix(transcripts(recording)).unwrap().display();
            Self::new(&format!("{recording}/{inside}"), entry.path(), usize::MAX)
        });
        let mut files: Vec<Self> = files.collect();
        let subagent = files.iter().find(|file| file.path.contains("/agent-") && file.path.ends_with(".jsonl"));
        let moment = subagent.unwrap().text.lines().take(lines).filter_map(time).max();
        for file in &mut files {
            file.read = file.text.split_inclusive('\n').take_while(|line| time(line) <= moment).map(str::len).sum();
        }
        files
    }
}

/// An open run for each reader, which goes on after the upgrade.
fn continued_inputs() -> Vec<Input> {
    let mut inputs = Input::transcripts("foreground", 18);
    inputs.extend([
        Input::new("showcase.jsonl", &stream("showcase"), 62),
        Input::new("axon-thread.jsonl", &fixture("axon/nested.jsonl"), 10),
        Input::new("axon-log.jsonl", &fixture("state/axon-log.jsonl"), 9),
    ]);
    inputs
}

/// A run that failed, and open runs. Their files are gone after the upgrade, so all comes from the state.
fn removed_inputs() -> Vec<Input> {
    let (mut inputs, busy) = (Input::transcripts("sigkill", usize::MAX), init("busy") + &calls(0..12));
    inputs.extend([
        Input::new("failed.jsonl", &stream("subagent-api-400"), usize::MAX),
        Input::new("untimed.jsonl", &stream("v2.0.77-foreground"), 3),
        // So many open calls that each is stored in a row of its own.
        Input { path: "logs/busy.jsonl".into(), read: busy.len(), text: busy },
    ]);
    inputs
}

/// Moves a state to this rig's folder: its paths, and the hashes and keys that are made of them.
fn relocate(rig: &Rig) {
    let database = Connection::open(rig.scratch.path("state/state.db")).unwrap();
    let rows = |query: &str| -> Vec<(String, String)> {
        let mut statement = database.prepare(query).unwrap();
        statement.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect()
    };
    let is_version_1 = !database.table_exists(None, "entries").unwrap();
    let replace = |old: &str, new: &str| {
        for table in ["files", "conversations"] {
            database.execute(&format!("UPDATE {table} SET state = replace(state, ?, ?)"), [old, new]).unwrap();
        }
    };
    let renumber = |old: u64, new: u64| {
        replace(&old.to_string(), &new.to_string());
        let columns = [("conversations", "key"), ("contents", "conversation"), ("runs", "owner")];
        let later = [("conversations", "owner"), ("entries", "conversation")].into_iter().filter(|_| !is_version_1);
        for (table, column) in columns.into_iter().chain(later) {
            let update = format!("UPDATE {table} SET {column} = ?2 WHERE {column} = ?1");
            database.execute(&update, [old.cast_signed(), new.cast_signed()]).unwrap();
        }
    };
    let conversations = rows("SELECT state ->> 'format', state ->> 'id' FROM conversations");
    let root = rig.scratch.path("").canonicalize().unwrap();
    for (old, _) in rows("SELECT state ->> 'path', '' FROM files") {
        let new = root.join(&old[old.find("logs/").unwrap()..]);
        replace(&format!("\"{old}\""), &json!(new).to_string());
        for paths in Path::new(&old).ancestors().zip(new.ancestors()).take(2) {
            let [old, new] = [paths.0, paths.1].map(|path| xxh3_64(path.as_os_str().as_encoded_bytes()));
            renumber(old, new);
            for (format, id) in &conversations {
                let key = |scope| xxh3_64_with_seed(id.as_bytes(), xxh3_64_with_seed(format.as_bytes(), scope));
                renumber(key(old), key(new));
            }
        }
    }
}

/// A rig with this state, and the whole of the inputs that go on.
fn upgrade(database: &[u8]) -> Rig {
    let rig = Rig::new();
    rig.scratch.write("state/state.db", database);
    relocate(&rig);
    for input in continued_inputs() {
        rig.scratch.write(&input.path, input.text);
    }
    rig
}

fn upgrade_from(version: &str) -> Rig {
    upgrade(&fs::read(fixture(&format!("state/{version}/state.db"))).unwrap())
}

fn number(rig: &Rig, query: &str) -> i64 {
    Connection::open(rig.scratch.path("state/state.db")).unwrap().query_row(query, [], |row| row.get(0)).unwrap()
}

/// Reads the rest of the inputs, and ends the other runs. Gives the spans and the alerts.
fn drain(rig: &Rig) -> (Vec<Span>, Vec<Value>) {
    let webhook = Receiver::start();
    let log = rig.watch(&["logs", "--close-on-exit", "--alert-webhook", &webhook.url()]).stop();
    assert!(log.contains("all that was read is delivered"), "{log}");
    (rig.receiver.spans(), webhook.received().iter().map(Request::json).collect())
}

/// All of a span, less the version of the tailspan that sent it.
fn span_record(span: &Span) -> Value {
    let events = span.events.iter().map(|it| json!({"name": it.name, "time": it.time, "attributes": it.attributes}));
    let mut resource = span.resource.clone();
    resource.retain(|key, _| !key.ends_with(".version"));
    json!({
        "id": format!("{}-{}", span.trace, span.id), "parent": span.parent, "name": span.name, "start": span.start,
        "end": span.end, "error": span.error, "attributes": span.attributes, "events": events.collect::<Value>(),
        "links": span.links, "resource": resource,
    })
}

/// All of an alert, less its sentence for people, which a later version may word better.
fn alert_record(alert: &Value) -> Value {
    let mut alert = alert.clone();
    assert!(alert.as_object_mut().unwrap().remove("text").is_some());
    alert
}

fn by_id(records: impl Iterator<Item = Value>) -> BTreeMap<String, Value> {
    let mut unique = BTreeMap::new();
    for record in records {
        let id = record["id"].as_str().unwrap().to_owned();
        assert!(unique.insert(id.clone(), record).is_none(), "{id} came twice");
    }
    unique
}

/// Lists what `actual` has lost or changed of `released`. An object may have more keys, and a list no more items.
fn differences(place: &str, released: &Value, actual: &Value) -> Vec<String> {
    match (released, actual) {
        (Value::Object(released), Value::Object(_)) => released
            .iter()
            .flat_map(|(key, value)| differences(&format!("{place}/{key}"), value, &actual[key]))
            .collect(),
        (Value::Array(released), Value::Array(actual)) if released.len() == actual.len() => (0..actual.len())
            .flat_map(|index| differences(&format!("{place}/{index}"), &released[index], &actual[index]))
            .collect(),
        _ if released == actual => Vec::new(),
        // A span of length zero now lasts a microsecond, and its parents cover it.
        _ if place.ends_with("/end") && released.as_u64().map(|end| end + 1_000) == actual.as_u64() => Vec::new(),
        _ => vec![format!("{place}: was {released}, is {actual}")],
    }
}

#[track_caller]
fn assert_as_released(file: &str, actual: impl Iterator<Item = Value>) {
    let released = fs::read_to_string(fixture(file)).unwrap();
    let (released, actual) = (by_id(released.lines().map(|line| serde_json::from_str(line).unwrap())), by_id(actual));
    let mut faults: Vec<String> =
        actual.keys().filter(|id| !released.contains_key(*id)).map(|id| format!("{id} is new")).collect();
    for (id, record) in &released {
        let place = format!("{id} {}", record["name"].as_str().unwrap_or("alert"));
        faults.extend(actual.get(id).map_or(vec![format!("{place} is lost")], |it| differences(&place, record, it)));
    }
    assert!(faults.is_empty(), "against {file}:\n{}", faults.join("\n"));
}

#[track_caller]
fn assert_drains_whole(rig: &Rig, version: &str) {
    let (spans, alerts) = drain(rig);
    assert_as_released(&format!("state/{version}/spans.jsonl"), spans.iter().map(span_record));
    assert_as_released(&format!("state/{version}/alerts.jsonl"), alerts.iter().map(alert_record));
    for format in ["claude-stream", "claude-transcript", "axon-thread", "axon-log"] {
        let is_whole_run = |span: &Span| span.text("tailspan.format") == Some(format) && span.outcome() == Some("ok");
        assert!(spans.iter().any(is_whole_run), "no run of {format} went on");
    }
}

#[test]
fn version_1_opens_and_drains() {
    let rig = upgrade_from("v1");
    assert_drains_whole(&rig, "v1");
    assert_eq!([number(&rig, "PRAGMA user_version"), number(&rig, "SELECT count(*) FROM damaged")], [2, 0]);
    let _daemon = rig.watch(&["logs"]);
    // The header's page size, read without a lock that could hold the daemon up.
    let page_size = || fs::read(rig.scratch.path("state/state.db")).unwrap()[16..18].to_vec();
    wait_until("the pages are small", || page_size() == 2048_u16.to_be_bytes());
}

#[test]
fn version_2_opens_and_drains() {
    let rig = upgrade_from("v2");
    assert!(number(&rig, "SELECT count(*) FROM entries") > 0);
    assert_drains_whole(&rig, "v2");
    assert_eq!(number(&rig, "SELECT count(*) FROM damaged"), 0);
}

#[test]
fn status_and_check_read_version_1_as_it_is() {
    let rig = upgrade_from("v1");
    let bytes = || fs::read(rig.scratch.path("state/state.db")).unwrap();
    let (before, status) = (bytes(), rig.status());
    assert_eq!([&status["open_runs"], &status["outbox_alerts"], &status["damaged_rows"]], [6, 1, 0], "{status}");
    run(&mut rig.command("check", &["logs"])).expect_code(0);
    assert!(bytes() == before);
}

#[test]
fn a_kill_in_mid_migration_loses_nothing() {
    let rig = upgrade_from("v1");
    let ballast = "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 10000)
        INSERT INTO conversations SELECT n, 0, 1, (SELECT state FROM conversations WHERE NOT open) FROM numbers";
    Connection::open(rig.scratch.path("state/state.db")).unwrap().execute_batch(ballast).unwrap();
    let daemon = Daemon::spawn(&mut rig.command("watch", &["logs"]));
    let log_bytes = || fs::metadata(rig.scratch.path("state/state.db-wal")).map_or(0, |log| log.len());
    wait_until("the migration is writing", || log_bytes() > 0);
    daemon.kill();
    assert_eq!(number(&rig, "PRAGMA user_version"), 1, "the kill came too late");
    assert_drains_whole(&rig, "v1");
}

#[test]
fn a_damaged_row_does_not_stop_the_migration() {
    let rig = upgrade_from("v1");
    let rot = "INSERT INTO conversations VALUES (1, 1, 1, 'rot'); INSERT INTO contents VALUES (2, 1, 'rot');
        INSERT INTO files VALUES (99, 'rot')";
    Connection::open(rig.scratch.path("state/state.db")).unwrap().execute_batch(rot).unwrap();
    assert_drains_whole(&rig, "v1");
    assert_eq!(number(&rig, "SELECT count(*) FROM damaged WHERE data = 'rot'"), 3);
}

#[test]
fn only_an_added_attribute_is_no_difference() {
    let count = |actual| differences("", &json!({"events": [{"in": 1, "out": 2}]}), &json!({"events": actual})).len();
    assert_eq!(count(json!([{"in": 1, "out": 2, "added": 3}])), 0);
    assert_eq!([count(json!([{"in": 2, "out": 1}])), count(json!([{"in": 1}])), count(json!([]))], [2, 1, 1]);
}

/// Leaves a state with spans and an alert in the outbox, and the open runs of all inputs.
#[test]
#[ignore = "makes the fixture of a new schema version"]
fn make_the_fixture() {
    assert!(!fixture(CURRENT).exists(), "a released fixture is never made again");
    let (rig, webhook) = (Rig::new(), Receiver::start());
    for input in continued_inputs().iter().chain(&removed_inputs()) {
        rig.scratch.write(&input.path, &input.text[..input.read]);
    }
    rig.answer(503);
    webhook.behave(|_| Answer::status(503));
    rig.watch(&["logs", "--shutdown-timeout", "2s", "--alert-webhook", &webhook.url()]).stop();
    let database = Connection::open(rig.scratch.path("state/state.db")).unwrap();
    database.execute_batch("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    let database = fs::read(rig.scratch.path("state/state.db")).unwrap();

    let (spans, alerts) = drain(&upgrade(&database));
    for input in continued_inputs() {
        rig.scratch.write(&input.path, input.text);
    }
    assert_same_spans(spans.clone(), export(&rig.scratch.path("logs"), &[]));
    let lines = |records: BTreeMap<_, Value>| records.values().map(|record| format!("{record}\n")).collect::<String>();
    fs::create_dir_all(fixture(CURRENT)).unwrap();
    fs::write(fixture(CURRENT).join("state.db"), database).unwrap();
    fs::write(fixture(CURRENT).join("spans.jsonl"), lines(by_id(spans.iter().map(span_record)))).unwrap();
    fs::write(fixture(CURRENT).join("alerts.jsonl"), lines(by_id(alerts.iter().map(alert_record)))).unwrap();
}
