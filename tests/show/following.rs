//! `--follow`, on a terminal and in a pipe.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::script::{MAIN, Script};
use crate::support::{Scratch, wait_until};
use crate::terminal::Terminal;
use crate::{assert_has, command, show};

fn follow(scratch: &Scratch, flags: &[&str], columns: u16, rows: u16) -> Terminal {
    let mut command = scratch.tailspan(["show", "--follow"]);
    command.args(flags);
    Terminal::run(command, columns, rows)
}

/// A script whose run is going on now.
fn live(session: &str) -> Script {
    Script::at(session, jiff::Timestamp::now())
}

#[test]
fn an_open_run_is_redrawn_in_place_and_left_behind_when_it_ends() {
    let (scratch, mut script) = (Scratch::new(), live("s"));
    let input = scratch.write("run.jsonl", "");
    let mut terminal = follow(&scratch, &["run.jsonl"], 100, 30);
    terminal.wait_for("it waits", |picture| picture.contains("Waiting for a run"));

    scratch.append("run.jsonl", script.spawn(MAIN, "a", "Explore", "Find the bug").think("a", "First idea.").take());
    terminal.wait_for("the thought shows", |picture| picture.contains("∴ First idea."));
    scratch.append(
        "run.jsonl",
        script.think("a", "Second idea.").call("a", "b", "Bash", json!({ "command": "make" })).take(),
    );
    let picture = terminal.wait_for("the call shows", |picture| picture.contains("make"));
    let parts =
        ["○ Explore [running] Find the bug", "∴ Second idea.", "○ Bash [running] make", "1 subagent, 1 running"];
    assert_has(&picture, &parts);
    assert_eq!(picture.matches("Find the bug").count(), 1, "{picture}");

    scratch.append("run.jsonl", script.result("a", "b", Ok("")).finish(MAIN, "a", Ok("Found.")).end("Fixed.").take());
    let ended = show(&input, 100, &[]);
    terminal.wait_for("it waits again", |picture| picture == format!("{ended}\nWaiting for a run; Ctrl-C stops."));
    assert!(terminal.interrupt());
    terminal.wait_for("only the run is left", |picture| picture == ended);
}

#[test]
fn a_run_too_tall_for_the_screen_keeps_what_is_going_on_and_follows_a_resize() {
    let (scratch, mut script) = (Scratch::new(), live("s"));
    script.spawn(MAIN, "a", "Explore", "Look").think("a", "Early but latest.").spawn(MAIN, "b", "Plan", "Plan");
    (0..40).for_each(|number| _ = script.think("b", &format!("Thought {number}.")));
    scratch.write("run.jsonl", script.take());
    let mut terminal = follow(&scratch, &["run.jsonl"], 120, 12);
    let fits = |columns: usize, rows: usize| {
        move |picture: &str| {
            picture.lines().count() == rows
                && picture.lines().map(|line| line.chars().count()).max() == Some(columns - 1)
        }
    };
    let parts = ["○ Explore [running]", "Early but latest.", "○ Plan [running]", "Thought 39.", "○ running"];
    assert_has(&terminal.wait_for("it fills the screen", fits(120, 12)), &parts);
    terminal.resize(60, 8);
    assert_has(&terminal.wait_for("it fits the new size", fits(60, 8)), &parts);

    assert!(terminal.interrupt());
    let picture = terminal
        .wait_for("the whole run is left", |picture| picture.contains("Thought 0.") && picture.contains("○ running"));
    assert_eq!(picture.matches("Thought").count(), 40, "{picture}");
}

#[test]
fn runs_in_new_files_are_shown_side_by_side_and_old_ones_are_counted() {
    let scratch = Scratch::new();
    for day in 1..=3 {
        let mut script = Script::at(&day.to_string(), format!("2026-03-0{day}T09:00:00Z").parse().unwrap());
        scratch.write(&format!("runs/{day}.jsonl"), script.end(&format!("Day {day}.")).take());
    }
    let terminal = follow(&scratch, &["runs"], 100, 30);
    let picture = terminal.wait_for("the backlog is read", |picture| picture.contains("2 earlier runs not drawn"));
    assert!(picture.contains("Day 3.") && !picture.contains("Day 2."), "{picture}");
    for name in ["left", "right"] {
        scratch.write(&format!("runs/new/{name}.jsonl"), live(name).think(MAIN, name).take());
    }
    terminal.wait_for("both show", |picture| picture.contains("∴ left") && picture.contains("∴ right"));
}

#[test]
fn with_failed_a_run_shows_from_its_first_failure() {
    let (scratch, mut script) = (Scratch::new(), live("bad"));
    scratch.write("runs/good.jsonl", live("good").think(MAIN, "All is well.").take());
    scratch.write("runs/bad.jsonl", script.think(MAIN, "Hm.").take());
    let terminal = follow(&scratch, &["runs", "--failed"], 100, 30);
    terminal.wait_for("it waits", |picture| picture.contains("Waiting for a run"));
    scratch.append("runs/bad.jsonl", script.failure("a", "Plan", "Plan", "No.").take());
    terminal.wait_for("the failure shows", |picture| picture.contains("✗ Plan [failed]"));
    assert!(!terminal.raw().contains("All is well."));
}

/// `show --follow` with its output in a file.
struct Logged {
    scratch: Scratch,
    child: Child,
}

impl Logged {
    fn start(path: &str) -> Self {
        let scratch = Scratch::new();
        scratch.write("run.jsonl", "");
        let (out, log) = (File::create(scratch.path("out")).unwrap(), File::create(scratch.path("log")).unwrap());
        let child =
            command(&scratch, 100).args(["--follow", path]).stdin(Stdio::piped()).stdout(out).stderr(log).spawn();
        Self { child: child.unwrap(), scratch }
    }

    #[track_caller]
    fn wait_for(&self, file: &str, part: &str) -> String {
        let text = || String::from_utf8_lossy(&fs::read(self.scratch.path(file)).unwrap()).into_owned();
        wait_until(part, || text().contains(part));
        text()
    }
}

impl Drop for Logged {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

#[test]
fn in_a_pipe_each_step_is_told_once_and_then_the_tree() {
    let (mut follower, mut script) = (Logged::start("run.jsonl"), Script::new("s"));
    follower.wait_for("log", "following");
    follower
        .scratch
        .append("run.jsonl", script.spawn(MAIN, "a", "Explore", "Find the bug").think("a", "An idea.").take());
    follower.wait_for("out", "An idea.");
    script.call("a", "b", "Bash", json!({ "command": "make" })).result("a", "b", Err("No rule"));
    follower.scratch.append("run.jsonl", script.finish(MAIN, "a", Err("Gave up")).end("Sorry.").take());
    follower.wait_for("out", "✗ Explore: Gave up");
    kill_process(Pid::from_child(&follower.child), Signal::TERM).unwrap();
    assert!(follower.child.wait().unwrap().success());

    let out = follower.wait_for("out", "✓ ok");
    let (steps, tree) = out.split_once("\n\n").unwrap();
    assert_eq!(tree, show(&follower.scratch.path("run.jsonl"), 100, &[]));
    let expected = [
        "claude-code ○ started",
        "claude-code ─ Agent Find the bug",
        "Explore ○ started: Find the bug",
        "Explore ❯ Go.",
        "Explore ∴ An idea.",
        "Explore ─ Bash make",
        "Explore ✗ Bash failed: No rule",
        "Explore ✗ failed after 6.0s: Gave up",
        "claude-code » Sorry.",
    ];
    assert_eq!(steps.lines().map(|line| line.splitn(3, ' ').last().unwrap()).collect::<Vec<_>>(), expected);
}

#[test]
fn standard_input_is_followed_to_its_end() {
    let mut follower = Logged::start("-");
    let lines = live("s").spawn(MAIN, "a", "Explore", "Look").think("a", "An idea.").take();
    follower.child.stdin.as_ref().unwrap().write_all(lines.as_bytes()).unwrap();
    follower.wait_for("out", "Explore ∴ An idea.");
    assert!(follower.child.wait().unwrap().success());
    follower.wait_for("out", "✗ Explore [incomplete] Look");
}

#[test]
fn an_id_that_no_run_of_a_pipe_has_is_an_error() {
    let (scratch, input) = (Scratch::new(), File::open(crate::support::stream("nested")).unwrap());
    let outcome = crate::support::run(scratch.tailspan(["show", "--follow", "--run", "ffff", "-"]).stdin(input));
    assert_has(&outcome.expect_code(1).stderr, &["no run's trace id starts with ffff"]);
}

#[test]
fn under_tmux_a_frame_at_the_top_goes_on_the_alternate_screen() {
    let (scratch, mut script) = (Scratch::new(), live("s"));
    scratch.write("run.jsonl", script.think(MAIN, "Hm.").take());
    let mut command = scratch.tailspan(["show", "--follow", "run.jsonl"]);
    command.env("TMUX", "socket");
    let terminal = Terminal::run(command, 160, 50);
    let is_after =
        |sequence: &str, words: &str| terminal.raw().split_once(sequence).is_some_and(|it| it.1.contains(words));
    wait_until("the open run is on the alternate screen", || is_after("\x1b[?1049h", "running"));
    scratch.append("run.jsonl", script.end("Done.").take());
    wait_until("the ended run is on the main screen", || is_after("\x1b[?1049l", "Done."));
}
