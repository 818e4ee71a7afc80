//! Other programs on the same transcripts. All do less than tailspan.

use std::path::PathBuf;

use crate::inputs::{Input, files};
use crate::process::{Cost, Running, isolated};
use crate::receiver::Receiver;
use crate::report;
use crate::throughput::median;

/// Runs a program, and gives its cost and a remark on what it did.
type Peer = fn(&Input) -> (Cost, String);

pub fn compare(input: &Input) {
    let floor = median((0..3).map(|_| input.floor()).collect());
    let peers: [(&str, Peer); 3] = [("ccusage", ccusage), ("agent-session-otel", session_otel), ("ambits", ambits)];
    for (name, run) in peers {
        let result = if is_installed(name) {
            let (Cost { time, peak_megabytes }, work) = run(input);
            format!("{:.0}× ({time:.1?}), {peak_megabytes:.0} MB; {work}", time.div_duration_f64(floor))
        } else {
            "not on PATH".to_owned()
        };
        report(&format!("`{name}` on the transcripts: time over the floor's, peak memory"), &result, "", "");
    }
}

fn is_installed(program: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap()).any(|folder| folder.join(program).exists())
}

fn ccusage(input: &Input) -> (Cost, String) {
    let home = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(&input.folder, home.path().join("projects")).unwrap();
    let mut command = isolated("ccusage", home.path());
    command.env("CLAUDE_CONFIG_DIR", home.path()).args(["daily", "--offline", "--json"]);
    (Running::start(&mut command).wait(), "tokens and cost by day".to_owned())
}

fn session_otel(input: &Input) -> (Cost, String) {
    let (home, receiver) = (tempfile::tempdir().unwrap(), Receiver::start(false));
    let mut command = isolated("agent-session-otel", home.path());
    command.args(["export", "--vendor", "claude-code", "--format", "otlp", "--include-content"]);
    command.args(["--endpoint", &format!("{}/v1/traces", receiver.url), "--claude-code-root"]).arg(&input.folder);
    // It fails on some runs, which is a result and no reason to stop.
    let (cost, status) = Running::start(&mut command).end();
    (cost, format!("{} spans received, {status}", receiver.take().spans))
}

fn ambits(input: &Input) -> (Cost, String) {
    let (home, empty) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let is_session = |path: &PathBuf| {
        path.extension().is_some_and(|extension| extension == "jsonl") && path.file_stem().unwrap().len() == 36
    };
    let (mut total, mut sessions) = (Cost::default(), 0);
    for session in files(&input.folder).filter(is_session) {
        let mut command = isolated("ambits", home.path());
        command.arg("-p").arg(empty.path()).arg("--log-dir").arg(session.parent().unwrap());
        command.arg("--session").arg(session.file_stem().unwrap());
        let cost = Running::start(command.args(["--no-journal", "trace", "--format", "otlp"])).wait();
        total = Cost { time: total.time + cost.time, peak_megabytes: total.peak_megabytes.max(cost.peak_megabytes) };
        sessions += 1;
    }
    (total, format!("{sessions} processes"))
}
