//! One HTTP POST, and what its status means. OTLP and webhooks share it.

use std::time::{Duration, SystemTime};

use anyhow::Context;
use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, StatusCode};
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Certificate, Client, Identity, Url};

use super::reply::{Failure, FailureKind};

const MAX_RESPONSE_BYTES: usize = 4 << 20;
const MAX_REDIRECTS: usize = 3;

/// PEM files' contents.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    pub authority: Option<Vec<u8>>,
    /// A client certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

#[derive(Clone, Debug)]
pub struct Poster {
    client: Client,
    url: Url,
}

pub struct Answer {
    pub status: StatusCode,
    pub is_html: bool,
    pub body: Vec<u8>,
    retry_after: Option<Duration>,
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is small and quick to build")]
pub fn install_cryptography() {
    _ = rustls::crypto::ring::default_provider().install_default();
}

impl Poster {
    pub fn new(url: Url, headers: HeaderMap, timeout: Duration, tls: &Tls) -> anyhow::Result<Self> {
        install_cryptography();
        let mut builder = Client::builder()
            .redirect(Policy::custom(redirect))
            .referer(false)
            .timeout(timeout)
            .user_agent(concat!("tailspan/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers);
        if is_loopback(&url) {
            builder = builder.no_proxy();
        }
        if let Some(pem) = &tls.authority {
            builder = builder.tls_certs_only(Certificate::from_pem_bundle(pem).context("cannot read --certificate")?);
        } else if url.scheme() == "http" {
            // Loading the system's certificates costs memory, and fails in an image that has none.
            builder = builder.tls_certs_only([]);
        }
        if let Some((certificate, key)) = &tls.identity {
            let pem = [&certificate[..], b"\n", key].concat();
            builder = builder
                .identity(Identity::from_pem(&pem).context("cannot read --client-certificate and --client-key")?);
        }
        Ok(Self { client: builder.build().context("cannot set up TLS")?, url })
    }

    /// Fails if there was no answer. The failure never holds the URL, which can be a secret.
    pub async fn post(&self, headers: HeaderMap, body: Bytes) -> Result<Answer, Failure> {
        let no_answer = |error: reqwest::Error| {
            if error.is_timeout() { Failure::timed_out() } else { Failure::connection(&error.without_url()) }
        };
        let mut response =
            self.client.post(self.url.clone()).headers(headers).body(body).send().await.map_err(no_answer)?;
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let is_html = header(CONTENT_TYPE).is_some_and(|kind| kind.starts_with("text/html"));
        let retry_after = header(RETRY_AFTER).and_then(parse_retry_after);
        let mut body = Vec::new();
        // The status stands even if the body breaks off: to send the request again would repeat it.
        while body.len() < MAX_RESPONSE_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        let opens_with = |tag: &[u8]| body.get(..tag.len()).is_some_and(|opening| opening.eq_ignore_ascii_case(tag));
        let is_html = is_html || opens_with(b"<html") || opens_with(b"<!doctype html");
        Ok(Answer { status: response.status(), is_html, body, retry_after })
    }
}

impl Answer {
    /// Sorts an answer that is no success. `detail` is what its body says.
    pub fn failure(&self, detail: &str) -> Failure {
        let mut why = format!("HTTP {}", self.status);
        if !detail.is_empty() {
            why = format!("{why}: {detail}");
        }
        let (kind, advice) = match self.status.as_u16() {
            408 | 429 | 502..=504 => (FailureKind::Transient { retry_after: self.retry_after }, ""),
            400 | 422 => (FailureKind::Refused, ""),
            413 => (FailureKind::TooLarge, ""),
            401 | 403 => (FailureKind::Blocked, "; check the credentials"),
            300..=399 | 404 | 405 => (FailureKind::Blocked, "; check the address and its path"),
            500.. => (FailureKind::Unexplained, ""),
            _ => (FailureKind::Blocked, ""),
        };
        kind.because(why + advice)
    }
}

/// Follows only 307 and 308: the others turn a POST into a GET, whose 200 would look like success.
/// Headers can hold credentials, so they go to no other host and never from TLS to plain text.
fn redirect(attempt: Attempt) -> Action {
    let (next, earlier) = (attempt.url(), attempt.previous());
    let is_safe =
        |from: &Url| from.host_str() == next.host_str() && (from.scheme() == "http" || next.scheme() == "https");
    let follows = matches!(attempt.status().as_u16(), 307 | 308) && earlier.len() <= MAX_REDIRECTS;
    if follows && earlier.iter().all(is_safe) { attempt.follow() } else { attempt.stop() }
}

fn parse_retry_after(value: &str) -> Option<Duration> {
    let date = || Some(httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    value.trim().parse().ok().map(Duration::from_secs).or_else(date)
}
