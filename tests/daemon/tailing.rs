//! Each line is read once, whatever happens to its file.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::time::Duration;

use serde_json::json;

use crate::lines::{many_runs, result, runs, showcase_halves};
use crate::rig::{Rig, age, assert_same_spans, conversation};
use crate::support::daemon::Daemon;
use crate::support::{export, stream};

const LOG: &str = "logs/run.jsonl";

/// A daemon that has read run `a` from [`LOG`].
fn after_first_run(arguments: &[&str]) -> (Rig, Daemon) {
    let rig = Rig::new();
    rig.scratch.write(LOG, runs(&["a"]));
    let daemon = rig.watch(arguments);
    rig.wait_for_run("a");
    (rig, daemon)
}

/// `change` gives these runs and no other, for each way to name the log, while the daemon runs and while it is down.
#[track_caller]
fn expect_after(change: impl Fn(&Rig), expected: &[&str]) {
    for arguments in [&["logs"][..], &[LOG], &["logs/*.jsonl", "--poll"]] {
        for is_down in [false, true] {
            let (rig, mut daemon) = after_first_run(arguments);
            if is_down {
                daemon.stop();
                change(&rig);
                daemon = rig.watch(arguments);
            } else {
                change(&rig);
            }
            expected.iter().for_each(|run| rig.wait_for_run(run));
            daemon.stop();
            assert_eq!(rig.runs(), expected, "watching {arguments:?}, down: {is_down}");
        }
    }
}

#[test]
fn rotation_by_rename() {
    let rotate_twice = |rig: &Rig| {
        rig.scratch.append(LOG, runs(&["b"]));
        rig.rename(LOG, "logs/run.jsonl.1");
        rig.scratch.append(LOG, runs(&["c"]));
        rig.rename("logs/run.jsonl.1", "logs/run.jsonl.2");
        rig.rename(LOG, "logs/run.jsonl.1");
        rig.scratch.append(LOG, runs(&["d"]));
    };
    expect_after(rotate_twice, &["a", "b", "c", "d"]);
}

#[test]
fn a_line_that_a_rotation_splits_is_joined() {
    let line = runs(&["b"]);
    let (start, rest) = line.split_at(line.len() - 20);
    let split = |rig: &Rig| {
        rig.scratch.append(LOG, start);
        rig.copy_and_truncate(LOG, "logs/run.jsonl.1");
        rig.scratch.append(LOG, rest.to_owned() + &runs(&["c"]));
    };
    expect_after(split, &["a", "b", "c"]);
}

#[test]
fn rotation_by_copy_and_truncation() {
    let rotate = |rig: &Rig| {
        rig.scratch.append(LOG, runs(&["b"]));
        rig.copy_and_truncate(LOG, "logs/run.jsonl-20260101");
        rig.scratch.append(LOG, runs(&["c", "d", "e"]));
    };
    expect_after(rotate, &["a", "b", "c", "d", "e"]);
}

#[test]
fn a_writer_that_keeps_its_renamed_file_open() {
    let (rig, daemon) = after_first_run(&[LOG]);
    rig.rename(LOG, "logs/run.jsonl.1");
    rig.scratch.append(LOG, runs(&["b"]));
    rig.wait_for_run("b");
    rig.scratch.append("logs/run.jsonl.1", runs(&["c"]));
    rig.wait_for_run("c");
    daemon.stop();
    assert_eq!(rig.runs(), ["a", "b", "c"]);
}

#[test]
fn a_run_goes_on_across_a_rotation() {
    let (rig, (first, second)) = (Rig::new(), showcase_halves());
    rig.scratch.write(LOG, first);
    let daemon = rig.watch(&[LOG]);
    rig.wait_until_saved(1);
    rig.copy_and_truncate(LOG, "logs/run.jsonl.1");
    rig.scratch.append(LOG, second);
    daemon.stop();
    assert_same_spans(rig.receiver.spans(), export(&stream("showcase"), &[]));
}

#[test]
fn a_rewrite_at_the_same_size() {
    let rewrite = |rig: &Rig| {
        let mut file = OpenOptions::new().write(true).open(rig.scratch.path(LOG)).unwrap();
        let modified = file.metadata().unwrap().modified().unwrap();
        file.write_all(runs(&["b"]).as_bytes()).unwrap();
        file.set_modified(modified).unwrap();
    };
    expect_after(rewrite, &["a", "b"]);
}

#[test]
fn a_replacement_that_begins_the_same() {
    let replace = |rig: &Rig| {
        rig.scratch.write("logs/run.tmp", runs(&["a", "b"]));
        rig.rename("logs/run.tmp", LOG);
    };
    expect_after(replace, &["a", "b"]);
}

/// Most file systems give the new file the inode of the old.
#[test]
fn deletion_and_a_new_file_of_the_same_name() {
    let recreate = |rig: &Rig| {
        rig.remove(LOG);
        rig.scratch.write(LOG, runs(&["b", "c"]));
    };
    expect_after(recreate, &["a", "b", "c"]);
}

#[test]
fn a_deleted_file_is_read_for_as_long_as_it_is_written() {
    let (rig, daemon) = after_first_run(&["logs"]);
    let mut writer = OpenOptions::new().append(true).open(rig.scratch.path(LOG)).unwrap();
    rig.remove(LOG);
    writer.write_all(runs(&["b"]).as_bytes()).unwrap();
    rig.wait_for_run("b");
    daemon.stop();
    assert_eq!(rig.runs(), ["a", "b"]);
}

#[test]
fn axon_replaces_its_log_to_change_the_header() {
    let header = |title: &str| {
        format!("{}\n", json!({"type": "session:header", "version": 2, "sessionId": "s", "title": title}))
    };
    let run = |first: u64| -> String {
        let event = |(kind, seq): (&str, u64)| {
            let (time, context) = (json!({"ms": 1_767_225_600_000 + seq, "seq": seq}), json!({"sessionId": "s"}));
            format!(
                "{}\n",
                json!({"id": format!("e{seq}"), "type": kind, "time": time, "context": context, "data": {}})
            )
        };
        ["kernel:run:start", "kernel:run:complete"].into_iter().zip(first..).map(event).collect()
    };
    let rig = Rig::new();
    rig.scratch.write(LOG, header("") + &run(1));
    let daemon = rig.watch(&["logs"]);
    rig.wait_for_run("s");
    rig.scratch.write("logs/run.jsonl.x1.tmp", header("A title") + &run(1) + &run(3));
    rig.rename("logs/run.jsonl.x1.tmp", LOG);
    daemon.stop();
    assert_eq!(rig.runs(), ["s", "s"]);
    assert_same_spans(rig.receiver.spans(), export(&rig.scratch.path(LOG), &[]));
}

#[test]
fn files_with_identical_first_lines() {
    let banner = format!("{}\n", json!({"banner": "the same in each file ".repeat(200)}));
    let rig = Rig::new();
    let daemon = rig.watch(&["logs"]);
    for name in ["a", "b", "c"] {
        rig.scratch.write(&format!("logs/{name}.jsonl"), &banner);
    }
    rig.wait_until_saved(3);
    for name in ["a", "b", "c"] {
        rig.scratch.append(&format!("logs/{name}.jsonl"), runs(&[name]));
    }
    daemon.stop();
    assert_eq!(rig.runs(), ["a", "b", "c"]);
}

#[test]
fn a_line_that_is_cut_inside_a_character_waits_for_its_end() {
    let (rig, line) = (Rig::new(), result("b", "snow ☃ man"));
    let (start, rest) = line.as_bytes().split_at(line.find('☃').unwrap() + 1);
    age(&rig.scratch.write(LOG, [runs(&["a"]).as_bytes(), start].concat()), Duration::from_secs(3600));
    let first_log = rig.watch(&["logs"]).stop();
    rig.scratch.append(LOG, rest);
    let second_log = rig.watch(&["logs"]).stop();
    assert!(!(first_log + &second_log).contains("skipped"));
    assert_eq!(rig.runs(), ["a", "b"]);
    assert!(rig.receiver.spans()[1].text("gen_ai.output.messages").unwrap().contains("snow ☃ man"));
}

#[test]
fn a_last_record_needs_no_newline() {
    let (rig, daemon) = after_first_run(&["logs"]);
    rig.scratch.append(LOG, runs(&["b"]).trim_end());
    rig.wait_for_run("b");
    rig.scratch.append(LOG, "\n".to_owned() + &runs(&["c"]));
    assert!(!daemon.stop().contains("skipped"));
    assert_eq!(rig.runs(), ["a", "b", "c"]);
}

#[test]
fn symbolic_links_are_followed_and_each_file_is_read_once() {
    let (rig, daemon) = after_first_run(&["logs"]);
    let link = |target: &str, name: &str| symlink(rig.scratch.path(target), rig.scratch.path(name)).unwrap();
    rig.scratch.write("outside/first.jsonl", runs(&["b"]));
    rig.scratch.write("folder/inner.jsonl", runs(&["c"]));
    link(LOG, "logs/twin.jsonl");
    link("logs", "logs/loop");
    link("nowhere", "logs/broken.jsonl");
    link("outside/first.jsonl", "logs/current.jsonl");
    link("folder", "logs/linked");
    rig.wait_for_run("b");
    rig.scratch.append("outside/first.jsonl", runs(&["d"]));
    rig.scratch.write("outside/second.jsonl", runs(&["e"]));
    link("outside/second.jsonl", "next");
    rig.rename("next", "logs/current.jsonl");
    ["c", "d", "e"].into_iter().for_each(|run| rig.wait_for_run(run));
    daemon.stop();
    assert_eq!(rig.runs(), ["a", "b", "c", "d", "e"]);
}

#[test]
fn folders_that_appear_later_or_are_made_again() {
    for flags in [&[][..], &["--poll"]] {
        let rig = Rig::new();
        let daemon = rig.watch(&[&["late/logs", "other/*/run.jsonl"], flags].concat());
        daemon.wait_for_log("does not exist yet");
        rig.scratch.write("late/logs/deep/down/run.jsonl", runs(&["a"]));
        rig.scratch.write("other/job/run.jsonl", runs(&["b"]));
        rig.scratch.write("other/job/unmatched.jsonl", runs(&["x"]));
        rig.wait_for_run("a");
        fs::remove_dir_all(rig.scratch.path("late")).unwrap();
        rig.scratch.write("late/logs/deep/down/run.jsonl", runs(&["c"]));
        ["b", "c"].into_iter().for_each(|run| rig.wait_for_run(run));
        daemon.stop();
        assert_eq!(rig.runs(), ["a", "b", "c"]);
    }
}

#[test]
fn a_volume_that_comes_back_with_new_inodes_is_not_read_again() {
    let (rig, daemon) = after_first_run(&["logs"]);
    daemon.stop();
    rig.rename("logs", "away");
    rig.watch(&["logs"]).stop();
    rig.scratch.write(LOG, runs(&["a", "b"]));
    rig.watch(&["logs"]).stop();
    assert_eq!(rig.runs(), ["a", "b"]);
}

/// A write through a hard link in another folder raises no notification in the watched one.
#[test]
fn a_write_that_no_notification_tells_of() {
    let rig = Rig::new();
    let log = rig.scratch.write(LOG, runs(&["a"]));
    age(&log, Duration::from_secs(3600));
    fs::hard_link(log, rig.scratch.path("elsewhere")).unwrap();
    let daemon = rig.watch(&["logs/*.jsonl"]);
    rig.wait_for_run("a");
    rig.scratch.append("elsewhere", runs(&["b"]));
    rig.wait_for_run("b");
    daemon.stop();
}

#[test]
fn a_huge_file_does_not_starve_a_small_one() {
    const RUNS: usize = 1000;
    let rig = Rig::new();
    // The older of two backlogs is begun first.
    age(&rig.scratch.write("logs/huge.jsonl", many_runs("huge", RUNS, 12_000)), Duration::from_secs(60));
    rig.scratch.write("logs/small.jsonl", runs(&["small"]));
    let arguments = ["watch", "logs", "--state-dir", "state", "--output", "spans.json", "--shutdown-timeout", "1m"];
    Daemon::start(&mut rig.scratch.tailspan(arguments)).stop();
    let spans = crate::support::spans::from_lines(&fs::read_to_string(rig.scratch.path("spans.json")).unwrap());
    assert_eq!(spans.len(), RUNS + 1);
    assert!(spans.iter().position(|span| conversation(span) == "small").unwrap() < RUNS / 4);
}

#[test]
fn ten_thousand_files_under_a_limit_of_1024_descriptors() {
    const FILES: usize = 10_000;
    let rig = Rig::new();
    let write = |number: usize, name: &str| {
        rig.scratch.append(&format!("logs/{}/{number}.jsonl", number % 50), runs(&[&format!("{name}{number}")]))
    };
    (0..FILES).for_each(|number| _ = write(number, "first"));
    let daemon = rig.watch_under("-n 1024", &["logs"]);
    rig.wait_for_spans(FILES);
    (0..FILES).step_by(5).for_each(|number| _ = write(number, "second"));
    rig.wait_for_spans(FILES + FILES / 5);
    assert!(!daemon.stop().contains("cannot"));
    assert_eq!(rig.runs().len(), FILES + FILES / 5);
}

#[test]
fn downtime_longer_than_since_leaves_no_gap() {
    let rig = Rig::new();
    age(&rig.scratch.write("logs/old.jsonl", runs(&["old"])), Duration::from_secs(7200));
    rig.watch(&["logs", "--since", "1h"]).stop();
    // The file system's clock can lag behind the daemon's.
    age(&rig.scratch.write(LOG, runs(&["a"])), Duration::ZERO);
    rig.watch(&["logs", "--since", "1ns"]).stop();
    assert_eq!(rig.runs(), ["a"]);
}
