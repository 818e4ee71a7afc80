//! What the tests of the binary share.

#![allow(dead_code, reason = "each test crate uses a part")]

pub mod daemon;
mod deadline;
pub mod receiver;
pub mod script;
pub mod spans;
pub mod template;

use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use deadline::Deadline;
use spans::Span;

/// Long enough for a busy machine. No test measures time with it.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(path)
}

pub fn stream(recording: &str) -> PathBuf {
    fixture(&format!("recordings/{recording}/stream.jsonl"))
}

pub fn transcripts(recording: &str) -> PathBuf {
    fixture(&format!("recordings/{recording}/transcripts"))
}

/// The names of all recordings, in order.
pub fn recordings() -> Vec<String> {
    let folders =
        fs::read_dir(fixture("recordings")).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_dir());
    let mut names: Vec<String> = folders.map(|entry| entry.file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// A folder of a test's own, which is also the home of what it runs. It gives the test its deadline.
pub struct Scratch(tempfile::TempDir, Deadline);

impl Scratch {
    pub fn new() -> Self {
        deadline::pass_on_no_ignored_signals();
        Self(tempfile::tempdir().unwrap(), Deadline::start())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    }

    pub fn append(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        OpenOptions::new().append(true).create(true).open(&path).unwrap().write_all(bytes.as_ref()).unwrap();
        path
    }

    /// The binary, run in this folder with none of the caller's variables.
    pub fn tailspan(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tailspan"));
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.path("home"))
            .env("TZ", "UTC");
        command.args(arguments).current_dir(self.0.path()).stdin(Stdio::null());
        command
    }
}

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Outcome {
    #[track_caller]
    pub fn expect_code(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "standard error: {}", self.stderr);
        self
    }
}

pub fn run(command: &mut Command) -> Outcome {
    command.output().unwrap().into()
}

/// The spans of a plain, successful `export`.
#[track_caller]
pub fn export(input: &Path, flags: &[&str]) -> Vec<Span> {
    spans::from_lines(
        &run(Scratch::new().tailspan(["export", "--output", "-"]).args(flags).arg(input)).expect_code(0).stdout,
    )
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The recordings of the terminal UI, each with its `transcripts` and the runs and alerts that are due.
pub fn interactive_recordings() -> Vec<PathBuf> {
    let entries = std::fs::read_dir(fixture("interactive")).unwrap();
    let mut folders: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    folders.sort();
    folders
}
