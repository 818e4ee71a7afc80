//! Keeps a test from waiting for ever, wherever it waits.

use std::io::Write;
use std::process::Command;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Once};
use std::time::Duration;
use std::{env, fs, process, thread};

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT};

use super::PATIENCE;

/// Unless it is dropped in time, this kills the processes that its test started, which fails the test. If the test
/// still does not end, all tests do.
pub struct Deadline(Sender<()>);

impl Deadline {
    pub fn start() -> Self {
        // The one test that can be asked for more rounds needs more time for them.
        let rounds = env::var("FAULT_KILLS").map_or(0, |kills| kills.parse().unwrap());
        let limit = 5 * PATIENCE + Duration::from_secs(5 * rounds);
        let test = thread::current().name().unwrap_or("a test").to_owned();
        let children = fs::canonicalize("/proc/thread-self").unwrap_or_default().join("children");
        let (sender, dropped) = channel();
        thread::spawn(move || {
            if dropped.recv_timeout(limit) != Err(RecvTimeoutError::Timeout) {
                return;
            }
            // `eprintln!` would be captured, and lost at the exit below.
            _ = writeln!(std::io::stderr(), "{test} has not ended after {limit:?}");
            let children = fs::read_to_string(children).unwrap_or_default();
            for child in children.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)) {
                _ = kill_process(child, Signal::KILL);
            }
            if dropped.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                process::exit(101);
            }
        });
        Self(sender)
    }
}

/// A background job ignores SIGINT and SIGQUIT, and nohup SIGHUP. Commands inherit that, and a shell cannot trap such
/// a signal. One that is caught is not inherited, so this catches them and does nothing.
pub fn pass_on_no_ignored_signals() {
    static DONE: Once = Once::new();
    DONE.call_once(|| {
        for signal in [SIGHUP, SIGINT, SIGQUIT] {
            let script = format!("trap 'exit 1' {signal}; kill -{signal} $$");
            if Command::new("/bin/sh").args(["-c", &script]).status().unwrap().success() {
                signal_hook::flag::register(signal, Arc::default()).unwrap();
            }
        }
    });
}
