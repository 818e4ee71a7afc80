//! The one retry loop. Each destination has a lane of its own, so that none waits on another.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::cargo::Cargo;
use super::otlp::{FileWriter, GrpcExporter, HttpExporter};
use super::reply::Reply;
use super::spill::Spill;
use super::webhook::Webhook;
use crate::log::Throttle;

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
const FIRST_BLOCKED_RETRY: Duration = Duration::from_secs(1);
const LONGEST_BLOCKED_RETRY: Duration = Duration::from_secs(15);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaneName {
    Endpoint,
    Output,
    Webhook,
}

impl LaneName {
    /// Its name in the outbox.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Endpoint => "endpoint",
            Self::Output => "output",
            Self::Webhook => "webhook",
        }
    }

    pub fn unit(self) -> &'static str {
        if self == Self::Webhook { "alerts" } else { "spans" }
    }
}

#[derive(Debug)]
pub enum Destination {
    Http(HttpExporter),
    Grpc(GrpcExporter),
    File(Arc<FileWriter>),
    Webhook(Webhook),
}

#[derive(Clone, Debug, Default)]
pub struct Health {
    pub delivered: u64,
    /// Dropped by the receiver, or refused and set aside.
    pub rejected: u64,
    pub set_aside: u64,
    pub failures: u64,
    pub last_error: Option<String>,
    /// Since the first attempt that failed after the last that got through.
    pub failing_since: Option<Instant>,
    pub blocked: bool,
    /// The receiver asked not to be tried before this.
    pub not_before: Option<Instant>,
    /// Whoever read standard output has gone.
    pub closed: bool,
    failure_warning: Throttle,
    rejection_warning: Throttle,
    owes_all_clear: bool,
}

#[derive(Debug)]
pub struct Lane {
    pub name: LaneName,
    /// The destination, as a log may show it.
    pub shown: String,
    destination: Destination,
    set_aside: Arc<Spill>,
    /// A command that reports at its end does not also log each failure.
    logs: bool,
    health: Mutex<Health>,
}

impl Lane {
    pub fn new(name: LaneName, shown: String, destination: Destination, set_aside: Arc<Spill>, logs: bool) -> Self {
        Self { name, shown, destination, set_aside, logs, health: Mutex::default() }
    }

    pub fn health(&self) -> MutexGuard<'_, Health> {
        self.health.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many requests it has out at once.
    pub fn width(&self) -> usize {
        if self.name == LaneName::Endpoint { 3 } else { 1 }
    }

    /// For when the process is about to end.
    pub fn hurry(&self) {
        if let Destination::Webhook(webhook) = &self.destination {
            webhook.hurry();
        }
    }

    /// Returns when all of `cargo` has been taken, rejected or set aside. It never gives up.
    pub async fn deliver(&self, cargo: Arc<Cargo>) {
        let mut pending = vec![cargo];
        let mut failures = 0;
        while let Some(cargo) = pending.pop() {
            loop {
                let Some(time) = self.health().not_before.filter(|time| *time > Instant::now()) else { break };
                tokio::time::sleep_until(time.into()).await;
            }
            let began = Instant::now();
            let reply = match (self.send(&cargo).await, &*cargo) {
                (Reply::Refused { why }, Cargo::Spans(payload)) => match payload.halves() {
                    Some(halves) => {
                        self.health().failures += 1;
                        pending.extend(halves.into_iter().rev().map(|half| Arc::new(Cargo::Spans(half))));
                        continue;
                    }
                    None => match self.set_aside.write(payload) {
                        Ok(()) => Reply::Refused { why },
                        Err(error) => Reply::Blocked { why: format!("{why}, and cannot set the span aside: {error}") },
                    },
                },
                (reply, _) => reply,
            };
            let (first, longest) = match &reply {
                Reply::Transient { .. } => (FIRST_RETRY, LONGEST_RETRY),
                Reply::Blocked { .. } => (FIRST_BLOCKED_RETRY, LONGEST_BLOCKED_RETRY),
                _ => {
                    self.note_answer(&reply, &cargo);
                    failures = 0;
                    continue;
                }
            };
            self.note_failure(&reply, began);
            pending.push(cargo);
            tokio::time::sleep((first * (1 << failures.min(8))).min(longest).mul_f64(0.5 + fastrand::f64() / 2.0))
                .await;
            failures += 1;
        }
    }

    /// One attempt.
    pub async fn send(&self, cargo: &Arc<Cargo>) -> Reply {
        match (&self.destination, &**cargo) {
            (Destination::Http(exporter), Cargo::Spans(payload)) => exporter.send(payload).await,
            (Destination::Grpc(exporter), Cargo::Spans(payload)) => exporter.send(payload).await,
            (Destination::File(writer), Cargo::Spans(_)) => write(writer.clone(), cargo.clone()).await.map_or_else(
                |error| {
                    self.health().closed = error.kind() == io::ErrorKind::BrokenPipe;
                    Reply::Blocked { why: error.to_string() }
                },
                |()| Reply::Accepted,
            ),
            (Destination::Webhook(webhook), Cargo::Alert(alert)) => webhook.send(alert).await,
            _ => Reply::Refused { why: "this destination takes no such thing".to_owned() },
        }
    }

    fn note_answer(&self, reply: &Reply, cargo: &Cargo) {
        let (mut health, count) = (self.health(), cargo.count());
        let (shown, unit) = (&self.shown, self.name.unit());
        let (rejected, problem) = match reply {
            Reply::PartlyRejected { count: rejected, why } => {
                (count.min(*rejected), Some(format!("{shown} rejected {rejected} of {count} {unit}: {why}")))
            }
            Reply::Refused { why } if self.name == LaneName::Webhook => {
                (count, Some(format!("{shown} refused an alert, which is dropped: {why}")))
            }
            Reply::Refused { why } => {
                health.set_aside += count;
                (
                    count,
                    Some(format!(
                        "{shown} refused a span, which is set aside in {}: {why}",
                        self.set_aside.path().display()
                    )),
                )
            }
            _ => (0, None),
        };
        health.delivered += count - rejected;
        health.rejected += rejected;
        (health.failing_since, health.blocked) = (None, false);
        if std::mem::take(&mut health.owes_all_clear) {
            tracing::info!("{shown} is taking {unit} again");
        }
        if let Some(problem) = problem {
            if self.logs && health.rejection_warning.is_due() {
                tracing::warn!("{problem}");
            }
            health.last_error = Some(problem);
        }
    }

    fn note_failure(&self, reply: &Reply, began: Instant) {
        let mut health = self.health();
        let problem =
            format!("cannot deliver {} to {}: {}", self.name.unit(), self.shown, reply.problem().unwrap_or_default());
        let blocked = matches!(reply, Reply::Blocked { .. });
        if let Reply::Transient { retry_after: Some(delay), .. } = reply {
            health.not_before = Some(Instant::now() + LONGEST_RETRY_AFTER.min(*delay));
        }
        // Going from an outage to a refusal is news.
        let is_news = health.failing_since.is_some() && blocked && !health.blocked;
        if self.logs && (health.failure_warning.is_due() || is_news) {
            tracing::warn!("{problem}; they are kept, and tried again");
            health.owes_all_clear = true;
        }
        health.failures += 1;
        health.blocked |= blocked;
        health.failing_since.get_or_insert(began);
        health.last_error = Some(problem);
    }
}

/// On a thread of its own, since a full pipe must not hold up the other lanes or the probes.
async fn write(writer: Arc<FileWriter>, cargo: Arc<Cargo>) -> io::Result<()> {
    let write = move || if let Cargo::Spans(payload) = &*cargo { writer.write(payload) } else { Ok(()) };
    tokio::task::spawn_blocking(write).await?
}
