//! A folder `logs`, a state directory and a receiver, for one daemon at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::support::daemon::Daemon;
use crate::support::receiver::{Answer, Receiver};
use crate::support::spans::{Span, by_id};
use crate::support::{Scratch, run, wait_until};

pub struct Rig {
    pub scratch: Scratch,
    pub receiver: Receiver,
}

impl Rig {
    pub fn new() -> Self {
        Self { scratch: Scratch::new(), receiver: Receiver::start() }
    }

    /// `watch` or `check`, with this rig's state and receiver.
    pub fn command(&self, name: &str, arguments: &[&str]) -> Command {
        let mut command = self.scratch.tailspan([name, "--state-dir", "state", "--endpoint", &self.receiver.url()]);
        command.args(arguments);
        command
    }

    #[track_caller]
    pub fn watch(&self, arguments: &[&str]) -> Daemon {
        Daemon::start(&mut self.command("watch", arguments))
    }

    /// As [`Self::watch`], under the shell's `ulimit` with these options.
    #[track_caller]
    pub fn watch_under(&self, limit: &str, arguments: &[&str]) -> Daemon {
        let (watch, mut shell) = (self.command("watch", arguments), Command::new("/bin/sh"));
        shell.args(["-c", &format!(r#"ulimit {limit} && exec "$0" "$@""#)]);
        shell.arg(watch.get_program()).args(watch.get_args());
        Daemon::start(shell.env_clear().current_dir(self.scratch.path("")).stdin(Stdio::null()))
    }

    /// Reads what is left, ends what is open, and gives all that has been received.
    #[allow(dead_code, reason = "another test crate uses it")]
    #[track_caller]
    pub fn finish(&self, path: &str) -> Vec<Span> {
        self.watch(&[path, "--close-on-exit", "--shutdown-timeout", "1m"]).stop();
        self.receiver.spans()
    }

    pub fn answer(&self, status: u16) {
        self.receiver.behave(move |_| Answer::status(status));
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.scratch.path(from), self.scratch.path(to)).unwrap();
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.scratch.path(name)).unwrap();
    }

    pub fn copy_and_truncate(&self, from: &str, to: &str) {
        fs::copy(self.scratch.path(from), self.scratch.path(to)).unwrap();
        self.scratch.write(from, "");
    }

    /// `null` until there is a state.
    pub fn status(&self) -> Value {
        let status = run(&mut self.scratch.tailspan(["status", "--state-dir", "state", "--json"]));
        if status.code == Some(0) { serde_json::from_str(&status.stdout).unwrap() } else { Value::Null }
    }

    #[track_caller]
    pub fn wait_for_status(&self, key: &str, value: u64) {
        wait_until(&format!("status gives {value} for {key}"), || self.status()[key] == value);
    }

    /// Waits until the saved positions cover all that the known files hold.
    #[track_caller]
    pub fn wait_until_saved(&self, files: usize) {
        wait_until("all is read and saved", || {
            let status = self.status();
            status["files"].as_array().is_some_and(|known| known.len() == files) && status["unread_bytes"] == 0
        });
    }

    /// The conversation of each root that was received, duplicates included, in alphabetical order.
    pub fn runs(&self) -> Vec<String> {
        let roots = self.receiver.spans().into_iter().filter(Span::is_root);
        let mut runs: Vec<String> = roots.map(|root| conversation(&root).to_owned()).collect();
        runs.sort();
        runs
    }

    #[track_caller]
    pub fn wait_for_run(&self, name: &str) {
        wait_until(&format!("run {name} is received"), || self.runs().iter().any(|run| run == name));
    }

    #[track_caller]
    pub fn wait_for_spans(&self, count: usize) {
        let (mut requests, mut ids) = (0, BTreeSet::new());
        wait_until(&format!("{count} spans are received"), || {
            let received = self.receiver.received();
            ids.extend(received[requests..].iter().flat_map(|request| request.spans()).map(|span| span.id));
            requests = received.len();
            ids.len() >= count
        });
    }
}

pub fn conversation(span: &Span) -> &str {
    span.text("gen_ai.conversation.id").unwrap()
}

pub fn age(path: &Path, by: Duration) {
    File::open(path).unwrap().set_modified(SystemTime::now() - by).unwrap();
}

/// The same set of spans, and any duplicate is identical. Times count unless the input records none.
#[track_caller]
pub fn assert_same_spans(received: Vec<Span>, expected: Vec<Span>) {
    let (received, expected) = (comparable(received), comparable(expected));
    let describe = |span: &Span| format!("{} in {}", span.name, conversation(span));
    let only_in = |these: &BTreeMap<_, Span>, those: &BTreeMap<_, Span>| -> Vec<String> {
        these.iter().filter(|(id, _)| !those.contains_key(*id)).map(|(_, span)| describe(span)).collect()
    };
    let (lost, extra) = (only_in(&expected, &received), only_in(&received, &expected));
    assert!(lost.is_empty() && extra.is_empty(), "lost: {lost:#?}\nextra: {extra:#?}");
    assert!(!expected.is_empty());
    for (received, expected) in received.values().zip(expected.values()) {
        assert_eq!(received, expected, "{} differs", describe(expected));
    }
}

fn comparable(spans: Vec<Span>) -> BTreeMap<(String, String), Span> {
    const SOURCE: &str = "tailspan.time.source";
    let untimed = spans.iter().filter(|span| span.text(SOURCE).is_some_and(|source| source != "recorded"));
    let untimed: BTreeSet<String> = untimed.map(|root| root.trace.clone()).collect();
    let mut spans = by_id(spans);
    for span in spans.values_mut().filter(|span| untimed.contains(&span.trace)) {
        (span.start, span.end) = (0, 0);
        span.attributes.remove(SOURCE);
        span.events.iter_mut().for_each(|event| event.time = 0);
    }
    spans
}
