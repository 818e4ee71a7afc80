//! OTLP/JSON in a file or on standard output, one request a line.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use super::Payload;
use crate::source::pipe::standard_output;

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
            return Ok(Self { file: standard_output()?, is_regular: false });
        }
        let file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        let is_regular = file.metadata()?.is_file();
        if is_regular {
            file.set_len(if append { without_torn_request(&File::open(path)?)? } else { 0 })?;
        }
        Ok(Self { file, is_regular })
    }

    pub fn write(&self, payload: &Payload) -> io::Result<()> {
        let before = if self.is_regular { Some(self.file.metadata()?.len()) } else { None };
        (&self.file).write_all(&payload.json_line()?).inspect_err(|_| {
            if let Some(length) = before {
                _ = self.file.set_len(length);
            }
        })
    }
}

/// The file's length without the half of a request that a crash left at its end. That request is still to be sent.
fn without_torn_request(file: &File) -> io::Result<u64> {
    const OPENING: &[u8] = br#"{"resourceSpans""#;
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
