//! Signals. In `exec` they are the command's while it runs, and can stop `exec` itself after that.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitCode, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::emulate_default_handler;

const STOP_SIGNALS: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
const OTHER_SIGNALS: [i32; 5] = [SIGALRM, SIGCHLD, SIGUSR1, SIGUSR2, SIGWINCH];
/// A command that ends this soon after a signal was stopped by it, so `exec` is meant to stop too.
const REACTION_TIME: Duration = Duration::from_secs(30);
/// How long output is still read after `exec` was told to stop. The command's last lines may be on their way.
const READING_TIME: Duration = Duration::from_secs(3);
/// How long after that `exec` has to deliver its spans, before it ends whatever holds it up.
const EXIT_TIME: Duration = Duration::from_secs(10);
const STOP_CHECK: Duration = Duration::from_millis(200);

/// Sets `stop` at the first SIGINT or SIGTERM. A second one ends the process.
pub fn set_at_first_signal(stop: &Arc<AtomicBool>) -> io::Result<()> {
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, stop.clone())?;
        signal_hook::flag::register(signal, stop.clone())?;
    }
    Ok(())
}

/// Waits for a command, and passes signals on to it.
pub struct Supervisor {
    thread: JoinHandle<io::Result<ExitStatus>>,
    /// The signal for which the rest of the command's output is given up.
    stopped_by: Arc<OnceLock<i32>>,
}

impl Supervisor {
    /// Sets `ended` when the command has ended. Signals are caught only from here on, so that the command inherits
    /// those that were ignored, as under nohup.
    pub fn start(child: Child, ended: Arc<AtomicBool>) -> io::Result<Self> {
        let mut signals = SignalsInfo::<WithOrigin>::new(STOP_SIGNALS.into_iter().chain(OTHER_SIGNALS))?;
        let stopped_by = Arc::new(OnceLock::new());
        let stop = stopped_by.clone();
        let thread = thread::spawn(move || {
            let (status, last_signal) = forward_until_exit(child, &mut signals);
            ended.store(true, Ordering::Relaxed);
            thread::spawn(move || {
                let later = || signals.forever().map(|it| it.signal).find(|signal| STOP_SIGNALS.contains(signal));
                let Some(signal) = last_signal.or_else(later) else { return };
                thread::sleep(READING_TIME);
                _ = stop.set(signal);
                thread::sleep(EXIT_TIME);
                _ = emulate_default_handler(signal);
            });
            status
        });
        Ok(Self { thread, stopped_by })
    }

    /// Ends `output` at a signal. It may never end by itself: its reader can stall, and a process that the command
    /// left behind can print for ever.
    pub fn until_stopped<T: Send + 'static>(&self, output: Receiver<T>) -> Receiver<T> {
        let ((sender, receiver), stopped_by) = (sync_channel(1), self.stopped_by.clone());
        thread::spawn(move || {
            while stopped_by.get().is_none() {
                match output.recv_timeout(STOP_CHECK).map(|chunk| sender.send(chunk)) {
                    Ok(Ok(())) | Err(RecvTimeoutError::Timeout) => {}
                    Ok(Err(_)) | Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        });
        receiver
    }

    /// How the command ended. One that succeeded counts as killed if a signal cut its output short.
    pub fn wait(self) -> anyhow::Result<ExitStatus> {
        let status = self.thread.join().ok().context("lost track of the command")??;
        Ok(self.stopped_by.get().filter(|_| status.success()).map_or(status, |signal| ExitStatus::from_raw(*signal)))
    }
}

/// Gives the command's status, and the signal that stopped it, if one did.
fn forward_until_exit(
    mut child: Child,
    signals: &mut SignalsInfo<WithOrigin>,
) -> (io::Result<ExitStatus>, Option<i32>) {
    let mut last: Option<(i32, Instant)> = None;
    loop {
        if let Some(status) = child.try_wait().transpose() {
            return (status, last.filter(|(_, time)| time.elapsed() < REACTION_TIME).map(|(signal, _)| signal));
        }
        for received in signals.wait().filter(|received| received.signal != SIGCHLD) {
            if STOP_SIGNALS.contains(&received.signal) {
                last = Some((received.signal, Instant::now()));
            }
            // A terminal sends Ctrl-C to the command as well, and an agent takes a second one as "quit now".
            // macOS does not say that a signal is the kernel's, only that no process sent it.
            let from_keyboard = received.process.is_none() && matches!(received.signal, SIGINT | SIGQUIT);
            if let Some(signal) = Signal::from_named_raw(received.signal).filter(|_| !from_keyboard) {
                _ = kill_process(Pid::from_child(&child), signal);
            }
        }
    }
}

/// A command that a signal killed is reported by dying of the same signal.
pub fn end_like(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        _ = emulate_default_handler(signal);
    }
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}
