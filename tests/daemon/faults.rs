//! Writes recordings in pieces while it kills the daemon, rotates files and breaks the receiver at random.
//!
//! `FAULT_KILLS` and `FAULT_SEED` set its length and its choices. Where a kill lands is up to the scheduler.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use fastrand::Rng;

use crate::replay::{ORDERS, Replay, assert_same_as_export};
use crate::rig::Rig;
use crate::support::daemon::Daemon;
use crate::support::receiver::Answer;
use crate::support::{fixture, recordings};

const WRITERS: usize = 4;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn no_span_is_lost_or_changed() {
    let (kills, seed) = (setting("FAULT_KILLS", 30), setting("FAULT_SEED", 1));
    let rig = Rig::new();
    let agents = fs::read_dir(fixture("agents/recordings")).unwrap().map(|agent| agent.unwrap().path());
    let mut others: Vec<PathBuf> =
        agents.flat_map(|it| fs::read_dir(it).unwrap()).map(|it| it.unwrap().path()).collect();
    others.sort();
    let claude = recordings().iter().map(|name| fixture(&format!("recordings/{name}"))).collect();
    let mut storm =
        Storm { rig: &rig, random: Rng::with_seed(seed), recordings: [claude, others], copies: 0, rotations: 0 };
    let (mut writers, mut finished) = (Vec::new(), Vec::new());
    let watch = |flags: &[&str]| {
        let mut command = rig.command("watch", &["logs", "--timeout", "500ms"]);
        Daemon::spawn(command.args(flags))
    };
    for _ in 0..kills {
        let daemon = watch(if storm.random.u8(..4) == 0 { &["--poll"] } else { &[] });
        storm.break_receiver();
        for _ in 0..storm.random.u32(..16) {
            storm.step(&mut writers, &mut finished);
        }
        daemon.kill();
        for _ in 0..storm.random.u32(..3) {
            storm.step(&mut writers, &mut finished);
        }
    }
    for mut writer in writers {
        writer.replay.advance(&rig, 1.0);
        finished.push(writer.replay);
    }
    rig.answer(200);
    let log = rig.watch(&["logs", "--close-on-exit", "--shutdown-timeout", "1m"]).stop();
    assert!(log.contains("all that was read is delivered"), "{log}");
    let summary = assert_same_as_export(&rig, &finished);
    println!("seed {seed}: {kills} kills, {} rotations, {summary}", storm.rotations);
}

struct Storm<'a> {
    rig: &'a Rig,
    random: Rng,
    /// Claude Code's, and the other agents'.
    recordings: [Vec<PathBuf>; 2],
    copies: u64,
    rotations: u64,
}

struct Writer {
    replay: Replay,
    /// A stream's file, which is rotated. An agent's own logs never are.
    log: Option<String>,
    parts: u32,
    at_line_end: bool,
}

impl Storm<'_> {
    fn step(&mut self, writers: &mut Vec<Writer>, finished: &mut Vec<Replay>) {
        finished.extend(writers.extract_if(.., |writer| writer.replay.is_over()).map(|writer| writer.replay));
        writers.resize_with(WRITERS, || self.writer());
        for writer in writers {
            writer.at_line_end = writer.replay.advance(self.rig, self.random.f64() * 0.08);
            if self.random.u8(..12) == 0 {
                self.rotate(writer);
            }
        }
        std::thread::sleep(Duration::from_micros(self.random.u64(..30_000)));
    }

    fn writer(&mut self) -> Writer {
        self.copies += 1;
        let recordings = self.random.choice(&self.recordings).unwrap();
        let recording = self.random.choice(recordings).unwrap();
        let log = self.random.bool().then(|| format!("streams/{}.jsonl", self.copies));
        let replay = match &log {
            Some(log) => Replay::of_file(self.rig, &recording.join("stream.jsonl"), self.copies, log),
            None => Replay::of_folder(
                self.rig,
                &recording.join("transcripts"),
                self.copies,
                self.random.choice(ORDERS).unwrap(),
            ),
        };
        Writer { replay, log, parts: 0, at_line_end: true }
    }

    /// As logrotate does it, between two lines: by rename, or by copy and truncation.
    fn rotate(&mut self, writer: &mut Writer) {
        let Some(log) = writer.log.as_ref().map(|log| format!("logs/{log}")) else { return };
        if !writer.at_line_end {
            writer.replay.finish_line(self.rig);
        }
        if !fs::exists(self.rig.scratch.path(&log)).unwrap() {
            return;
        }
        for part in (1..=writer.parts).rev() {
            self.rig.rename(&format!("{log}.{part}"), &format!("{log}.{}", part + 1));
        }
        if self.random.bool() {
            self.rig.rename(&log, &format!("{log}.1"));
        } else {
            self.rig.copy_and_truncate(&log, &format!("{log}.1"));
        }
        writer.parts += 1;
        self.rotations += 1;
    }

    fn break_receiver(&mut self) {
        let fault = self.random.u8(..16);
        self.rig.receiver.behave(move |request| match fault {
            0 => Answer::status(503),
            1 => Answer::status(401),
            2 => Answer::Reply { status: 429, headers: vec![("Retry-After", "1".into())], body: Vec::new() },
            3 => Answer::HangUp { stored: false },
            4 => Answer::HangUp { stored: true },
            5 if request.spans().len() > 3 => Answer::status(413),
            6 => {
                std::thread::sleep(Duration::from_millis(600));
                Answer::status(200)
            }
            _ => Answer::status(200),
        });
    }
}
