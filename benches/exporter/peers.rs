//! Two other exporters on the same transcripts. Both do less than tailspan.

use std::time::Duration;

use crate::inputs::{Input, files};
use crate::process::{Cost, Running, isolated};
use crate::receiver::Receiver;
use crate::report;
use crate::throughput::median;

pub fn compare(input: &Input) {
    let floor = median((0..3).map(|_| input.floor()).collect());
    let show = |name: &str, cost: Cost, work: String| {
        let result = format!(
            "{:.0}× ({:.1} s), {:.0} MB; {work}",
            cost.time.div_duration_f64(floor),
            cost.time.as_secs_f64(),
            cost.peak_megabytes
        );
        report(&format!("`{name}` on the transcripts: time over the floor's, peak memory"), &result, "", "");
    };
    let (home, receiver) = (tempfile::tempdir().unwrap(), Receiver::start(false));

    let mut command = isolated("agent-session-otel", home.path());
    command.args(["export", "--vendor", "claude-code", "--format", "otlp", "--include-content"]);
    command.args(["--endpoint", &format!("{}/v1/traces", receiver.url), "--claude-code-root"]).arg(&input.folder);
    // It fails on some runs, which is a result and no reason to stop.
    let (cost, status) = Running::start(&mut command).end();
    show("agent-session-otel", cost, format!("{} spans received, {status}", receiver.take().spans));

    let empty = tempfile::tempdir().unwrap();
    let is_session = |path: &std::path::PathBuf| {
        path.extension().is_some_and(|extension| extension == "jsonl") && path.file_stem().unwrap().len() == 36
    };
    let (mut total, mut sessions) = (Cost { time: Duration::ZERO, peak_megabytes: 0.0 }, 0);
    for session in files(&input.folder).filter(is_session) {
        let mut command = isolated("ambits", home.path());
        command
            .arg("-p")
            .arg(empty.path())
            .arg("--log-dir")
            .arg(session.parent().unwrap())
            .arg("--session")
            .arg(session.file_stem().unwrap());
        let cost = Running::start(command.args(["--no-journal", "trace", "--format", "otlp"])).wait();
        total = Cost { time: total.time + cost.time, peak_megabytes: total.peak_megabytes.max(cost.peak_megabytes) };
        sessions += 1;
    }
    show("ambits", total, format!("{sessions} processes"));
}
