//! One HTTP POST, and what its status means. OTLP and webhooks share it.

use std::time::{Duration, SystemTime};

use anyhow::Context;
use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, StatusCode};
use reqwest::{Certificate, Client, Identity, Url};

use super::reply::{Reply, root_cause};

const MAX_RESPONSE_BYTES: usize = 4 << 20;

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
        // A redirect would turn the POST into a GET, whose 200 would look like success.
        let mut builder = Client::builder()
            .redirect(reqwest::redirect::Policy::none())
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

    /// An `Err` is the reply when there was no answer. It never holds the URL, which can be a secret.
    pub async fn post(&self, headers: HeaderMap, body: Bytes) -> Result<Answer, Reply> {
        let no_answer = |error: reqwest::Error| {
            Reply::transient(if error.is_timeout() {
                "no answer in time".to_owned()
            } else {
                root_cause(&error.without_url())
            })
        };
        let mut response =
            self.client.post(self.url.clone()).headers(headers).body(body).send().await.map_err(no_answer)?;
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let is_html = header(CONTENT_TYPE).is_some_and(|kind| kind.starts_with("text/html"));
        let retry_after = header(RETRY_AFTER).and_then(parse_retry_after);
        let mut body = Vec::new();
        while body.len() < MAX_RESPONSE_BYTES
            && let Some(chunk) = response.chunk().await.map_err(no_answer)?
        {
            body.extend_from_slice(&chunk);
        }
        Ok(Answer { status: response.status(), is_html, body, retry_after })
    }
}

impl Answer {
    /// Sorts an answer that is no success. `detail` is what its body says.
    pub fn failure(&self, detail: &str) -> Reply {
        let mut why = format!("HTTP {}", self.status);
        if !detail.is_empty() {
            why = format!("{why}: {detail}");
        }
        match self.status.as_u16() {
            408 | 429 | 502..=504 => Reply::Transient { why, retry_after: self.retry_after },
            400 | 413 | 422 => Reply::Refused { why },
            401 | 403 => Reply::Blocked { why: format!("{why}; check the credentials") },
            300..=399 | 404 | 405 => Reply::Blocked { why: format!("{why}; check the address and its path") },
            _ => Reply::Blocked { why },
        }
    }
}

fn parse_retry_after(value: &str) -> Option<Duration> {
    let date = || Some(httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    value.trim().parse().ok().map(Duration::from_secs).or_else(date)
}
