//! A running `tailspan watch`, which is killed when its test ends.

use std::fs;
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::wait_until;

pub struct Daemon {
    child: Child,
    log: NamedTempFile,
}

impl Daemon {
    /// Returns at once, when the daemon may not even have opened its state.
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        Self { child: command.stderr(log.reopen().unwrap()).spawn().unwrap(), log }
    }

    /// Returns when it has its state and handles signals.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let daemon = Self::spawn(command);
        daemon.wait_for_log("watching ");
        daemon
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, words: &str) {
        wait_until(&format!("the log says `{words}`"), || self.log().contains(words));
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_until("the daemon exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    /// A clean stop. Gives the log.
    #[track_caller]
    pub fn stop(mut self) -> String {
        self.signal(Signal::TERM);
        assert_eq!(self.wait().code(), Some(0));
        self.log()
    }

    /// SIGKILL, for a daemon that must still be running.
    #[track_caller]
    pub fn kill(mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "the daemon exited by itself");
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("the end of the daemon's log:\n{}", lines[lines.len().saturating_sub(30)..].join("\n"));
        }
    }
}
