//! Reads a pipe on a thread of its own, so that whoever writes to it never waits for tracing.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

const CHUNK_BYTES: usize = 64 << 10;
const MAX_CHUNKS: usize = 128;
const STOP_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// Gives the pipe's bytes as they come, after writing them to `copy`. It ends at the end of the pipe, when
/// `copy` is closed, or once `stop` is set and the pipe is dry: a writer's children may hold it open for ever.
pub fn pump(mut pipe: File, mut copy: Option<File>, stop: Arc<AtomicBool>) -> Receiver<io::Result<Vec<u8>>> {
    let (chunks, receiver) = sync_channel(MAX_CHUNKS);
    thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let stopping = stop.load(Ordering::Relaxed);
            match poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Some(&STOP_CHECK)) {
                Ok(0) if stopping => return,
                Ok(0) | Err(rustix::io::Errno::INTR) => continue,
                _ => {}
            }
            let chunk = match pipe.read(&mut buffer) {
                Ok(0) => return,
                Ok(length) => &buffer[..length],
                Err(error) if matches!(error.kind(), io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock) => {
                    continue;
                }
                Err(error) => return drop(chunks.send(Err(error))),
            };
            let copied = copy.as_mut().is_none_or(|copy| write_all(copy, chunk).is_ok());
            // The agent's output goes on even if tracing has stopped.
            if chunks.send(Ok(chunk.to_vec())).is_err() && copy.is_none() || !copied {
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
pub fn standard_output() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}
