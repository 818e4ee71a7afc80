//! A pseudo-terminal, and an emulator of the few sequences that `show` may send it. Any other fails the test.

use std::ffi::{c_char, c_int, c_void};
use std::fs::File;
use std::io::Read;
use std::os::fd::{FromRawFd, OwnedFd};
use std::process::{Child, Command};
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, Signal, kill_process};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::support::wait_until;

unsafe extern "C" {
    fn openpty(
        ours: *mut c_int,
        theirs: *mut c_int,
        name: *mut c_char,
        modes: *const c_void,
        size: *const c_void,
    ) -> c_int;
}

pub struct Terminal {
    child: Child,
    device: File,
    bytes: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    pub fn run(mut command: Command, columns: u16, rows: u16) -> Self {
        let (mut ours, mut theirs) = (0, 0);
        // SAFETY: the pointers are valid or null, and on success both descriptors are new and ours alone.
        let (device, theirs) = unsafe {
            assert_eq!(openpty(&mut ours, &mut theirs, null_mut(), null(), null()), 0);
            (File::from_raw_fd(ours), OwnedFd::from_raw_fd(theirs))
        };
        set_size(&device, columns, rows);
        command.env("TERM", "xterm-256color").stdout(theirs.try_clone().unwrap()).stderr(theirs);
        let terminal = Self { child: command.spawn().unwrap(), device, bytes: Arc::default() };
        let (mut device, bytes) = (terminal.device.try_clone().unwrap(), terminal.bytes.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 1 << 16];
            while let Ok(length @ 1..) = device.read(&mut buffer) {
                bytes.lock().unwrap().extend(&buffer[..length]);
            }
        });
        terminal
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        set_size(&self.device, columns, rows);
    }

    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }

    /// The first picture of which `holds` is true, and that is not in the middle of being drawn.
    #[track_caller]
    pub fn wait_for(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        let mut picture = None;
        wait_until(what, || {
            picture = emulate(&self.raw()).filter(|picture| holds(picture));
            picture.is_some()
        });
        picture.unwrap()
    }

    /// Whether it then ends with success.
    pub fn interrupt(&mut self) -> bool {
        kill_process(Pid::from_child(&self.child), Signal::INT).unwrap();
        self.child.wait().unwrap().success()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn set_size(device: &File, columns: u16, rows: u16) {
    tcsetwinsize(device, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}

/// All that stands on the screen and above it; `None` while a sequence is unfinished or a mode is left set.
fn emulate(raw: &str) -> Option<String> {
    let (mut lines, mut row, mut column, mut wraps) = (vec![Vec::new()], 0usize, 0, true);
    let mut chars = raw.chars();
    while let Some(c) = chars.next() {
        match c {
            '\r' => column = 0,
            '\n' => {
                row += 1;
                lines.resize(lines.len().max(row + 1), Vec::new());
            }
            '\x1b' => {
                let (sequence, rest) = chars.as_str().split_at(chars.as_str().find(char::is_alphabetic)? + 1);
                match sequence {
                    "[K" => lines[row].truncate(column),
                    "[J" => {
                        lines[row].truncate(column);
                        lines.truncate(row + 1);
                    }
                    "[?7l" | "[?7h" => wraps = sequence.ends_with('h'),
                    _ if sequence.ends_with('A') => row -= sequence[1..sequence.len() - 1].parse::<usize>().unwrap(),
                    _ => assert!(sequence.ends_with('m'), "unexpected sequence {sequence:?}"),
                }
                chars = rest.chars();
            }
            _ => {
                let line = &mut lines[row];
                line.resize(line.len().max(column + 1), ' ');
                line[column] = c;
                column += 1;
            }
        }
    }
    wraps.then(|| lines.iter().map(String::from_iter).collect::<Vec<_>>().join("\n"))
}
