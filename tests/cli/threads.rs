//! A backlog gives the same output and messages on one core as on all of them.

#![cfg(target_os = "linux")]

use std::path::Path;
use std::thread;

use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use crate::support::script::{MAIN, Script};
use crate::support::template::Template;
use crate::support::{Outcome, Scratch, fixture, recordings, run, spans, stream, transcripts};

const TAKEN_OVER: &str = "read ahead";
const READ_AGAIN: &str = "read again";

/// A process inherits the cores of the thread that starts it.
fn on_one_core<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let confined = || {
        let mut core = CpuSet::new();
        core.set(sched_getcpu());
        sched_setaffinity(None, &core).unwrap();
        work()
    };
    thread::scope(|scope| scope.spawn(confined).join().unwrap())
}

/// Gives the export, once it has seen that the debug log tells of these things on several cores, and of none on one.
#[track_caller]
fn export_both_ways(input: &Path, paths_taken: &[&str]) -> Outcome {
    let scratch = Scratch::new();
    let export = || run(scratch.tailspan(["export", "--output", "-"]).arg(input).env("RUST_LOG", "tailspan=debug"));
    let (alone, together) = (on_one_core(export).expect_code(0), export().expect_code(0));
    assert!(alone.stdout == together.stdout, "the spans of {} differ", input.display());
    let messages = |outcome: &Outcome| -> Vec<String> {
        outcome.stderr.lines().filter(|line| !line.starts_with("tailspan: debug:")).map(Into::into).collect()
    };
    assert_eq!(messages(&alone), messages(&together));
    let has_cores = thread::available_parallelism().unwrap().get() > 1;
    for words in paths_taken {
        assert!(!alone.stderr.contains(words), "{}", alone.stderr);
        assert_eq!(together.stderr.contains(words), has_cores, "{}", together.stderr);
    }
    together
}

#[test]
fn recordings_of_claude_code_with_their_copies_forks_and_cleared_sessions() {
    for folder in ["recordings", "interactive"] {
        export_both_ways(&fixture(folder), &[TAKEN_OVER]);
    }
}

#[test]
fn recordings_of_the_other_agents() {
    export_both_ways(&fixture("agents/recordings"), &[TAKEN_OVER]);
}

#[test]
fn a_run_that_goes_on_in_another_file() {
    let (scratch, mut script) = (Scratch::new(), Script::new("session"));
    scratch.write("logs/0.jsonl", Script::new("other").end("Done").take());
    scratch.write("logs/a.jsonl", script.spawn(MAIN, "call", "Explore", "Look").take());
    scratch.write("logs/b.jsonl", script.say("call", "Found").finish(MAIN, "call", Ok("Found")).end("Done").take());
    export_both_ways(&scratch.path("logs"), &[TAKEN_OVER]);
}

#[test]
fn a_copy_of_a_folder() {
    let scratch = Scratch::new();
    for entry in walkdir::WalkDir::new(transcripts("showcase")).into_iter().map(Result::unwrap) {
        let inside = entry.path().strip_prefix(transcripts("showcase")).unwrap().display();
        for copy in ["a", "b", "c"].into_iter().filter(|_| entry.file_type().is_file()) {
            scratch.write(&format!("logs/{copy}/{inside}"), std::fs::read(entry.path()).unwrap());
        }
    }
    for copy in ["a", "b", "c"] {
        scratch.write(&format!("logs/{copy}/stream.jsonl"), std::fs::read(stream("nested")).unwrap());
    }
    export_both_ways(&scratch.path("logs"), &[READ_AGAIN]);
}

#[test]
fn broken_lines_are_each_named_once_and_in_order() {
    let scratch = Scratch::new();
    for number in 0..5 {
        let mut script = Script::new(&format!("session-{number}"));
        let text = script.take() + "{\"type\": broken}\n" + &script.end("Done").take();
        scratch.write(&format!("logs/{number}.jsonl"), text);
    }
    let log = export_both_ways(&scratch.path("logs"), &[TAKEN_OVER]).stderr;
    let places: Vec<usize> = (0..5).map(|number| log.find(&format!("/{number}.jsonl:2: ")).unwrap()).collect();
    assert!(places.is_sorted() && log.matches(".jsonl:2: ").count() == 5, "{log}");
}

#[test]
fn long_files_which_helpers_leave_unfinished() {
    let scratch = Scratch::new();
    let names = recordings().into_iter().filter(|name| name.starts_with("mix-"));
    let template = Template::new(&names.flat_map(|name| std::fs::read(stream(&name)).unwrap()).collect::<Vec<u8>>());
    let runs_in_copy = spans::from_lines(&export_both_ways(&scratch.write("one.jsonl", template.copy(0)), &[]).stdout);
    for file in 0..3 {
        scratch.write(
            &format!("logs/{file}.jsonl"),
            (0..5).flat_map(|copy| template.copy(5 * file + copy)).collect::<Vec<u8>>(),
        );
    }
    let all = spans::from_lines(&export_both_ways(&scratch.path("logs"), &[TAKEN_OVER]).stdout);
    assert_eq!(all.len(), 15 * runs_in_copy.len());
}
