//! OTLP/JSON in a file or on standard output, one request a line.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

const OPENING: &[u8] = br#"{"resourceSpans""#;

#[derive(Debug)]
pub struct FileWriter {
    file: File,
    /// Whether half a line can be taken back.
    is_regular: bool,
}

impl FileWriter {
    /// `-` is standard output.
    pub fn open(path: &Path, append: bool) -> io::Result<Self> {
        if path == Path::new("-") {
            return Ok(Self { file: io::stdout().as_fd().try_clone_to_owned()?.into(), is_regular: false });
        }
        let file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        let is_regular = file.metadata()?.is_file();
        if is_regular {
            locked(&file, || file.set_len(if append { without_torn_request(&File::open(path)?)? } else { 0 }))?;
        }
        Ok(Self { file, is_regular })
    }

    /// Whether a file is empty or opens with a request.
    pub fn could_have_written(path: &Path) -> bool {
        let mut opening = [0; OPENING.len()];
        File::open(path)
            .and_then(|file| file.read_at(&mut opening, 0))
            .is_ok_and(|read| OPENING.starts_with(&opening[..read]))
    }

    pub fn write(&self, lines: &[u8]) -> io::Result<()> {
        if !self.is_regular {
            return (&self.file).write_all(lines);
        }
        locked(&self.file, || {
            let before = self.file.metadata()?.len();
            (&self.file).write_all(lines).inspect_err(|_| _ = self.file.set_len(before))
        })
    }
}

/// Several processes can append to one file, and none may cut what another is writing.
fn locked(file: &File, change: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    // A file system that has no locks still serves one writer.
    _ = file.lock();
    let outcome = change();
    _ = file.unlock();
    outcome
}

/// The file's length without the half of a request that a crash left at its end. That request is still to be sent.
fn without_torn_request(file: &File) -> io::Result<u64> {
    const LONGEST_REQUEST: u64 = 16 << 20;
    let length = file.metadata()?.len();
    let mut last = [b'\n'];
    file.read_at(&mut last, length.saturating_sub(1))?;
    if last == *b"\n" {
        return Ok(length);
    }
    let mut tail = vec![0; length.min(LONGEST_REQUEST) as usize];
    let from = length - tail.len() as u64;
    file.read_exact_at(&mut tail, from)?;
    let torn = tail.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    let is_ours = torn.starts_with(OPENING) || OPENING.starts_with(torn);
    Ok(if is_ours { length - torn.len() as u64 } else { length })
}
