//! A watched folder with a backend and a webhook beside it, and the daemons that run there.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, SystemTime};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::receiver::{Receiver, Request};
use crate::support::spans::Span;
use crate::support::{self, Outcome, PATIENCE, Scratch, run, wait_until};

/// The part of the webhook's URL that nobody may learn.
pub const SECRET: &str = "T0-s3cr3t-hook";

pub struct Site {
    pub scratch: Scratch,
    pub backend: Receiver,
    pub webhook: Receiver,
}

impl Site {
    pub fn new() -> Self {
        let scratch = Scratch::new();
        fs::create_dir(scratch.path("in")).unwrap();
        Self { scratch, backend: Receiver::start(), webhook: Receiver::start() }
    }

    pub fn append(&self, name: &str, lines: impl AsRef<[u8]>) {
        self.scratch.append(&format!("in/{name}.jsonl"), lines);
    }

    pub fn replay(&self, recording: &str) {
        self.append(recording, fs::read(support::stream(recording)).unwrap());
    }

    /// Makes a file look as if it was last written an hour ago.
    pub fn age(&self, name: &str) {
        let file = File::options().write(true).open(self.scratch.path(&format!("in/{name}.jsonl"))).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    }

    pub fn command(&self, name: &str) -> Command {
        let mut command = self.scratch.tailspan([name, "--state-dir", "state", "--endpoint", &self.backend.url()]);
        command.env("TAILSPAN_ALERT_WEBHOOK", format!("{}/hooks/{SECRET}?key={SECRET}", self.webhook.url()));
        command
    }

    pub fn export(&self, input: &Path, flags: &[&str]) -> Outcome {
        run(self.command("export").args(flags).arg(input))
    }

    pub fn watch(&self, flags: &[&str]) -> Daemon {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut command = self.command("watch");
        command.args(["in", "--listen", "127.0.0.1:0"]).args(flags).stderr(log.reopen().unwrap());
        let mut daemon = Daemon {
            child: command.stdout(std::process::Stdio::piped()).spawn().unwrap(),
            log,
            address: String::new(),
        };
        wait_until("the daemon names its address", || {
            let log = daemon.log();
            let address = log.split_once("/readyz on http://").and_then(|(_, rest)| rest.split_once('\n'));
            address.map(|(address, _)| daemon.address = address.to_owned()).is_some()
        });
        wait_until("the daemon is ready", || daemon.get("/readyz").0 == 200);
        daemon
    }

    pub fn alerts(&self) -> Vec<Value> {
        self.webhook.received().iter().map(Request::json).collect()
    }

    #[track_caller]
    pub fn wait_for_alerts(&self, count: usize) -> Vec<Value> {
        wait_until("the alerts have come", || self.webhook.received().len() >= count);
        self.alerts()
    }

    #[track_caller]
    pub fn wait_for_runs(&self, count: usize) {
        wait_until("the runs have come", || self.backend.spans().iter().filter(|span| span.is_root()).count() >= count);
    }

    /// The span of this name, once the backend has it.
    #[track_caller]
    pub fn backend_span(&self, name: &str) -> Span {
        let find = || self.backend.spans().into_iter().find(|span| span.name == name);
        wait_until(name, || find().is_some());
        find().unwrap()
    }

    /// What `tailspan status --json` says.
    pub fn status(&self) -> Value {
        let status = run(&mut self.scratch.tailspan(["status", "--json", "--state-dir", "state"])).expect_code(0);
        serde_json::from_str(&status.stdout).unwrap()
    }
}

/// Dropping it kills it. Nobody reads its standard output.
pub struct Daemon {
    child: Child,
    log: tempfile::NamedTempFile,
    pub address: String,
}

impl Daemon {
    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    /// The status and the body.
    pub fn get(&self, path: &str) -> (u16, String) {
        let (mut stream, mut reply) = (TcpStream::connect(&self.address).unwrap(), String::new());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
    }

    /// Each series as it is written, without the `tailspan_` before it.
    pub fn metrics(&self) -> BTreeMap<String, f64> {
        let (status, body) = self.get("/metrics");
        assert_eq!(status, 200);
        let samples = body.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
        samples
            .map(|(series, value)| (series.strip_prefix("tailspan_").unwrap().to_owned(), value.parse().unwrap()))
            .collect()
    }

    /// The series whose names start so.
    pub fn family(&self, prefix: &str) -> BTreeMap<String, f64> {
        self.metrics().into_iter().filter(|(series, _)| series.starts_with(prefix)).collect()
    }

    #[track_caller]
    pub fn wait_for(&self, series: &str, value: usize) {
        wait_until(&format!("{series} is {value}"), || self.metrics().get(series) == Some(&(value as f64)));
    }

    /// Stops it cleanly, so that all it was going to send has been sent. Gives its log.
    pub fn stop(mut self) -> String {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        assert!(self.child.wait().unwrap().success(), "{}", self.log());
        self.log()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

pub fn kinds(alerts: &[Value]) -> Vec<&str> {
    let mut kinds: Vec<&str> = alerts.iter().map(|alert| alert["kind"].as_str().unwrap()).collect();
    kinds.sort();
    kinds
}
