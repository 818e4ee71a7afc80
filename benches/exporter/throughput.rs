//! Reading a backlog, with `export`, `watch` and `stats`.

use std::time::Duration;

use crate::inputs::{Input, Kind};
use crate::process::{Cost, Running, tailspan};
use crate::receiver::Receiver;
use crate::report;

const ROUNDS: usize = 5;

#[derive(Clone, Copy)]
pub enum Mode {
    Export,
    Watch,
    Stats,
}

impl Mode {
    fn name(self) -> &'static str {
        match self {
            Self::Export => "export",
            Self::Watch => "watch",
            Self::Stats => "stats",
        }
    }

    /// From the start of the process until the receiver has every span, or the table is printed.
    pub fn measure(self, input: &Input) -> Cost {
        let (home, receiver) = (tempfile::tempdir().unwrap(), Receiver::start(false));
        let mut command = tailspan(home.path());
        command.arg(self.name()).arg(&input.folder);
        if matches!(self, Self::Stats) {
            return Running::start(&mut command).wait();
        }
        if matches!(self, Self::Watch) && crate::value_of("--inputs").is_some() {
            // Real logs have runs that never ended, which a daemon would wait for.
            command.args(["--idle-timeout", "1s"]);
        }
        let running = Running::start(command.args(["--endpoint", &receiver.url]));
        receiver.wait_for(input.spans);
        let cost = if matches!(self, Self::Watch) { running.stop() } else { running.wait() };
        assert_eq!(receiver.take().spans, input.spans);
        cost
    }
}

pub fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// The median time and the highest peak.
fn typical(costs: &[Cost]) -> Cost {
    let peak_megabytes = costs.iter().map(|cost| cost.peak_megabytes).fold(0.0, f64::max);
    Cost { time: median(costs.iter().map(|cost| cost.time).collect()), peak_megabytes }
}

/// What is measured on a kind of input, with the time over the floor's that it must reach, and the aim.
fn targets(kind: Kind) -> Vec<(Mode, &'static str, &'static str)> {
    let (export, watch) = ((Mode::Export, "3.5×", "2×"), (Mode::Watch, "5.5×", "3×"));
    match kind {
        Kind::Streams => vec![export, watch],
        Kind::Transcripts => vec![export, watch, (Mode::Stats, "2×", "1×")],
        _ => vec![(Mode::Export, "5×", "3×")],
    }
}

pub fn against_floor(kind: Kind, input: &Input) {
    let (targets, kind) = (targets(kind), kind.name());
    // Taken in turns, so that a slow moment of the machine hits all alike.
    let round = |_| (input.floor(), targets.iter().map(|(mode, ..)| mode.measure(input)).collect());
    let (floors, rounds): (Vec<Duration>, Vec<Vec<Cost>>) = (0..ROUNDS).map(round).unzip();
    let (floor, megabytes) = (median(floors), input.bytes as f64 / 1e6);
    let speed = |time: Duration| format!("{:.2} s, {:.0} MB/s", time.as_secs_f64(), megabytes / time.as_secs_f64());
    report(&format!("Floor, {megabytes:.0} MB of {kind} ({} spans)", input.spans), &speed(floor), "", "");
    for (index, (mode, must, aim)) in targets.iter().enumerate() {
        let cost = typical(&rounds.iter().map(|round| round[index]).collect::<Vec<_>>());
        let ratio = cost.time.div_duration_f64(floor);
        report(
            &format!("`{}` of {kind}: time over the floor's, peak memory", mode.name()),
            &format!("{ratio:.1}× ({}), {:.0} MB", speed(cost.time), cost.peak_megabytes),
            &format!("{must}, 48 MB"),
            &format!("{aim}, 32 MB"),
        );
    }
}

pub fn at_ten_times(kind: Kind, small: &Input, large: &Input) {
    for mode in [Mode::Export, Mode::Watch] {
        let (small, large): (Vec<Cost>, Vec<Cost>) =
            (0..ROUNDS).map(|_| (mean_when_cached(mode, small, 10), mean_when_cached(mode, large, 1))).unzip();
        let (small, large) = (typical(&small), typical(&large));
        let (time, memory) = (large.time.div_duration_f64(small.time), large.peak_megabytes / small.peak_megabytes);
        let result = format!("{time:.1}×, {memory:.2}× ({:.0} MB)", large.peak_megabytes);
        report(
            &format!("`{}` of ten times the {}: time, peak memory", mode.name(), kind.name()),
            &result,
            "11×, 1.3×",
            "",
        );
    }
}

/// One short run can slip between a machine's slow moments, which a long run cannot, so short ones are averaged.
fn mean_when_cached(mode: Mode, input: &Input, runs: u32) -> Cost {
    // Some machines evict idle pages, and would have only the large input come from the disk.
    input.floor();
    let costs: Vec<Cost> = (0..runs).map(|_| mode.measure(input)).collect();
    Cost {
        time: costs.iter().map(|cost| cost.time).sum::<Duration>() / runs,
        peak_megabytes: costs.iter().map(|cost| cost.peak_megabytes).sum::<f64>() / f64::from(runs),
    }
}
