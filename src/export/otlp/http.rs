//! OTLP over HTTP. `opentelemetry-otlp` builds each request, and our own client sends it, because the
//! crate's result does not tell a rejection from a success.

use std::io::Write;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use flate2::write::GzEncoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{RetryPolicy, WithExportConfig, WithHttpConfig};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTracePartialSuccess, ExportTraceServiceResponse};
use opentelemetry_sdk::trace::SpanExporter;
use prost::Message;

use super::{Batch, Endpoint, Payload, Protocol, reply_to};
use crate::export::http::{Answer, Poster};
use crate::export::reply::{Reply, quote};

#[derive(Clone, Debug)]
pub struct HttpExporter {
    poster: Poster,
    json: bool,
    gzip: bool,
}

/// Sends one request for the crate's exporter, and keeps the reply.
#[derive(Debug)]
struct Exchange {
    exporter: HttpExporter,
    reply: OnceLock<Reply>,
}

#[async_trait::async_trait]
impl HttpClient for Exchange {
    async fn send_bytes(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, HttpError> {
        _ = self.reply.set(self.exporter.post(request.into_body()).await);
        Ok(http::Response::default())
    }
}

impl HttpExporter {
    pub fn new(endpoint: &Endpoint) -> anyhow::Result<Self> {
        let poster = Poster::new(endpoint.url.clone(), endpoint.headers.clone(), endpoint.timeout, &endpoint.tls)?;
        Ok(Self { poster, json: endpoint.protocol == Protocol::HttpJson, gzip: endpoint.gzip })
    }

    pub async fn send(&self, payload: &Payload) -> Reply {
        match payload {
            Payload::Batch(batch) => {
                self.export(batch).await.unwrap_or_else(|error| Reply::Blocked { why: format!("{error:#}") })
            }
            Payload::Request(request) if self.json => {
                self.post(serde_json::to_vec(request).unwrap_or_default().into()).await
            }
            Payload::Request(request) => self.post(request.encode_to_vec().into()).await,
        }
    }

    async fn export(&self, batch: &Batch) -> anyhow::Result<Reply> {
        let exchange = Arc::new(Exchange { exporter: self.clone(), reply: OnceLock::new() });
        let mut exporter = opentelemetry_otlp::SpanExporter::builder()
            .with_http()
            .with_protocol(if self.json {
                opentelemetry_otlp::Protocol::HttpJson
            } else {
                opentelemetry_otlp::Protocol::HttpBinary
            })
            // The exchange knows the real address; this only keeps the crate from reading one in the environment.
            .with_endpoint("http://localhost")
            .with_retry_policy(RetryPolicy::disabled())
            .with_shared_http_client(exchange.clone())
            .build()?;
        exporter.set_resource(&batch.resource());
        let exported = exporter.export(batch.span_data()).await;
        Ok(exchange.reply.get().cloned().unwrap_or_else(|| Reply::Refused {
            why: exported.err().map(|error| error.to_string()).unwrap_or_default(),
        }))
    }

    async fn post(&self, mut body: Bytes) -> Reply {
        let kind = if self.json { "application/json" } else { "application/x-protobuf" };
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(kind))]);
        if self.gzip {
            let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
            if let Ok(packed) = encoder.write_all(&body).and_then(|()| encoder.finish()) {
                body = packed.into();
                headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
            }
        }
        match self.poster.post(headers, body).await {
            Ok(answer) if answer.status.is_success() => {
                match response(&answer.body).filter(|_| !answer.is_html || answer.body.is_empty()) {
                    Some(response) => reply_to(response),
                    None => Reply::Blocked {
                        why: format!(
                            "HTTP {}, but not from an OTLP receiver; check the address and its port",
                            answer.status
                        ),
                    },
                }
            }
            Ok(answer) => answer.failure(&explanation(&answer)),
            Err(reply) => reply,
        }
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
