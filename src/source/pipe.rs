//! Reads a pipe on a thread of its own, so that whoever writes to it never waits for tracing.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

const CHUNK_BYTES: usize = 64 << 10;
const MAX_CHUNKS: usize = 128;
const STOP_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
/// How long a pipe may be silent after `stop`. A command's children can still be writing, or hold it open for ever.
const SILENCE_AFTER_STOP: Duration = Duration::from_secs(2);
/// How long a pipe is read after its reader has gone, so that a run that was written whole is traced whole.
const DRAIN_TIME: Duration = Duration::from_millis(100);

/// What follows when nobody reads standard output any more.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnClosedOutput {
    ReadOn,
    /// The writer learns of it, as it would without us.
    ClosePipe,
}

/// Passes a pipe's bytes on to standard output.
pub struct Tee {
    output: Option<File>,
    on_closed_output: OnClosedOutput,
    close_at: Option<Instant>,
    /// Set when bytes that were still wanted could not be written. That has been reported.
    pub failed: Arc<AtomicBool>,
}

impl Tee {
    pub fn new(on_closed_output: OnClosedOutput) -> io::Result<Self> {
        Ok(Self { output: Some(standard_output()?), on_closed_output, close_at: None, failed: Arc::default() })
    }

    fn write(&mut self, bytes: &[u8]) {
        let Some(Err(error)) = self.output.as_mut().map(|output| write_all(output, bytes)) else { return };
        self.output = None;
        if error.kind() != io::ErrorKind::BrokenPipe {
            tracing::error!("cannot write to standard output: {error}; the rest is traced, but not passed on");
            self.failed.store(true, Ordering::Relaxed);
        } else if self.on_closed_output == OnClosedOutput::ClosePipe {
            self.close_at = Some(Instant::now() + DRAIN_TIME);
        }
    }

    fn closes_pipe(&self) -> bool {
        self.close_at.is_some_and(|time| time <= Instant::now())
    }
}

/// Gives the pipe's bytes as they come, after writing them to `tee`. It ends at the end of the pipe, or once `stop`
/// is set and the pipe stays silent.
pub fn read_in_thread(mut pipe: File, mut tee: Option<Tee>, stop: Arc<AtomicBool>) -> Receiver<io::Result<Vec<u8>>> {
    let (chunks, receiver) = sync_channel(MAX_CHUNKS);
    thread::spawn(move || {
        let (mut buffer, mut silent_since) = (vec![0; CHUNK_BYTES], None);
        while !tee.as_ref().is_some_and(Tee::closes_pipe) {
            let stopping = stop.load(Ordering::Relaxed);
            match poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Some(&STOP_CHECK)) {
                Ok(0) if stopping && silent_since.get_or_insert_with(Instant::now).elapsed() >= SILENCE_AFTER_STOP => {
                    return;
                }
                Ok(0) | Err(rustix::io::Errno::INTR) => continue,
                _ => silent_since = None,
            }
            let chunk = match pipe.read(&mut buffer) {
                Ok(0) => return,
                Ok(length) => &buffer[..length],
                Err(error) if matches!(error.kind(), io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock) => {
                    continue;
                }
                Err(error) => return drop(chunks.send(Err(error))),
            };
            if let Some(tee) = &mut tee {
                tee.write(chunk);
            }
            // The agent's output goes on even if tracing has stopped.
            if chunks.send(Ok(chunk.to_vec())).is_err() && tee.is_none() {
                return;
            }
        }
    });
    receiver
}

/// Node programs leave the descriptors that they share in non-blocking mode.
fn write_all(file: &mut File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(length) => bytes = &bytes[length..],
            Err(error) if matches!(error.kind(), io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock) => {
                _ = poll(&mut [PollFd::new(file, PollFlags::OUT)], None);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Standard input, or something else that can be read only once, such as what `<(command)` stands for.
pub fn is_pipe(path: &Path) -> bool {
    path == Path::new("-") || path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

pub fn open(path: &Path) -> io::Result<File> {
    if path == Path::new("-") { Ok(io::stdin().as_fd().try_clone_to_owned()?.into()) } else { File::open(path) }
}

/// Standard output without the buffer that Rust puts on it.
fn standard_output() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}
