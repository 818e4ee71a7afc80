//! Measures the release binary against the floor: one thread that reads the same files and checks each line as JSON.
//!
//!     cargo bench -- [--inputs DIR] [--peers] [--binary FILE] [--only throughput|agents|scale|idle|latency|peers]
//!
//! `--inputs` names a folder with `streams/` and `transcripts/` to use instead of copies of the fixtures.
//! `--binary` measures another build. `--peers` also runs `ccusage`, `agent-session-otel` and `ambits`, or those of
//! them that are on PATH. Linux only: it reads `/proc`.

mod inputs;
mod live;
mod peers;
mod process;
mod receiver;
#[path = "../../tests/support/template.rs"]
mod template;
mod throughput;

use std::path::PathBuf;

use inputs::{Input, Kind};

const MEGABYTES: u64 = 200;

fn has_flag(flag: &str) -> bool {
    std::env::args().any(|argument| argument == flag)
}

fn value_of(flag: &str) -> Option<String> {
    std::env::args().skip_while(|argument| argument != flag).nth(1)
}

fn main() {
    // `cargo test --all-targets` runs this too, without the flag.
    if !has_flag("--bench") {
        return;
    }
    let wanted = |part: &str| value_of("--only").is_none_or(|only| only == part);
    let given = value_of("--inputs").map(PathBuf::from);

    println!("| Measure | Result | Must reach | Aim |\n| --- | --- | --- | --- |");
    for kind in Kind::CLAUDE_CODE.into_iter().filter(|_| wanted("throughput") || wanted("scale") || wanted("peers")) {
        let folder = tempfile::tempdir().unwrap();
        let input = match given.as_ref().map(|given| given.join(kind.name())) {
            Some(own) if own.exists() => Input::given(&own),
            Some(_) => continue,
            None => Input::build(kind, MEGABYTES, folder.path()),
        };
        if wanted("throughput") {
            throughput::against_floor(kind, &input);
        }
        if wanted("scale") && given.is_none() {
            let folder = tempfile::tempdir().unwrap();
            throughput::at_ten_times(kind, &input, &Input::build(kind, 10 * MEGABYTES, folder.path()));
        }
        if wanted("peers") && kind == Kind::Transcripts && has_flag("--peers") {
            peers::compare(&input);
        }
    }
    for kind in Kind::OTHERS.into_iter().filter(|_| wanted("agents") && given.is_none()) {
        let folder = tempfile::tempdir().unwrap();
        throughput::against_floor(kind, &Input::build(kind, MEGABYTES, folder.path()));
    }
    if wanted("idle") {
        live::idle();
    }
    if wanted("latency") {
        live::latency();
    }
}

fn report(measure: &str, result: &str, must: &str, aim: &str) {
    println!("| {measure} | {result} | {must} | {aim} |");
}
