//! Posts alerts, no faster than their service takes them.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use reqwest::Url;

use super::alert::{Alert, AlertFormat};
use super::http::{Poster, Tls};
use super::reply::{Accepted, FailureKind, Reply};
use crate::model::time::Time;

const TIMEOUT: Duration = Duration::from_secs(10);
/// In a chat, the alerts that come this soon after a first one wait for a summary.
const FIRST_SUMMARY_AFTER: Duration = Duration::from_secs(10);
/// The time between summaries. An alert that comes after this much quiet is a first one again.
const SUMMARY_INTERVAL: Duration = Duration::from_secs(60);
const MAX_SUMMARY_ALERTS: usize = 40;

#[derive(Debug)]
pub struct Webhook {
    poster: Poster,
    format: AlertFormat,
    /// PagerDuty's integration key, which goes in the body.
    routing_key: String,
    schedule: Mutex<Schedule>,
}

#[derive(Debug, Default)]
struct Schedule {
    next_post: Option<Instant>,
    next_summary: Option<Instant>,
    is_ending: bool,
    has_deadline: bool,
}

impl Webhook {
    pub fn new(mut url: Url, format: AlertFormat) -> anyhow::Result<Self> {
        if format == AlertFormat::Alertmanager && !url.path().ends_with("/alerts") {
            url.set_path(&format!("{}/api/v2/alerts", url.path().trim_end_matches('/')));
        }
        let mut routing_key = String::new();
        if format == AlertFormat::Pagerduty {
            routing_key.extend(url.query_pairs().find(|(name, _)| name == "routing_key").map(|(_, key)| key));
            anyhow::ensure!(
                !routing_key.is_empty(),
                "--alert-format pagerduty needs the integration key in --alert-webhook, as in \
                 https://events.pagerduty.com/v2/enqueue?routing_key=KEY"
            );
            url.set_query(None);
        }
        let poster = Poster::new(url, HeaderMap::new(), TIMEOUT, &Tls::default())?;
        Ok(Self { poster, format, routing_key, schedule: Mutex::default() })
    }

    fn schedule(&self) -> MutexGuard<'_, Schedule> {
        self.schedule.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For when the process is about to end: a summary waits no longer. With `has_deadline`, what is not posted soon
    /// may never be, so only chats are still paced.
    pub fn begin_shutdown(&self, has_deadline: bool) {
        let mut schedule = self.schedule();
        (schedule.is_ending, schedule.has_deadline) = (true, has_deadline);
    }

    /// How many alerts a post may take now. The others wait in the outbox.
    pub fn capacity(&self) -> usize {
        let (schedule, now) = (self.schedule(), Instant::now());
        match schedule.next_summary {
            Some(due) if now < due && !schedule.is_ending => 0,
            Some(due) if now < due + SUMMARY_INTERVAL => MAX_SUMMARY_ALERTS,
            _ => 1,
        }
    }

    pub async fn send(&self, alerts: &[Alert]) -> Reply {
        let body = self.format.body(alerts, &self.routing_key, Time::now());
        let body = body.ok_or_else(|| FailureKind::TooLarge.because("too many alerts for one message"))?;
        let is_paced = self.format.is_chat() || !self.schedule().has_deadline;
        let next_post = self.schedule().next_post.filter(|_| is_paced);
        if let Some(time) = next_post {
            tokio::time::sleep_until(time.into()).await;
        }
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        let answer = self.poster.post(headers, body.into()).await;
        // Counted from the answer, since the service counts from when the post arrived.
        self.schedule().next_post = Some(Instant::now() + self.format.pace());
        let answer = answer?;
        if answer.status.is_success() {
            self.plan_summary(alerts.len());
            return Ok(Accepted::default());
        }
        // The body is left out, since an error page may repeat the secret path.
        let failure = answer.failure("");
        Err(if failure.kind == FailureKind::Unexplained {
            FailureKind::TRANSIENT.because(failure.why)
        } else {
            failure
        })
    }

    fn plan_summary(&self, posted: usize) {
        let wait = match posted {
            1 => FIRST_SUMMARY_AFTER,
            // More are likely to be waiting already.
            MAX_SUMMARY_ALERTS => Duration::ZERO,
            _ => SUMMARY_INTERVAL,
        };
        self.schedule().next_summary = self.format.is_chat().then(|| Instant::now() + wait);
    }
}
