//! OTLP over HTTP. Traces do not go through `opentelemetry-otlp`, whose result does not tell a rejection from a success.

use std::io::Write;

use bytes::Bytes;
use flate2::write::GzEncoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTracePartialSuccess, ExportTraceServiceResponse};
use prost::Message;

use super::{Batch, Endpoint, Protocol, accepted};
use crate::export::http::{Answer, Poster};
use crate::export::reply::{FailureKind, Reply, quote};

#[derive(Clone, Debug)]
pub struct HttpClient {
    poster: Poster,
    json: bool,
    gzip: bool,
}

impl HttpClient {
    pub fn new(endpoint: &Endpoint) -> anyhow::Result<Self> {
        let poster = Poster::new(endpoint.url.clone(), endpoint.headers.clone(), endpoint.timeout, &endpoint.tls)?;
        Ok(Self { poster, json: endpoint.protocol == Protocol::HttpJson, gzip: endpoint.gzip })
    }

    pub async fn send(&self, batch: &Batch) -> Reply {
        let json = || serde_json::to_vec(&batch.request()).unwrap_or_default().into();
        self.post(if self.json { json() } else { batch.protobuf.clone() }).await
    }

    /// `body` is a request of any signal, in the encoding of the protocol.
    pub async fn post(&self, mut body: Bytes) -> Reply {
        let kind = if self.json { "application/json" } else { "application/x-protobuf" };
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(kind))]);
        if self.gzip {
            let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
            if let Ok(packed) = encoder.write_all(&body).and_then(|()| encoder.finish()) {
                body = packed.into();
                headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
            }
        }
        let answer = self.poster.post(headers, body).await?;
        if !answer.status.is_success() {
            return Err(answer.failure(&explanation(&answer)));
        }
        // A web page is a sign-in form or a viewer. Some receivers answer with other text, such as `OK`.
        if answer.is_html && !answer.body.is_empty() {
            let why = format!("HTTP {}, but not from an OTLP receiver; check the address and its port", answer.status);
            return Err(FailureKind::Blocked.because(why));
        }
        Ok(accepted(response(&answer.body).unwrap_or_default()))
    }
}

/// Receivers do not always answer in the encoding of the request.
fn response(body: &[u8]) -> Option<ExportTraceServiceResponse> {
    let Ok(json @ serde_json::Value::Object(_)) = serde_json::from_slice(body) else {
        return ExportTraceServiceResponse::decode(body).ok();
    };
    let field = |camel: &str, snake: &str| json.pointer(camel).or(json.pointer(snake)).cloned().unwrap_or_default();
    let rejected = field("/partialSuccess/rejectedSpans", "/partial_success/rejected_spans");
    let partial = ExportTracePartialSuccess {
        rejected_spans: rejected.as_i64().or_else(|| rejected.as_str()?.parse().ok()).unwrap_or(0),
        error_message: field("/partialSuccess/errorMessage", "/partial_success/error_message")
            .as_str()
            .unwrap_or_default()
            .to_owned(),
    };
    Some(ExportTraceServiceResponse { partial_success: Some(partial) })
}

/// The message of a `google.rpc.Status`, else the body's text.
fn explanation(answer: &Answer) -> String {
    let from_json =
        || Some(serde_json::from_slice::<serde_json::Value>(&answer.body).ok()?.get("message")?.as_str()?.to_owned());
    let from_protobuf = || tonic_types::Status::decode(&answer.body[..]).ok().map(|status| status.message);
    let plain = || String::from_utf8(answer.body.clone()).ok().filter(|_| !answer.is_html);
    quote(&from_json().or_else(from_protobuf).or_else(plain).unwrap_or_default())
}
