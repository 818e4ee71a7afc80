//! Talks to the binary while it runs.

use std::io::Read;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::Outcome;

/// Starts it with pipes on all three streams.
pub fn start(command: &mut Command) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Waits until just these bytes have come on its standard output.
#[track_caller]
pub fn expect_output(child: &mut Child, expected: &str) {
    let mut found = vec![0; expected.len()];
    child.stdout.as_mut().unwrap().read_exact(&mut found).unwrap();
    assert_eq!(String::from_utf8_lossy(&found), expected);
}

pub fn send(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

/// Closes its standard input, unless that was taken, and waits for its end.
pub fn finish(child: Child) -> Outcome {
    child.wait_with_output().unwrap().into()
}
