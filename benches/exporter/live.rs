//! The daemon at rest, and with agents at work.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::Value;

use crate::inputs::{Input, recording, write_aged};
use crate::process::{Running, tailspan};
use crate::receiver::Receiver;
use crate::report;
use crate::template::Template;

const IDLE_FILES: u64 = 10_000;
/// Long enough for two of the daemon's sweeps.
const IDLE_TIME: Duration = Duration::from_secs(120);
const SETTLING_TIME: Duration = Duration::from_secs(5);
const STREAMS: u64 = 1_000;
/// Each stream gets a line this often.
const LINE_INTERVAL: Duration = Duration::from_millis(500);

fn watch(home: &Path, folder: &Path, receiver: &Receiver) -> Running {
    Running::start(tailspan(home).args(["watch", "--endpoint", &receiver.url]).arg(folder))
}

/// A daemon that has exported `files` finished runs.
fn caught_up(home: &Path, files: u64) -> Running {
    let (folder, receiver) = (home.join("input"), Receiver::start(false));
    let template = Template::new(&fs::read(recording("foreground").join("stream.jsonl")).unwrap());
    for number in 0..files {
        write_aged(
            &folder.join(format!("{}/{number}.jsonl", number % 100)),
            &template.copy(number),
            Duration::from_secs(3600),
        );
    }
    let running = watch(home, &folder, &receiver);
    receiver.wait_for(Input::given(&folder).spans);
    sleep(SETTLING_TIME);
    running
}

pub fn idle() {
    let home = tempfile::tempdir().unwrap();
    let running = caught_up(home.path(), 1);
    report("Idle `watch` after one run: memory", &format!("{:.1} MB", running.resident_megabytes()), "13 MB", "8 MB");
    running.stop();

    let home = tempfile::tempdir().unwrap();
    let running = caught_up(home.path(), IDLE_FILES);
    let before = running.processor_time();
    sleep(IDLE_TIME);
    let share = 100.0 * (running.processor_time() - before).div_duration_f64(IDLE_TIME);
    report(
        "Idle `watch` over 10,000 files: share of one core",
        &format!("{share:.2}% (in {:.0} MB)", running.resident_megabytes()),
        "0.1%",
        "",
    );
    running.stop();
}

pub fn latency() {
    // Each stream is an open file here.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let (home, receiver) = (tempfile::tempdir().unwrap(), Receiver::start(true));
    let folder = home.path().join("input");
    fs::create_dir(&folder).unwrap();
    let source = recording("showcase").join("stream.jsonl");
    let template = Template::new(&fs::read(&source).unwrap());
    let mut streams: Vec<(File, Vec<String>)> = (0..STREAMS)
        .map(|number| {
            let lines =
                String::from_utf8(template.copy(number)).unwrap().split_inclusive('\n').map(Into::into).collect();
            (File::create(folder.join(format!("{number}.jsonl"))).unwrap(), lines)
        })
        .collect();
    let running = watch(home.path(), &folder, &receiver);
    sleep(Duration::from_secs(1));

    let (mut written, mut due) = (Vec::new(), Instant::now());
    for index in 0..streams[0].1.len() {
        for (file, lines) in &mut streams {
            let call = answered_call(&lines[index]);
            due += LINE_INTERVAL / STREAMS as u32;
            sleep(due.saturating_duration_since(Instant::now()));
            written.extend(call.map(|call| (call, Instant::now())));
            file.write_all(lines[index].as_bytes()).unwrap();
        }
    }
    receiver.wait_for(STREAMS * Input::given(&source).spans);
    running.stop();
    let arrived = receiver.take().tools;
    let mut delays: Vec<Duration> = written.iter().map(|(call, time)| arrived[call.as_bytes()] - *time).collect();
    delays.sort();
    let percentile = |share: usize| delays[delays.len() * share / 100].as_secs_f64() * 1e3;
    let result = format!("{:.1} ms (median {:.1} ms, of {})", percentile(99), percentile(50), delays.len());
    report("A tool's result line to its span, 99th percentile, 1,000 live streams", &result, "50 ms", "10 ms");
}

/// The call that a line is the result of. The receipt of a background subagent is no result.
fn answered_call(line: &str) -> Option<String> {
    let parsed: Value = serde_json::from_str(line).unwrap();
    let id = parsed["message"]["content"][0]["tool_use_id"].as_str()?;
    (!line.contains("Async agent launched")).then(|| id.to_owned())
}
