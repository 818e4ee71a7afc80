//! OTLP over gRPC.

use std::error::Error;

use anyhow::Context;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_client::TraceServiceClient;
use tonic::codec::CompressionEncoding;
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};
use tonic::{Code, Status};
use tonic_types::StatusExt;

use super::{Endpoint, Payload, reply_to};
use crate::export::http::install_cryptography;
use crate::export::reply::{Reply, quote, root_cause};

#[derive(Debug)]
pub struct GrpcExporter {
    client: TraceServiceClient<Channel>,
    metadata: MetadataMap,
    timeout: std::time::Duration,
}

impl GrpcExporter {
    /// Must be called within the runtime.
    pub fn new(endpoint: &Endpoint) -> anyhow::Result<Self> {
        let mut channel = Channel::from_shared(endpoint.url.origin().ascii_serialization())?
            .user_agent(concat!("tailspan/", env!("CARGO_PKG_VERSION")))?
            .connect_timeout(endpoint.timeout)
            // Without pings, a connection whose peer vanished would be used for ever.
            .http2_keep_alive_interval(std::time::Duration::from_secs(300));
        if endpoint.url.scheme() == "https" {
            install_cryptography();
            let mut tls = match &endpoint.tls.authority {
                Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
                None => ClientTlsConfig::new().with_native_roots(),
            };
            if let Some((certificate, key)) = &endpoint.tls.identity {
                tls = tls.identity(Identity::from_pem(certificate, key));
            }
            channel = channel.tls_config(tls).context("cannot set up TLS")?;
        }
        let mut client = TraceServiceClient::new(channel.connect_lazy());
        if endpoint.gzip {
            client = client.send_compressed(CompressionEncoding::Gzip);
        }
        Ok(Self { client, metadata: MetadataMap::from_headers(endpoint.headers.clone()), timeout: endpoint.timeout })
    }

    pub async fn send(&self, payload: &Payload) -> Reply {
        let mut request = tonic::Request::new(payload.request());
        *request.metadata_mut() = self.metadata.clone();
        match tokio::time::timeout(self.timeout, self.client.clone().export(request)).await {
            Ok(Ok(response)) => reply_to(response.into_inner()),
            Ok(Err(status)) => failure(&status),
            Err(_) => Reply::transient("no answer in time"),
        }
    }
}

fn failure(status: &Status) -> Reply {
    // A status with a source was made on this side, for a connection that failed.
    if let Some(cause) = status.source() {
        return Reply::transient(root_cause(cause));
    }
    let why = format!("gRPC {:?}: {}", status.code(), quote(status.message()));
    let retry_after = status.get_details_retry_info().map(|info| info.retry_delay.unwrap_or_default());
    let too_large = ["larger than", "too large"].iter().any(|words| status.message().contains(words));
    match status.code() {
        Code::InvalidArgument => Reply::Refused { why },
        Code::ResourceExhausted | Code::OutOfRange if too_large && retry_after.is_none() => Reply::Refused { why },
        Code::Cancelled
        | Code::DeadlineExceeded
        | Code::Aborted
        | Code::OutOfRange
        | Code::Unavailable
        | Code::DataLoss
        | Code::ResourceExhausted => Reply::Transient { why, retry_after },
        Code::Unauthenticated | Code::PermissionDenied => {
            Reply::Blocked { why: format!("{why}; check the credentials") }
        }
        Code::Unimplemented => Reply::Blocked { why: format!("{why}; check the address and its port") },
        _ => Reply::Blocked { why },
    }
}
