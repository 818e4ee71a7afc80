//! Measures the release binary against the floor: one thread that reads the same files and checks each line as JSON.
//!
//!     cargo bench -- [--inputs DIR] [--peers] [--only throughput|scale|idle|latency|peers]
//!
//! `--inputs` names a folder with `streams/` and `transcripts/` to use instead of copies of the fixtures.
//! `--peers` also runs `agent-session-otel` and `ambits`, which must be on PATH. Linux only: it reads `/proc`.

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

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    // `cargo test --all-targets` runs this too, without the flag.
    if !arguments.iter().any(|argument| argument == "--bench") {
        return;
    }
    let value = |flag: &str| arguments.iter().skip_while(|argument| *argument != flag).nth(1);
    let wanted = |part: &str| value("--only").is_none_or(|only| only == part);
    let given = value("--inputs").map(PathBuf::from);
    let scratch = tempfile::tempdir().unwrap();
    let input = |kind: Kind| match &given {
        Some(folder) => Input::given(&folder.join(kind.name())),
        None => Input::build(kind, MEGABYTES, &scratch.path().join(kind.name())),
    };

    println!("| Measure | Result | Must reach | Aim |\n| --- | --- | --- | --- |");
    for kind in [Kind::Streams, Kind::Transcripts]
        .into_iter()
        .filter(|_| wanted("throughput") || wanted("scale") || wanted("peers"))
    {
        let input = input(kind);
        if wanted("throughput") {
            throughput::against_floor(kind, &input);
        }
        if wanted("scale") && given.is_none() {
            let folder = tempfile::tempdir().unwrap();
            throughput::at_ten_times(kind, &input, &Input::build(kind, 10 * MEGABYTES, folder.path()));
        }
        if wanted("peers") && kind == Kind::Transcripts && arguments.iter().any(|argument| argument == "--peers") {
            peers::compare(&input);
        }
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
