//! `tailspan show`, tested through the binary, in a pipe and on a terminal.

#[path = "../support/mod.rs"]
mod support;

mod drawing;
mod following;
mod picking;
mod stats;
mod streams;
mod terminal;

use std::path::Path;
use std::process::Command;

use support::{Scratch, run};

fn command(scratch: &Scratch, width: usize) -> Command {
    let mut command = scratch.tailspan(["show"]);
    command.env("COLUMNS", width.to_string());
    command
}

/// What a successful `show` prints.
#[track_caller]
fn show(input: &Path, width: usize, flags: &[&str]) -> String {
    run(command(&Scratch::new(), width).arg(input).args(flags)).expect_code(0).stdout
}

#[track_caller]
fn show_lines(lines: &str, width: usize, flags: &[&str]) -> String {
    show(&Scratch::new().write("run.jsonl", lines), width, flags)
}

/// Each part is there, in this order, however the text was wrapped or padded.
#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let flat = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut rest = flat.as_str();
    for part in parts {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("`{part}` is missing from:\n{text}")).1;
    }
}
