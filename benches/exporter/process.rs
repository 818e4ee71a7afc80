//! Runs a program, and reads what it used from `/proc`.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

const MEMORY_SAMPLES: Duration = Duration::from_millis(5);

/// With a home of its own and none of the caller's settings.
pub fn isolated(program: impl AsRef<OsStr>, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("HOME", home).env("PATH", std::env::var_os("PATH").unwrap()).current_dir(home);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

pub fn tailspan(home: &Path) -> Command {
    let binary = crate::value_of("--binary").unwrap_or_else(|| env!("CARGO_BIN_EXE_tailspan").into());
    isolated(std::path::absolute(binary).unwrap(), home)
}

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub time: Duration,
    pub peak_megabytes: f64,
}

pub struct Running {
    command: String,
    child: Child,
    began: Instant,
    peak: JoinHandle<f64>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let (began, child) =
            (Instant::now(), command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")));
        let id = child.id();
        // The kernel's high-water mark, as last seen before the process ended.
        let peak = thread::spawn(move || {
            std::iter::from_fn(|| megabytes(id, "VmHWM:").inspect(|_| thread::sleep(MEMORY_SAMPLES)))
                .fold(0.0, f64::max)
        });
        Self { command: format!("{command:?}"), child, began, peak }
    }

    pub fn wait(self) -> Cost {
        let command = self.command.clone();
        let (cost, status) = self.end();
        assert!(status.success(), "{command} ended with {status}");
        cost
    }

    pub fn end(mut self) -> (Cost, ExitStatus) {
        let status = self.child.wait().unwrap();
        (Cost { time: self.began.elapsed(), peak_megabytes: self.peak.join().unwrap() }, status)
    }

    /// The time is that until now.
    pub fn stop(self) -> Cost {
        let time = self.began.elapsed();
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        Cost { time, ..self.wait() }
    }

    pub fn resident_megabytes(&self) -> f64 {
        megabytes(self.child.id(), "VmRSS:").unwrap()
    }

    /// The processor time of all its threads.
    pub fn processor_time(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap();
        let statistics = threads.map(|thread| fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap());
        Duration::from_nanos(statistics.map(|line| line.split(' ').next().unwrap().parse::<u64>().unwrap()).sum())
    }
}

fn megabytes(process: u32, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes: f64 =
        status.lines().find_map(|line| line.strip_prefix(field))?.trim().trim_end_matches(" kB").parse().ok()?;
    Some(kibibytes * 1024.0 / 1e6)
}
