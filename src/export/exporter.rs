//! Delivers to one destination: retries, splits and sets aside. No exporter waits on another.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use tokio::sync::Notify;

use super::Payload;
use super::batcher::MAX_BATCH_BYTES;
use super::otlp::{FileWriter, GrpcClient, HttpClient};
use super::reply::{Accepted, Failure, FailureKind, Reply};
use super::webhook::Webhook;
use super::{DeadLetterFile, Filter, Signal};
use crate::log::Throttle;

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
const FIRST_BLOCKED_RETRY: Duration = Duration::from_secs(1);
const LONGEST_BLOCKED_RETRY: Duration = Duration::from_secs(15);
pub(super) const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
/// After this many refusals in a row, and with no recent success, a request without spans is tried.
const REFUSALS_TO_TRY_EMPTY: u32 = 3;
/// After this many refusals in a row with no recent success, a wrong setting is more likely the cause than the spans,
/// even if a request without spans passes.
const MAX_REFUSALS_IN_A_ROW: u32 = 8;
/// How often a span must fail without explanation, while others get through, before it is set aside.
const FAILURES_TO_SET_ASIDE: u32 = 5;
/// How long an accepted request counts as proof that the receiver works.
const PROOF_LASTS: Duration = Duration::from_secs(60);
/// Timeouts shrink requests no further than this.
const MIN_REQUEST_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExporterKind {
    Endpoint,
    Output,
    Webhook,
}

impl ExporterKind {
    pub const ALL: [Self; 3] = [Self::Endpoint, Self::Output, Self::Webhook];

    pub fn signal(self) -> Signal {
        if self == Self::Webhook { Signal::Alerts } else { Signal::Spans }
    }
}

#[derive(Debug)]
pub enum Transport {
    Http(HttpClient),
    Grpc(Box<GrpcClient>),
    File(Arc<FileWriter>),
    Webhook(Webhook),
}

#[derive(Clone, Debug, Default)]
pub struct Health {
    pub delivered: u64,
    /// Dropped by the receiver, or refused and set aside.
    pub rejected: u64,
    pub failures: u64,
    pub last_error: Option<String>,
    error_is_new: bool,
    /// Since the first attempt that failed after the last that got through.
    pub failing_since: Option<Instant>,
    pub blocked: bool,
    /// The last failure was an outage, rather than a refusal.
    pub is_unreachable: bool,
    /// The receiver asked not to be tried before this.
    pub not_before: Option<Instant>,
    /// Whoever read standard output has gone.
    pub closed: bool,
    /// How many deliveries keep failing without explanation. Later ones may pass them.
    stuck: usize,
    last_accepted: Option<Instant>,
    refusals_in_a_row: u32,
    /// Why a request without spans was refused, if none has been accepted since.
    empty_refusal: Option<String>,
    /// Lowered by a timeout, and raised again by each success.
    max_request_bytes: Option<usize>,
    failure_warnings: [Throttle; 2],
    rejection_warning: Throttle,
    should_log_recovery: bool,
}

impl Health {
    pub(super) fn set_error(&mut self, problem: String) {
        (self.last_error, self.error_is_new) = (Some(problem), true);
    }

    /// The last error, if there was one since the previous call.
    pub fn take_new_error(&mut self) -> Option<String> {
        std::mem::take(&mut self.error_is_new).then(|| self.last_error.clone())?
    }
}

#[derive(Debug)]
pub struct Exporter {
    pub kind: ExporterKind,
    /// The destination, as a log may show it.
    pub shown: String,
    transport: Transport,
    pub(super) filter: Filter,
    dead_letters: Arc<DeadLetterFile>,
    /// A command that reports at its end does not also log each failure.
    logs: bool,
    health: Mutex<Health>,
    accepted: Notify,
}

/// A payload, or a piece of one that was split.
struct Part {
    payload: Arc<Payload>,
    failures: u32,
    /// When it first failed, alone or within a larger part.
    first_failure: Option<Instant>,
}

impl Part {
    /// Puts its halves on the stack, unless it is a single span or alert.
    fn split_onto(&self, stack: &mut Vec<Self>) -> bool {
        let part = |half| Self { payload: Arc::new(half), failures: 0, first_failure: self.first_failure };
        self.payload.halves().map(|halves| stack.extend(halves.into_iter().rev().map(part))).is_some()
    }
}

impl Exporter {
    pub(super) fn new(
        shown: String,
        transport: Transport,
        filter: Filter,
        dead_letters: Arc<DeadLetterFile>,
        logs: bool,
    ) -> Self {
        let kind = match transport {
            Transport::Http(_) | Transport::Grpc(_) => ExporterKind::Endpoint,
            Transport::File(_) => ExporterKind::Output,
            Transport::Webhook(_) => ExporterKind::Webhook,
        };
        Self { kind, shown, transport, filter, dead_letters, logs, health: Mutex::default(), accepted: Notify::new() }
    }

    pub fn health(&self) -> MutexGuard<'_, Health> {
        self.health.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn webhook(&self) -> Option<&Webhook> {
        if let Transport::Webhook(webhook) = &self.transport { Some(webhook) } else { None }
    }

    /// How many deliveries may be under way at once.
    pub(super) fn concurrency(&self) -> usize {
        if self.kind == ExporterKind::Endpoint { 3 + self.health().stuck } else { 1 }
    }

    /// Returns when all of `payload` has been taken, rejected or set aside. It never gives up.
    pub(super) async fn deliver(&self, payload: Payload) {
        let mut stack = vec![Part { payload: payload.into(), failures: 0, first_failure: None }];
        let (mut retries, mut is_stuck) = (0, false);
        while let Some(mut part) = stack.pop() {
            let limit = self.health().max_request_bytes;
            if limit.is_some_and(|limit| part.payload.bytes() > limit) && part.split_onto(&mut stack) {
                continue;
            }
            loop {
                let Some(time) = self.health().not_before.filter(|time| *time > Instant::now()) else { break };
                tokio::time::sleep_until(time.into()).await;
            }
            let began = Instant::now();
            let mut failure = match self.send(&part.payload).await {
                Ok(accepted) => {
                    self.note_accepted(&part.payload, &accepted);
                    retries = 0;
                    continue;
                }
                Err(failure) => failure,
            };
            if failure.kind == FailureKind::Refused && self.refuses_all_alike(&failure.why).await {
                failure.kind = FailureKind::Blocked;
            }
            let others_get_through = self.classify_failure(&mut part, &mut failure, began);
            if failure.kind == FailureKind::Refused {
                if part.split_onto(&mut stack) {
                    self.health().failures += 1;
                    continue;
                }
                match self.set_aside(&part.payload, &failure.why) {
                    Ok(()) => {
                        retries = 0;
                        continue;
                    }
                    Err(blocked) => failure = blocked,
                }
            }
            self.note_failure(&failure, &part.payload, began);
            let pause = backoff(failure.kind, retries);
            retries += 1;
            if failure.kind != FailureKind::Unexplained {
                stack.push(part);
                tokio::time::sleep(pause).await;
                continue;
            }
            self.health().stuck += usize::from(!std::mem::replace(&mut is_stuck, true));
            if part.failures == 1 || !part.split_onto(&mut stack) {
                let tries_others = part.failures > 1 && !others_get_through;
                stack.push(part);
                if tries_others {
                    fastrand::shuffle(&mut stack);
                }
            }
            // A retry right after another request got through shows best whether this one's content is at fault.
            if others_get_through {
                tokio::time::sleep(pause).await;
            } else if tokio::time::timeout(pause, self.accepted.notified()).await.is_ok() {
                retries = 0;
            }
        }
        self.health().stuck -= usize::from(is_stuck);
    }

    /// One attempt.
    pub(super) async fn send(&self, payload: &Arc<Payload>) -> Reply {
        match (&self.transport, &**payload) {
            (Transport::Http(client), Payload::Spans(batch)) => client.send(batch).await,
            (Transport::Grpc(client), Payload::Spans(batch)) => client.send(batch).await,
            (Transport::Webhook(webhook), Payload::Alerts(alerts)) => webhook.send(alerts).await,
            (Transport::File(writer), _) => {
                // On a thread of its own, since a full pipe must not hold up the other exporters or the probes.
                let (writer, payload) = (writer.clone(), payload.clone());
                let written = tokio::task::spawn_blocking(move || writer.write(&payload.json_lines()?)).await;
                written.unwrap_or_else(|error| Err(error.into())).map(|()| Accepted::default()).map_err(|error| {
                    self.health().closed = error.kind() == io::ErrorKind::BrokenPipe;
                    FailureKind::Blocked.because(error.to_string())
                })
            }
            _ => unreachable!("a queue holds its exporter's signal"),
        }
    }

    /// One attempt with no spans. The request is not empty, since some servers refuse a POST with no body.
    pub(super) async fn send_empty(&self) -> Reply {
        let request = ExportTraceServiceRequest { resource_spans: vec![Default::default()] };
        self.send(&Payload::Spans(request.into()).into()).await
    }

    /// Whether a request without spans gets the same refusal, so that no span can be at fault.
    async fn refuses_all_alike(&self, why: &str) -> bool {
        let is_due = {
            let health = self.health();
            let has_proof = health.last_accepted.is_some_and(|time| time.elapsed() < PROOF_LASTS);
            !has_proof && health.empty_refusal.is_none() && health.refusals_in_a_row + 1 == REFUSALS_TO_TRY_EMPTY
        };
        if is_due && self.kind == ExporterKind::Endpoint {
            let refusal = self.send_empty().await.err().map(|failure| failure.why);
            self.health().empty_refusal = refusal;
        }
        self.health().empty_refusal.as_deref() == Some(why)
    }

    /// Decides whether a failure is the fault of the part's content, and if so makes it `Refused`.
    /// Gives whether the receiver has taken other requests since the part first failed.
    fn classify_failure(&self, part: &mut Part, failure: &mut Failure, began: Instant) -> bool {
        let (mut health, is_single) = (self.health(), part.payload.count() == 1);
        let first_failure = *part.first_failure.get_or_insert(began);
        let proof = health.last_accepted.filter(|time| began < *time + PROOF_LASTS);
        let others_get_through = proof.is_some_and(|time| first_failure < time && time < began);
        failure.kind = match failure.kind {
            FailureKind::TooLarge if !is_single => FailureKind::Refused,
            FailureKind::TooLarge | FailureKind::Refused => {
                health.refusals_in_a_row += 1;
                let refuses_all = health.refusals_in_a_row > MAX_REFUSALS_IN_A_ROW && proof.is_none();
                // Alerts go one at a time, so one that was held would keep back all later ones.
                let holds = refuses_all && self.kind.signal() == Signal::Spans;
                if holds { FailureKind::Unexplained } else { FailureKind::Refused }
            }
            FailureKind::Unexplained
                if others_get_through && (!is_single || part.failures + 1 >= FAILURES_TO_SET_ASIDE) =>
            {
                FailureKind::Refused
            }
            kind => kind,
        };
        part.failures += u32::from(failure.kind == FailureKind::Unexplained);
        others_get_through
    }

    fn set_aside(&self, payload: &Payload, why: &str) -> Result<(), Failure> {
        let signal = self.kind.signal();
        let (one, path) = (if signal == Signal::Spans { "a span" } else { "an alert" }, self.dead_letters.path(signal));
        self.dead_letters.write(payload).map_err(|error| {
            FailureKind::Blocked.because(format!("{why}, and cannot set the {} aside: {error}", signal.noun()))
        })?;
        let problem = format!("{} refused {one}, which is set aside in {}: {why}", self.shown, path.display());
        self.note_answer(0, 1, Some(problem));
        Ok(())
    }

    fn note_accepted(&self, payload: &Payload, Accepted { rejected, message }: &Accepted) {
        let (shown, count) = (&self.shown, payload.count());
        let mut health = self.health();
        (health.last_accepted, health.refusals_in_a_row, health.empty_refusal) = (Some(Instant::now()), 0, None);
        health.max_request_bytes =
            health.max_request_bytes.map(|limit| limit + limit / 16).filter(|limit| *limit < MAX_BATCH_BYTES);
        if *rejected == 0 && !message.is_empty() && health.rejection_warning.is_due() {
            tracing::warn!("{shown} took the spans, with a warning: {message}");
        }
        drop(health);
        let problem = (*rejected > 0).then(|| format!("{shown} rejected {rejected} of {count} spans: {message}"));
        self.note_answer(count.saturating_sub(*rejected), count.min(*rejected), problem);
        self.accepted.notify_waiters();
    }

    fn note_answer(&self, delivered: u64, rejected: u64, problem: Option<String>) {
        let mut health = self.health();
        health.delivered += delivered;
        health.rejected += rejected;
        (health.failing_since, health.blocked) = (None, false);
        if delivered > 0 && std::mem::take(&mut health.should_log_recovery) {
            tracing::info!("{} is taking {}s again", self.shown, self.kind.signal().noun());
        }
        if let Some(problem) = problem {
            if self.logs && health.rejection_warning.is_due() {
                tracing::warn!("{problem}");
            }
            health.set_error(problem);
        }
    }

    fn note_failure(&self, Failure { kind, why }: &Failure, payload: &Payload, began: Instant) {
        let mut health = self.health();
        let problem = format!("cannot deliver {}s to {}: {why}", self.kind.signal().noun(), self.shown);
        let blocked = *kind == FailureKind::Blocked;
        if let FailureKind::Transient { retry_after: Some(delay) } = kind {
            health.not_before = Some(Instant::now() + LONGEST_RETRY_AFTER.min(*delay));
        }
        // Going from an outage to a refusal is news, so each has its own throttle.
        if self.logs && health.failure_warnings[usize::from(blocked)].is_due() {
            tracing::warn!("{problem}; they are kept, and tried again");
            health.should_log_recovery = true;
        }
        health.failures += 1;
        health.blocked |= blocked;
        health.is_unreachable = matches!(kind, FailureKind::Transient { .. } | FailureKind::TimedOut);
        health.set_error(problem);
        // A timeout does not show that the receiver is down while a smaller request is still to be tried.
        let can_shrink = payload.signal() == Signal::Spans && payload.count() > 1;
        if *kind == FailureKind::TimedOut && can_shrink && payload.bytes() > MIN_REQUEST_BYTES {
            health.max_request_bytes = Some((payload.bytes() / 4).max(MIN_REQUEST_BYTES));
        } else {
            health.failing_since.get_or_insert(began);
        }
    }
}

/// Exponential, with jitter.
fn backoff(kind: FailureKind, retries: u32) -> Duration {
    let (first, longest) = match kind {
        FailureKind::Blocked => (FIRST_BLOCKED_RETRY, LONGEST_BLOCKED_RETRY),
        FailureKind::Unexplained => (FIRST_RETRY, LONGEST_BLOCKED_RETRY),
        _ => (FIRST_RETRY, LONGEST_RETRY),
    };
    (first * (1 << retries.min(8))).min(longest).mul_f64(0.5 + fastrand::f64() / 2.0)
}
