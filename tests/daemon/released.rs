//! The state directory of every release, kept in `tests/state`, opens and drains whole.

use std::collections::BTreeSet;
use std::fs;

use rusqlite::Connection;
use serde_json::Value;

use crate::lines::showcase_halves;
use crate::rig::{Rig, assert_same_spans};
use crate::support::receiver::{Answer, Receiver};
use crate::support::spans::Span;
use crate::support::{export, fixture, stream, transcripts};

const CURRENT: &str = "state/v1";
const LOG: &str = "logs/showcase.jsonl";

/// A line for each span, with what a later release has no reason to change.
fn listing(spans: &[Span]) -> String {
    let line = |span: &Span| {
        let (parent, outcome) = (span.parent.as_deref().unwrap_or("-"), span.outcome().unwrap_or("-"));
        format!("{} {} {parent} {}: {outcome}, {} events\n", span.trace, span.id, span.name, span.events.len())
    };
    spans.iter().map(line).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Points the saved position of [`LOG`] at this rig's folder.
fn relocate(rig: &Rig) {
    let database = Connection::open(rig.scratch.path("state/state.db")).unwrap();
    let query = "SELECT id, state FROM files WHERE state ->> 'path' LIKE '%/' || ?";
    let (id, file): (i64, String) = database.query_row(query, [LOG], |row| Ok((row.get(0)?, row.get(1)?))).unwrap();
    let (mut file, path): (Value, _) = (serde_json::from_str(&file).unwrap(), rig.scratch.path(LOG));
    let path = path.canonicalize().unwrap();
    file["family"] = xxhash_rust::xxh3::xxh3_64(path.as_os_str().as_encoded_bytes()).into();
    file["path"] = path.to_str().unwrap().into();
    database.execute("UPDATE files SET state = ? WHERE id = ?", (file.to_string(), id)).unwrap();
}

/// Finishes [`LOG`], ends the other runs, and gives the spans and the kinds of the alerts.
fn drain(rig: &Rig) -> (Vec<Span>, Vec<String>) {
    let (webhook, (first, second)) = (Receiver::start(), showcase_halves());
    rig.scratch.write(LOG, first + &second);
    relocate(rig);
    let log = rig.watch(&["logs", "--close-on-exit", "--alert-webhook", &webhook.url()]).stop();
    assert!(log.contains("all that was read is delivered"), "{log}");
    let mut kinds: Vec<String> =
        webhook.received().iter().map(|alert| alert.json()["kind"].as_str().unwrap().to_owned()).collect();
    kinds.sort();
    (rig.receiver.spans(), kinds)
}

#[test]
fn version_1_opens_and_drains() {
    let rig = Rig::new();
    rig.scratch.write("state/state.db", fs::read(fixture("state/v1/state.db")).unwrap());
    let (spans, alerts) = drain(&rig);
    let expected = fs::read_to_string(fixture("state/v1/spans.txt")).unwrap();
    assert_eq!(listing(&spans), expected);
    assert_eq!(spans.len(), expected.lines().count(), "a span came twice");
    assert_eq!(alerts, ["incomplete", "incomplete", "incomplete", "subagent-error", "subagent-error"]);
}

/// Leaves a state with spans and an alert in the outbox, a run that goes on, and three that are cut off.
#[test]
#[ignore = "makes the fixture of a new schema version"]
fn make_the_fixture() {
    assert!(!fixture(CURRENT).exists(), "a released fixture is never made again");
    let (rig, webhook) = (Rig::new(), Receiver::start());
    let opening = |path, lines| fs::read_to_string(path).unwrap().split_inclusive('\n').take(lines).collect::<String>();
    rig.scratch.write(LOG, showcase_halves().0);
    rig.scratch.write("logs/failed.jsonl", fs::read(stream("subagent-api-400")).unwrap());
    rig.scratch.write("logs/untimed.jsonl", opening(stream("v2.0.77-foreground"), 3));
    rig.scratch.write("logs/axon.jsonl", opening(fixture("axon/nested.jsonl"), 10));
    for entry in walkdir::WalkDir::new(transcripts("sigkill")).into_iter().map(Result::unwrap) {
        let inside = entry.path().strip_prefix(transcripts("sigkill")).unwrap().display();
        if let Ok(bytes) = fs::read(entry.path()) {
            rig.scratch.write(&format!("logs/projects/{inside}"), bytes);
        }
    }
    rig.answer(503);
    webhook.behave(|_| Answer::status(503));
    rig.watch(&["logs", "--shutdown-timeout", "2s", "--alert-webhook", &webhook.url()]).stop();
    let database = Connection::open(rig.scratch.path("state/state.db")).unwrap();
    database.execute_batch("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    let database = fs::read(rig.scratch.path("state/state.db")).unwrap();

    let elsewhere = Rig::new();
    elsewhere.scratch.write("state/state.db", &database);
    let (spans, _) = drain(&elsewhere);
    rig.scratch.append(LOG, showcase_halves().1);
    assert_same_spans(spans.clone(), export(&rig.scratch.path("logs"), &[]));
    fs::create_dir_all(fixture(CURRENT)).unwrap();
    fs::write(fixture(CURRENT).join("state.db"), database).unwrap();
    fs::write(fixture(CURRENT).join("spans.txt"), listing(&spans)).unwrap();
}
