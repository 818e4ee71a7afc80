//! OpenCode's database and its stream.

use std::fs;
use std::path::Path;

use rusqlite::Connection;

use crate::forest::{Forest, assert_says};
use crate::recording;
use crate::replay::open_database;
use crate::rig::Rig;
use crate::site::Site;
use crate::support::spans::{Span, by_id};
use crate::support::template::Template;
use crate::support::{Scratch, export, run, wait_until};

const DATABASE: &str = "logs/opencode.db";

/// An event's id, session, number, type and data.
type Event = (String, String, i64, String, String);

fn load(path: &Path, name: &str) -> Connection {
    let database = open_database(path);
    let dump = fs::read_to_string(recording::folder("opencode", name).join("transcripts/opencode.sql")).unwrap();
    database.execute_batch(&dump).map(|()| database).unwrap()
}

fn events(name: &str) -> Vec<Event> {
    let scratch = Scratch::new();
    let database = load(&scratch.path(DATABASE), name);
    let mut rows = database.prepare("SELECT * FROM event ORDER BY rowid").unwrap();
    rows.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect()
}

fn insert(database: &Connection, events: &[Event]) {
    for event in events {
        database.execute("INSERT INTO event VALUES (?, ?, ?, ?, ?)", event.clone()).unwrap();
    }
}

/// The statements that add a recording's rows under fresh ids.
fn rows_of_copy(name: &str) -> String {
    let dump = fs::read(recording::folder("opencode", name).join("transcripts/opencode.sql")).unwrap();
    let copy = String::from_utf8(Template::new(&dump).copy(1)).unwrap();
    copy.split_inclusive(";\n").filter(|statement| statement.starts_with("INSERT")).collect()
}

/// The spans of a recording's database after `change`.
fn trace(name: &str, change: &str) -> Vec<Span> {
    let scratch = Scratch::new();
    load(&scratch.path(DATABASE), name).execute_batch(change).unwrap();
    let spans = export(&scratch.path("logs"), &[]);
    assert_eq!(fs::read_dir(scratch.path("logs")).unwrap().count(), 1, "a file was made beside the database");
    spans
}

fn empty(rig: &Rig, name: &str) -> Connection {
    let database = load(&rig.scratch.path(DATABASE), name);
    database.execute_batch("DELETE FROM event; PRAGMA wal_autocheckpoint = 0").map(|()| database).unwrap()
}

#[test]
fn the_stream_has_the_main_agent_and_its_subagents_outcomes() {
    let stream = |name| Forest::of(&recording::folder("opencode", name).join("stream.jsonl"), &[]).outline();
    let tasks = "task:ok[general:ok] task:ok[explore:ok] task:error[explore:error]";
    assert_eq!(stream("showcase"), [format!("opencode:ok[bash:error {tasks} edit:ok bash:ok]")]);
    assert_eq!(stream("background"), ["opencode:ok[task:ok[general:unknown] task:ok[general:unknown] bash:ok]"]);
    assert_eq!(stream("permission-denied"), ["opencode:interrupted[task:error[general:interrupted] edit:error]"]);
    assert_eq!(stream("resume").len(), 3);
}

#[test]
fn interleaved_conversations_are_followed_across_kills() {
    let rig = Rig::new();
    let (database, recorded) = (empty(&rig, "showcase"), ["showcase", "resume"].map(events));
    let mut pieces = recorded.each_ref().map(|events| events.chunks(events.len().div_ceil(8)));
    for _ in 0..4 {
        pieces.iter_mut().for_each(|pieces| insert(&database, pieces.next().unwrap_or_default()));
        let daemon = rig.watch(&["logs"]);
        pieces.iter_mut().for_each(|pieces| insert(&database, pieces.next().unwrap_or_default()));
        daemon.kill();
    }
    assert_eq!(by_id(rig.finish("logs")), by_id([trace("showcase", ""), trace("resume", "")].concat()));
}

#[test]
fn a_named_database_is_followed_through_its_wal_and_can_be_checkpointed() {
    let rig = Rig::new();
    let database = empty(&rig, "showcase");
    let daemon = rig.watch(&[DATABASE]);
    insert(&database, &events("showcase"));
    rig.wait_for_spans(trace("showcase", "").len());
    let is_busy: bool = database.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0)).unwrap();
    assert!(!is_busy && !daemon.stop().contains("cannot read"));
    assert_eq!(by_id(rig.receiver.spans()), by_id(trace("showcase", "")));
}

#[test]
fn nothing_is_lost_or_repeated_when_rowids_are_used_again() {
    let mut recorded = ["showcase", "permission-denied", "background"].map(|name| (events(name), name));
    recorded.sort();
    let rig = Rig::new();
    let database = empty(&rig, "showcase");
    insert(&database, &recorded[0].0);
    rig.finish("logs");
    database.execute_batch("DELETE FROM event WHERE rowid > 20").unwrap();
    insert(&database, &recorded[1].0);
    rig.finish("logs");
    database.execute_batch("DELETE FROM event WHERE rowid <= 20; UPDATE event SET rowid = rowid - 20; VACUUM").unwrap();
    insert(&database, &recorded[2].0);
    let (received, expected): (_, Vec<Span>) =
        (rig.finish("logs"), recorded.iter().flat_map(|(_, name)| trace(name, "")).collect());
    assert_eq!(received.len(), expected.len());
    assert_eq!(by_id(received), by_id(expected));
}

#[test]
fn pruned_events_cause_no_false_failure() {
    for kept in (5..160).step_by(17) {
        let spans = trace("resume", &format!("DELETE FROM event WHERE rowid < {kept}"));
        assert!(spans.iter().all(|span| span.error.is_none()), "from row {kept}: {spans:#?}");
    }
    assert_eq!(by_id(trace("resume", "DELETE FROM event WHERE type LIKE 'session%'")), by_id(trace("resume", "")));
}

#[test]
fn a_huge_row_keeps_its_small_fields() {
    let pad = "UPDATE event SET data = '{\"diffs\":[\"' || hex(zeroblob(3000000)) || '\"],' || substr(data, 2)
               WHERE data LIKE '%\"exit\":1%'";
    assert_eq!(by_id(trace("showcase", pad)), by_id(trace("showcase", "")));
}

#[test]
fn an_unknown_schema_is_named_and_other_databases_are_passed_over() {
    let scratch = Scratch::new();
    let database = load(&scratch.path(DATABASE), "showcase");
    Connection::open(scratch.path("logs/notes.db")).unwrap().execute_batch("CREATE TABLE notes (text)").unwrap();
    let export = || run(&mut scratch.tailspan(["export", "--output", "-", "logs"]));
    assert!(!export().expect_code(0).stderr.contains("notes.db"));
    database.execute_batch("ALTER TABLE event RENAME TO journal").unwrap();
    let said = export().expect_code(1).stderr;
    assert!(said.contains("opencode.db: this database's schema is not known (no such table: event)"), "{said}");
}

#[test]
fn only_what_is_there_at_the_first_start_is_history_or_too_old() {
    for (flags, old_runs) in [(&[][..], 1), (&["--since", "1h"], 0)] {
        let site = Site::new();
        let database = load(&site.scratch.path("in/opencode.db"), "showcase");
        let daemon = site.watch(flags);
        wait_until("the database is read", || site.status()["files"].as_array().is_some_and(|all| all.len() == 1));
        site.wait_for_runs(old_runs);
        database.execute_batch(&rows_of_copy("showcase")).unwrap();
        site.wait_for_alerts(1);
        site.wait_for_runs(old_runs + 1);
        daemon.stop();
        let [alert] = site.alerts().try_into().unwrap();
        assert!(alert["conversation_id"].as_str().unwrap().ends_with("000001"), "{alert}");
        assert_eq!(site.backend.spans().iter().filter(|span| span.is_root()).count(), old_runs + 1);
    }
}

#[test]
fn since_picks_whole_conversations() {
    let scratch = Scratch::new();
    let database = load(&scratch.path(DATABASE), "showcase");
    database.execute_batch("UPDATE session SET time_updated = 1; DELETE FROM session WHERE parent_id IS NULL").unwrap();
    let outcome = run(&mut scratch.tailspan(["export", "--output", "-", "--since", "2020-01-01", "logs"]));
    assert_says(&outcome.expect_code(1).stderr, "too old");
    database.execute_batch(&rows_of_copy("background")).unwrap();
    let recent = Forest::of(&scratch.path("logs"), &["--since", "2020-01-01"]);
    assert_eq!(recent.outline(), Forest::new(trace("background", "")).outline());
}
