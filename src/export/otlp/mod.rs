//! OTLP over HTTP, over gRPC and in a file.

mod batch;
pub mod encode;
mod envelope;
mod file;
mod grpc;
mod http;
mod metrics;

use std::time::Duration;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use reqwest::Url;

pub use batch::Batch;
pub use envelope::{Envelope, Parent};
pub use file::FileWriter;
pub use grpc::GrpcClient;
pub use http::HttpClient;
pub use metrics::meter_provider;

use super::Tls;
use super::reply::{Accepted, quote};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Protocol {
    #[value(name = "http/protobuf")]
    HttpProtobuf,
    #[value(name = "http/json")]
    HttpJson,
    Grpc,
}

#[derive(Clone, Debug)]
pub struct Endpoint {
    /// For HTTP, with its whole path.
    pub url: Url,
    pub protocol: Protocol,
    pub headers: ::http::HeaderMap,
    pub timeout: Duration,
    pub gzip: bool,
    pub tls: Tls,
}

impl Endpoint {
    /// The address without what may be secret in it.
    pub fn shown(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path().trim_end_matches('/'))
    }

    pub fn is_loopback(url: &Url) -> bool {
        super::http::is_loopback(url)
    }
}

fn accepted(response: ExportTraceServiceResponse) -> Accepted {
    let partial = response.partial_success.unwrap_or_default();
    Accepted { rejected: partial.rejected_spans.try_into().unwrap_or(0), message: quote(&partial.error_message) }
}
