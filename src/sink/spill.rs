//! OTLP/JSON files in the state directory, for spans that could not be delivered. `tailspan export` sends them on.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::otlp::{FileWriter, Payload};
use crate::state::create_private_folder;
use crate::time::Time;

/// A file that is made when it is first written.
#[derive(Debug)]
pub struct Spill {
    path: PathBuf,
    writing: Mutex<()>,
}

impl Spill {
    /// Where a daemon puts the spans that the receiver refused.
    pub fn set_aside(state: &Path) -> Self {
        Self { path: state.join("set-aside.jsonl"), writing: Mutex::new(()) }
    }

    pub fn undelivered_folder(state: &Path) -> PathBuf {
        state.join("undelivered")
    }

    /// A file of this process's own, since many can run at once and none takes a lock.
    pub fn undelivered(state: &Path) -> Self {
        let name = format!("{}-{:08x}.jsonl", Time::now().timestamp().strftime("%Y%m%dT%H%M%SZ"), fastrand::u32(..));
        Self { path: Self::undelivered_folder(state).join(name), writing: Mutex::new(()) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn write(&self, payload: &Payload) -> io::Result<()> {
        let _writing = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        self.path.parent().map_or(Ok(()), create_private_folder)?;
        // Opened each time, since the user may have sent it on and removed it.
        FileWriter::open(&self.path, true)?.write(payload)
    }
}
