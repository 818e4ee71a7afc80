//! Files in the state directory for spans and alerts that could not be delivered. `tailspan export` sends them on.

use std::fs::{DirBuilder, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::Context;

use super::Payload;
use super::Signal;
use super::alert::Alert;
use super::otlp::FileWriter;
use crate::model::time::Time;

const ALERTS_SUFFIX: &str = ".alerts.jsonl";

/// A file of OTLP/JSON, and one of alerts beside it. Each is made when it is first written.
#[derive(Debug)]
pub struct DeadLetterFile {
    folder: PathBuf,
    stem: String,
    /// In bytes. A receiver that refuses everything must not fill the disk.
    limit: u64,
    writing: Mutex<()>,
}

impl DeadLetterFile {
    fn new(folder: PathBuf, stem: String) -> Self {
        Self { folder, stem, limit: u64::MAX, writing: Mutex::new(()) }
    }

    /// Where a daemon puts what a receiver refused.
    pub fn set_aside(state: &Path) -> Self {
        Self::new(state.to_owned(), "set-aside".to_owned())
    }

    pub fn undelivered_folder(state: &Path) -> PathBuf {
        state.join("undelivered")
    }

    /// A file of this process's own, since many can run at once and none takes a lock.
    pub fn undelivered(state: &Path) -> Self {
        let stem = format!("{}-{:08x}", Time::now().timestamp().strftime("%Y%m%dT%H%M%SZ"), fastrand::u32(..));
        Self::new(Self::undelivered_folder(state), stem)
    }

    pub fn limited_to(self, limit: u64) -> Self {
        Self { limit, ..self }
    }

    pub fn path(&self, signal: Signal) -> PathBuf {
        self.folder.join([&*self.stem, if signal == Signal::Alerts { ALERTS_SUFFIX } else { ".jsonl" }].concat())
    }

    pub(super) fn write(&self, payload: &Payload) -> io::Result<()> {
        let _writing = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        let path = self.path(payload.signal());
        if path.metadata().is_ok_and(|file| file.len() >= self.limit) {
            let (path, limit) = (path.display(), self.limit >> 20);
            return Err(io::Error::other(format!("{path} has reached its limit of {limit} MiB; move it away")));
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        // Opened each time, since the user may have sent it on and removed it.
        FileWriter::open(&path, true)?.write(&payload.json_lines()?)
    }

    pub fn holds_alerts(path: &Path) -> bool {
        path.to_string_lossy().ends_with(ALERTS_SUFFIX) && path.is_file()
    }

    /// The alert on each line, or what is wrong with that line.
    pub fn read_alerts(path: &Path) -> anyhow::Result<impl Iterator<Item = anyhow::Result<Alert>>> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let lines = BufReader::new(file).split(b'\n').map_while(Result::ok).zip(1..);
        Ok(lines.map(move |(line, number)| {
            serde_json::from_slice(&line).with_context(|| format!("{}:{number}: this is no alert", path.display()))
        }))
    }
}
