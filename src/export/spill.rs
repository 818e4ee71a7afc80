//! OTLP/JSON files in the state directory, for spans that could not be delivered. `tailspan export` sends them on.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::otlp::{FileWriter, Payload};
use crate::model::time::Time;
use crate::store::create_private_folder;

/// A file that is made when it is first written.
#[derive(Debug)]
pub struct Spill {
    path: PathBuf,
    /// In bytes. A receiver that refuses everything must not fill the disk.
    limit: u64,
    writing: Mutex<()>,
}

impl Spill {
    /// Where a daemon puts the spans that the receiver refused.
    pub fn set_aside(state: &Path) -> Self {
        Self { path: state.join("set-aside.jsonl"), limit: u64::MAX, writing: Mutex::new(()) }
    }

    pub fn undelivered_folder(state: &Path) -> PathBuf {
        state.join("undelivered")
    }

    /// A file of this process's own, since many can run at once and none takes a lock.
    pub fn undelivered(state: &Path) -> Self {
        let name = format!("{}-{:08x}.jsonl", Time::now().timestamp().strftime("%Y%m%dT%H%M%SZ"), fastrand::u32(..));
        Self { path: Self::undelivered_folder(state).join(name), limit: u64::MAX, writing: Mutex::new(()) }
    }

    pub fn limited_to(self, limit: u64) -> Self {
        Self { limit, ..self }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn write(&self, payload: &Payload) -> io::Result<()> {
        let _writing = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        if self.path.metadata().is_ok_and(|file| file.len() >= self.limit) {
            let (path, limit) = (self.path.display(), self.limit >> 20);
            return Err(io::Error::other(format!("{path} has reached its limit of {limit} MiB; move it away")));
        }
        self.path.parent().map_or(Ok(()), create_private_folder)?;
        // Opened each time, since the user may have sent it on and removed it.
        FileWriter::open(&self.path, true)?.write(payload)
    }
}
