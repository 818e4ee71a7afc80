//! Signals, silence, and what becomes of open runs.

use std::fs;
use std::time::Duration;

use rustix::process::Signal;

use crate::lines::{init, result, runs, say, showcase_halves};
use crate::rig::{Rig, age, assert_same_spans};
use crate::support::daemon::Daemon;
use crate::support::spans::Span;
use crate::support::template::Template;
use crate::support::{export, transcripts, wait_until};

const LOG: &str = "logs/run.jsonl";
const HOUR: Duration = Duration::from_secs(3600);

fn roots(rig: &Rig) -> Vec<Span> {
    rig.receiver.spans().into_iter().filter(Span::is_root).collect()
}

#[test]
fn a_signal_has_what_is_there_read_and_delivered() {
    for signal in [Signal::TERM, Signal::INT] {
        let rig = Rig::new();
        let mut daemon = rig.watch(&["logs", "--poll"]);
        rig.scratch.write(LOG, runs(&["a", "b"]));
        daemon.signal(signal);
        assert_eq!(daemon.wait().code(), Some(0));
        assert_eq!(rig.runs(), ["a", "b"]);
    }
}

#[test]
fn what_misses_the_deadline_waits_for_the_next_start() {
    let rig = Rig::new();
    rig.answer(503);
    rig.scratch.write(LOG, runs(&["a", "b"]));
    let log = rig.watch(&["logs", "--shutdown-timeout", "300ms"]).stop();
    assert!(log.contains("2 spans and 0 alerts wait for the next start"), "{log}");
    rig.answer(200);
    rig.watch(&["logs"]).stop();
    assert_eq!(rig.runs(), ["a", "b"]);
}

#[test]
fn a_second_signal_exits_at_once() {
    let rig = Rig::new();
    rig.answer(503);
    rig.scratch.write(LOG, runs(&["a"]));
    let mut daemon = rig.watch(&["logs", "--shutdown-timeout", "1h"]);
    daemon.signal(Signal::TERM);
    daemon.wait_for_log("stopping");
    daemon.signal(Signal::TERM);
    assert_eq!(daemon.wait().code(), Some(143));
    rig.answer(200);
    rig.watch(&["logs"]).stop();
    assert_eq!(rig.runs(), ["a"]);
}

#[test]
fn open_runs_are_saved_unless_close_on_exit_ends_them() {
    let rig = Rig::new();
    let log = rig.scratch.write(LOG, showcase_halves().0);
    rig.watch(&["logs"]).stop();
    assert_eq!((roots(&rig).len(), &rig.status()["open_runs"]), (0, &1.into()));
    rig.watch(&["logs", "--close-on-exit"]).stop();
    assert_eq!(roots(&rig)[0].outcome(), Some("incomplete"));
    assert_eq!(rig.status()["open_runs"], 0);
    assert_same_spans(rig.receiver.spans(), export(&log, &[]));
}

#[test]
fn the_idle_timeout_ends_a_run_and_later_lines_link_to_it() {
    let rig = Rig::new();
    rig.scratch.write(LOG, init("a") + &say("a", "at work"));
    let daemon = rig.watch(&["logs", "--idle-timeout", "500ms"]);
    rig.wait_for_run("a");
    rig.scratch.append(LOG, result("a", "late"));
    daemon.stop();
    let [first, second] = &roots(&rig)[..] else { panic!("{:?}", roots(&rig)) };
    assert_eq!((first.outcome(), second.outcome()), (Some("incomplete"), Some("ok")));
    assert_eq!(second.links, [(first.trace.clone(), first.id.clone())]);
}

#[test]
fn a_run_in_a_file_that_has_long_been_silent_closes_at_once() {
    let rig = Rig::new();
    age(&rig.scratch.write("logs/old.jsonl", init("old") + &say("old", "at work")), HOUR);
    age(&rig.scratch.write("logs/new.jsonl", init("new") + &say("new", "at work")), HOUR / 4);
    let daemon = rig.watch(&["logs"]);
    rig.wait_for_run("old");
    daemon.stop();
    assert_eq!(rig.runs(), ["old"]);
    assert_eq!(roots(&rig)[0].outcome(), Some("incomplete"));
}

#[test]
fn downtime_is_no_silence_for_a_run_that_went_on() {
    let rig = Rig::new();
    age(&rig.scratch.write(LOG, init("a") + &say("a", "at work")), HOUR);
    rig.watch(&["logs", "--idle-timeout", "2h"]).stop();
    rig.rename(LOG, "logs/run.jsonl.1");
    rig.scratch.write(LOG, result("a", "done"));
    rig.watch(&["logs", "--idle-timeout", "1m"]).stop();
    assert_eq!(roots(&rig).iter().map(Span::outcome).collect::<Vec<_>>(), [Some("ok")]);
}

#[test]
fn with_no_path_it_follows_the_last_day_of_claude_codes_transcripts() {
    let rig = Rig::new();
    let project = fs::read_dir(transcripts("main-400")).unwrap().next().unwrap().unwrap().path();
    let session = fs::read_dir(project).unwrap().map(|entry| entry.unwrap().path()).find(|path| path.is_file());
    let template = Template::new(&fs::read(session.unwrap()).unwrap());
    for (copy, hours) in [(1, 30), (2, 20)] {
        let name = format!("home/.claude/projects/demo/{copy}.jsonl");
        age(&rig.scratch.write(&name, template.copy(copy)), HOUR * hours);
    }
    let daemon = Daemon::start(&mut rig.scratch.tailspan(["watch", "--endpoint", &rig.receiver.url()]));
    wait_until("a run is received", || !rig.runs().is_empty());
    daemon.stop();
    assert!(matches!(&rig.runs()[..], [only] if only.ends_with("000002")), "{:?}", rig.runs());
}
