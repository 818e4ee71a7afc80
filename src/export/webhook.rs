//! Posts alerts.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use reqwest::Url;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use super::alert::Alert;
use super::http::{Poster, Tls};
use super::reply::{Accepted, FailureKind, Reply};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum AlertFormat {
    Json,
    Alertmanager,
}

#[derive(Debug)]
pub struct Webhook {
    poster: Poster,
    format: AlertFormat,
    next_post: Mutex<Instant>,
    hurried: AtomicBool,
}

impl Webhook {
    pub fn new(mut url: Url, format: AlertFormat) -> anyhow::Result<Self> {
        if format == AlertFormat::Alertmanager && !url.path().ends_with("/alerts") {
            url.set_path(&format!("{}/api/v2/alerts", url.path().trim_end_matches('/')));
        }
        let poster = Poster::new(url, HeaderMap::new(), TIMEOUT, &Tls::default())?;
        Ok(Self { poster, format, next_post: Instant::now().into(), hurried: false.into() })
    }

    /// For when the process is about to end. With `has_deadline`, what is not posted soon may never be.
    pub fn hurry(&self, has_deadline: bool) {
        self.hurried.store(has_deadline, Ordering::Relaxed);
    }

    /// How many alerts the next post can take.
    pub fn capacity(&self) -> usize {
        1
    }

    /// The least time between two posts. A chat that wants more says so with `Retry-After`.
    fn pace(&self) -> Duration {
        Duration::from_millis(if self.format == AlertFormat::Json { 100 } else { 10 })
    }

    pub async fn send(&self, alerts: &[Alert]) -> Reply {
        let alert = &alerts[0];
        let mut next_post = self.next_post.lock().await;
        if !self.hurried.load(Ordering::Relaxed) {
            sleep_until(*next_post).await;
        }
        *next_post = Instant::now() + self.pace();
        let body = match self.format {
            AlertFormat::Json => serde_json::to_vec(alert),
            AlertFormat::Alertmanager => serde_json::to_vec(&alert.for_alertmanager()),
        };
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        let answer = self.poster.post(headers, body.unwrap_or_default().into()).await?;
        // The body is left out, since an error page may repeat the secret path.
        match answer.failure("") {
            _ if answer.status.is_success() => Ok(Accepted::default()),
            failure if failure.kind == FailureKind::Unexplained => Err(FailureKind::TRANSIENT.because(failure.why)),
            failure => Err(failure),
        }
    }
}
