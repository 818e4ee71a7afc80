//! OTLP over HTTP, over gRPC and in a file.

mod batch;
mod encode;
mod file;
mod grpc;
mod http;

use std::time::Duration;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use reqwest::Url;

pub use batch::{Batch, Envelope, Parent, Payload};
pub use file::FileWriter;
pub use grpc::GrpcExporter;
pub use http::HttpExporter;

use super::Tls;
use super::reply::{Reply, quote};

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

fn reply_to(response: ExportTraceServiceResponse) -> Reply {
    match response.partial_success {
        Some(partial) if partial.rejected_spans > 0 => {
            Reply::PartlyRejected { count: partial.rejected_spans.cast_unsigned(), why: quote(&partial.error_message) }
        }
        _ => Reply::Accepted,
    }
}
