//! The state directory: what it carries over a restart, what it holds, and what it refuses.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rusqlite::Connection;

use crate::lines::{init, many_runs, result, runs, say, showcase_halves};
use crate::rig::{Rig, assert_same_spans};
use crate::support::{export, run, stream, wait_until};

const LOG: &str = "logs/run.jsonl";
const DATABASE: &str = "state/state.db";

fn state_files(rig: &Rig) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(rig.scratch.path("state")).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn state_holds(rig: &Rig, words: &str) -> bool {
    state_files(rig).values().any(|bytes| memchr::memmem::find(bytes, words.as_bytes()).is_some())
}

fn database(rig: &Rig) -> Connection {
    Connection::open(rig.scratch.path(DATABASE)).unwrap()
}

fn rows(rig: &Rig, table: &str) -> i64 {
    database(rig).query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
}

#[test]
fn a_run_goes_on_after_a_kill_though_its_first_lines_are_gone() {
    let (rig, (first, second)) = (Rig::new(), showcase_halves());
    rig.scratch.write(LOG, first);
    rig.answer(503);
    let daemon = rig.watch(&["logs"]);
    rig.wait_until_saved(1);
    daemon.kill();
    rig.remove(LOG);
    rig.scratch.write(LOG, second);
    rig.answer(200);
    rig.watch(&["logs"]).stop();
    assert_same_spans(rig.receiver.spans(), export(&stream("showcase"), &[]));
}

#[test]
fn arrival_times_survive_a_kill() {
    let (rig, whole) = (Rig::new(), fs::read_to_string(stream("v2.0.77-foreground")).unwrap());
    let (first, last) = whole.split_at(whole.trim_end().rfind('\n').unwrap() + 1);
    rig.scratch.write(LOG, first);
    let daemon = rig.watch(&["logs"]);
    rig.wait_until_saved(1);
    daemon.kill();
    let killed = u64::try_from(jiff::Timestamp::now().as_nanosecond()).unwrap();
    crate::rig::age(&rig.scratch.append(LOG, last), std::time::Duration::ZERO);
    rig.watch(&["logs"]).stop();
    let root = rig.receiver.spans().into_iter().find(|span| span.is_root()).unwrap();
    assert!(root.start < killed && killed <= root.end);
    assert!(root.events.iter().all(|event| event.time < killed));
}

#[test]
fn nothing_is_resent_after_a_clean_stop() {
    let (rig, (first, second)) = (Rig::new(), showcase_halves());
    for piece in [&first, "", &second, ""] {
        rig.scratch.append(LOG, piece);
        rig.watch(&["logs"]).stop();
    }
    let expected = export(&stream("showcase"), &[]);
    assert_eq!(rig.receiver.spans().len(), expected.len());
    assert_same_spans(rig.receiver.spans(), expected);
}

/// Leaves one run in the outbox and one open, which both say `words`.
fn state_after_saying(words: &str, flags: &[&str]) -> Rig {
    let rig = Rig::new();
    let lines = [init("ended"), say("ended", words), result("ended", words), init("open"), say("open", words)];
    rig.scratch.write(LOG, lines.concat());
    rig.answer(503);
    let daemon = rig.watch(&[&["logs"], flags].concat());
    rig.wait_until_saved(1);
    daemon.kill();
    rig
}

#[test]
fn it_holds_only_redacted_content() {
    let key = format!("sk-ant-api03-{}", "Zq7".repeat(30));
    let rig = state_after_saying(&format!("the pear key is {key}"), &[]);
    assert!(state_holds(&rig, "the pear key is [REDACTED]") && state_holds(&rig, "orchard"));
    assert!(!state_holds(&rig, "Zq7Zq7"));
}

#[test]
fn it_holds_no_content_when_none_is_wanted() {
    let rig = state_after_saying("a ripe pear", &["--content", "none"]);
    assert!(state_holds(&rig, "ended"));
    assert!(!state_holds(&rig, "pear") && !state_holds(&rig, "orchard"));
}

#[test]
fn it_is_private_to_its_user() {
    let rig = state_after_saying("words", &[]);
    for path in state_files(&rig).into_keys().chain([rig.scratch.path("state")]) {
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }
}

#[test]
fn it_shrinks_after_an_outage_and_forgets_what_is_old() {
    let rig = Rig::new();
    let size = || state_files(&rig).values().map(Vec::len).sum::<usize>();
    rig.scratch.write(LOG, many_runs("run", 100, 30_000));
    rig.scratch.write("logs/open.jsonl", init("open") + &say("open", "at work"));
    rig.answer(503);
    let daemon = rig.watch(&["logs"]);
    rig.wait_until_saved(2);
    assert!(size() > 3_000_000);
    rig.answer(200);
    rig.remove(LOG);
    daemon.stop();
    assert!(size() < 500_000, "{} bytes", size());
    assert_eq!(["conversations", "files", "outbox"].map(|table| rows(&rig, table)), [101, 2, 0]);

    let long_ago = "UPDATE conversations SET updated = 1;
        UPDATE files SET state = json_set(state, '$.missing_since', 1) WHERE state ->> 'missing_since' NOT NULL";
    database(&rig).execute_batch(long_ago).unwrap();
    rig.watch(&["logs"]).stop();
    assert_eq!(["conversations", "files"].map(|table| rows(&rig, table)), [1, 1]);
}

#[test]
fn a_second_daemon_is_refused() {
    let rig = Rig::new();
    let first = rig.watch(&["logs"]);
    let second = run(&mut rig.command("watch", &["logs"])).expect_code(1);
    assert!(second.stderr.contains("another tailspan is already using the state directory"), "{}", second.stderr);
    rig.scratch.write(LOG, runs(&["a"]));
    first.stop();
    assert_eq!(rig.runs(), ["a"]);
}

/// `spoil` is done to a state with an open run and an outbox.
#[track_caller]
fn expect_refusal(spoil: impl Fn(&Rig), words: &str) {
    let rig = state_after_saying("words", &[]);
    database(&rig).execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    spoil(&rig);
    let before = fs::read(rig.scratch.path(DATABASE)).unwrap();
    for command in ["watch", "check"] {
        let refusal = run(&mut rig.command(command, &["logs"])).expect_code(1);
        let said = refusal.stdout + &refusal.stderr;
        assert!(said.contains(words), "{command}: {said}");
        assert!(fs::read(rig.scratch.path(DATABASE)).unwrap() == before, "{command} changed the file");
    }
}

#[test]
fn a_newer_schema_is_refused() {
    expect_refusal(|rig| database(rig).execute_batch("PRAGMA user_version = 2").unwrap(), "a newer tailspan");
}

#[test]
fn another_programs_database_is_refused() {
    expect_refusal(|rig| database(rig).execute_batch("PRAGMA user_version = 0").unwrap(), "is not tailspan's state");
}

#[test]
fn a_damaged_file_is_refused() {
    let spoils: [fn(&mut Vec<u8>); 3] =
        [|bytes| bytes[..100].fill(b'x'), |bytes| bytes[40_000..].fill(0xFF), |bytes| bytes.truncate(50_000)];
    for spoil in spoils {
        let spoil_file = |rig: &Rig| {
            let mut bytes = fs::read(rig.scratch.path(DATABASE)).unwrap();
            spoil(&mut bytes);
            rig.scratch.write(DATABASE, bytes);
        };
        expect_refusal(spoil_file, "is damaged, and was left as it is");
    }
}

#[test]
fn a_damaged_row_is_refused() {
    for update in ["files SET state = '{'", "conversations SET state = '7'", "contents SET items = x'ff'"] {
        let spoil = |rig: &Rig| database(rig).execute_batch(&format!("UPDATE {update}")).unwrap();
        expect_refusal(spoil, "is damaged, and was left as it is");
    }
}

/// A limit on the size of files makes writes fail as a full disk does.
#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_pauses_reading() {
    use rustix::process::{Resource, getrlimit, prlimit};

    const RUNS: usize = 300;
    let rig = Rig::new();
    rig.scratch.write(LOG, many_runs("run", RUNS, 20_000));
    let daemon = rig.watch_under("-S -f 1000", &["logs"]);
    daemon.wait_for_log("cannot save the state, so reading pauses");
    assert_eq!(rig.receiver.attempts(), 0, "nothing is sent before it is saved");
    prlimit(Some(daemon.pid()), Resource::Fsize, getrlimit(Resource::Fsize)).unwrap();
    wait_until("reading goes on", || daemon.log().contains("reading goes on"));
    rig.wait_for_spans(RUNS);
    daemon.stop();
    assert_eq!(rig.runs().len(), RUNS);
}
