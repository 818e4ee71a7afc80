//! The state directory: what it carries over a restart, what it holds, and what it refuses.

use std::collections::BTreeMap;
use std::fs;
#[cfg(target_os = "linux")]
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
#[cfg(target_os = "linux")]
use std::{net::TcpStream, process::Command};

use rusqlite::Connection;
use serde_json::json;

use crate::lines::{answers, calls, init, line, many_runs, result, runs, say, showcase_halves};
use crate::rig::{Rig, assert_same_spans};
#[cfg(target_os = "linux")]
use crate::support::daemon::Daemon;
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
    expect_refusal(|rig| database(rig).execute_batch("PRAGMA user_version = 3").unwrap(), "a newer tailspan");
}

#[test]
fn another_programs_database_is_refused() {
    expect_refusal(|rig| database(rig).execute_batch("PRAGMA user_version = 0").unwrap(), "is not tailspan's state");
}

#[test]
fn a_damaged_file_is_refused() {
    let spoils: [fn(&mut Vec<u8>); 3] =
        [|bytes| bytes[..100].fill(b'x'), |bytes| bytes[5_000..].fill(0xFF), |bytes| bytes.truncate(9_000)];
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
fn a_damaged_row_is_kept_and_the_others_go_on() {
    let spoils = [
        ("files SET state = 'rot'", "the position of file"),
        ("conversations SET state = 'rot' WHERE open", "conversation "),
        ("contents SET items = 'rot' WHERE rowid = (SELECT max(rowid) FROM contents)", "content row"),
    ];
    for (update, words) in spoils {
        let rig = state_after_saying("words", &[]);
        database(&rig).execute_batch(&format!("UPDATE {update}")).unwrap();
        rig.answer(200);
        let assert_found = || {
            let said = run(&mut rig.command("check", &["logs"])).expect_code(1).stdout;
            assert!(said.contains("1 damaged row") && said.contains(words), "{said}");
            assert_eq!(rig.status()["damaged_rows"], 1);
        };
        assert_found();
        rig.scratch.append(LOG, runs(&["open", "later"]));
        let log = rig.watch(&["logs"]).stop();
        assert!(log.contains(words) && log.contains("cannot be decoded"), "{log}");
        let mut received = rig.runs();
        received.dedup();
        assert_eq!(received, ["ended", "later", "open"], "{update}");
        assert_eq!(rows(&rig, "damaged WHERE data = 'rot'"), 1, "{update}");
        assert_found();
    }
}

#[test]
fn a_run_is_not_charged_for_those_of_a_damaged_conversation() {
    let rig = Rig::new();
    let spend = |turn: &str, dollars: f64| {
        let result = json!({"type": "result", "subtype": "success", "uuid": turn, "total_cost_usd": dollars});
        rig.scratch.append(LOG, line("resumed", result));
        rig.watch(&["logs"]).stop();
        rig.receiver.spans().pop().unwrap().attributes.get("tailspan.cost.usd").cloned()
    };
    assert_eq!(spend("first", 1.5), Some(json!(1.5)));
    database(&rig).execute_batch("UPDATE conversations SET state = 'rot'").unwrap();
    assert_eq!([spend("second", 2.0), spend("third", 2.25)], [None, Some(json!(0.25))]);
    assert_eq!(rows(&rig, "damaged WHERE data = 'rot'"), 1);
}

#[test]
fn many_open_calls_survive_restarts() {
    let rig = Rig::new();
    let pieces =
        [init("busy") + &calls(0..100), answers(0..60), calls(100..103) + &answers(60..102), answers(102..103)];
    for piece in pieces {
        rig.scratch.append(LOG, piece);
        rig.watch(&["logs"]).stop();
        assert!(rows(&rig, "entries") > 0);
    }
    rig.scratch.append(LOG, result("busy", "done"));
    rig.watch(&["logs"]).stop();
    assert_same_spans(rig.receiver.spans(), export(&rig.scratch.path(LOG), &[]));
    assert_eq!(["entries WHERE name != 'repeats'", "contents"].map(|table| rows(&rig, table)), [0, 0]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_line_costs_a_small_write_among_many_open_calls() {
    const LINES: usize = 10;
    let rig = Rig::new();
    rig.scratch.write(LOG, init("busy") + &calls(0..2000));
    rig.watch(&["logs"]).stop();
    let daemon = rig.watch(&["logs"]);
    let written = || {
        let counts = fs::read_to_string(format!("/proc/{}/io", daemon.pid())).unwrap();
        counts.lines().find_map(|line| line.strip_prefix("wchar: ")).unwrap().parse::<usize>().unwrap()
    };
    let before = written();
    for number in 0..LINES {
        rig.scratch.append(LOG, answers(number..number + 1));
        rig.wait_for_spans(number + 1);
    }
    rig.wait_for_status("outbox_spans", 0);
    let each = (written() - before) / LINES;
    assert!(each <= 40_000, "{each} bytes a line");
}

#[test]
fn it_keeps_only_the_latest_conversations_whose_files_are_gone() {
    let rig = Rig::new();
    rig.scratch.write("logs/kept.jsonl", runs(&["kept"]));
    rig.watch(&["logs"]).stop();
    let gone = "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 3000)
        INSERT INTO conversations SELECT n, 0, updated + n, 1000 + n, n, state FROM conversations, numbers;
        INSERT INTO runs SELECT key, owner, updated FROM conversations WHERE file > 1000;
        INSERT INTO entries SELECT key, 'tree', 'ended', '0', '' FROM conversations WHERE file > 1000";
    database(&rig).execute_batch(gone).unwrap();
    rig.watch(&["logs"]).stop();
    let tables = ["conversations", "runs", "entries", "conversations WHERE file < 1000 OR key = 3000"];
    assert_eq!(tables.map(|table| rows(&rig, table)), [2049, 2048, 2048, 2]);
}

/// Runs `script` in a mount namespace of its own, with `command` as its arguments.
/// `None` where the system allows no such namespace.
#[cfg(target_os = "linux")]
fn with_private_mounts(rig: &Rig, script: &str, command: &Command) -> Option<Command> {
    let unshare = |script| {
        let mut unshare = Command::new("unshare");
        unshare.args(["-rm", "sh", "-ec", script]).env_clear().env("PATH", "/usr/bin:/bin");
        unshare.current_dir(rig.scratch.path(""));
        unshare
    };
    if !unshare("mount -t tmpfs tmpfs .").output().is_ok_and(|output| output.status.success()) {
        eprintln!("skipped: cannot mount a private tmpfs");
        return None;
    }
    let mut shell = unshare(script);
    shell.arg(command.get_program()).args(command.get_args());
    Some(shell)
}

#[test]
#[cfg(target_os = "linux")]
fn an_outbox_that_has_filled_the_disk_drains() {
    const RUNS: usize = 400;
    let rig = Rig::new();
    let script = r#"mkdir state; mount -t tmpfs -o size=8m tmpfs state; exec "$0" "$@""#;
    let watch = rig.command("watch", &["logs", "--listen", "127.0.0.1:0"]);
    let Some(mut watch) = with_private_mounts(&rig, script, &watch) else { return };
    rig.scratch.write(LOG, many_runs("run", RUNS, 30_000));
    rig.answer(503);
    let daemon = Daemon::start(&mut watch);
    daemon.wait_for_log("reading pauses until there is room: the disk is full");
    let status = |path: &str| {
        let address = daemon.log().split("/readyz on http://").nth(1).unwrap().lines().next().unwrap().to_owned();
        let mut stream = TcpStream::connect(address).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        io::read_to_string(stream).unwrap().split(' ').nth(1).unwrap().to_owned()
    };
    wait_until("it is not ready", || status("/readyz") == "503");
    assert_eq!(status("/healthz"), "200");
    rig.answer(200);
    rig.wait_for_spans(RUNS);
    wait_until("it is ready again", || status("/readyz") == "200");
    assert!(daemon.stop().contains("all that was read is delivered"));
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_not_called_damage() {
    let rig = state_after_saying("words", &[]);
    database(&rig).execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    let script = r#"exec 3<state/state.db; mount -t tmpfs -o size=1m tmpfs state; cat <&3 >state/state.db
        cat /dev/zero >state/filler 2>&- || exec "$0" "$@""#;
    for name in ["watch", "check"] {
        let Some(mut command) = with_private_mounts(&rig, script, &rig.command(name, &["logs"])) else { return };
        let refusal = run(&mut command).expect_code(1);
        let said = refusal.stdout + &refusal.stderr;
        assert!(said.contains("is full; make room there") && !said.contains("damaged"), "{name}: {said}");
    }
    let status = rig.scratch.tailspan(["status", "--state-dir", "state"]);
    let said = run(&mut with_private_mounts(&rig, script, &status).unwrap()).expect_code(0).stdout;
    assert!(said.contains("outbox:       2 spans"), "{said}");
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
