//! OTLP over gRPC.

use std::error::Error;

use anyhow::Context;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_client::TraceServiceClient;
use tonic::codec::CompressionEncoding;
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};
use tonic::{Code, Status};
use tonic_types::StatusExt;

use super::{Endpoint, accepted};
use crate::export::http::install_cryptography;
use crate::export::reply::{Failure, FailureKind, Reply, quote};

#[derive(Debug)]
pub struct GrpcClient {
    client: TraceServiceClient<Channel>,
    metadata: MetadataMap,
    timeout: std::time::Duration,
}

/// Must be called within the runtime.
pub fn channel(endpoint: &Endpoint) -> anyhow::Result<Channel> {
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
    Ok(channel.connect_lazy())
}

impl GrpcClient {
    pub fn new(endpoint: &Endpoint) -> anyhow::Result<Self> {
        let mut client = TraceServiceClient::new(channel(endpoint)?);
        if endpoint.gzip {
            client = client.send_compressed(CompressionEncoding::Gzip);
        }
        Ok(Self { client, metadata: MetadataMap::from_headers(endpoint.headers.clone()), timeout: endpoint.timeout })
    }

    pub async fn send(&self, request: &ExportTraceServiceRequest) -> Reply {
        let mut request = tonic::Request::new(request.clone());
        *request.metadata_mut() = self.metadata.clone();
        match tokio::time::timeout(self.timeout, self.client.clone().export(request)).await {
            Ok(Ok(response)) => Ok(accepted(response.into_inner())),
            Ok(Err(status)) => Err(failure(&status)),
            Err(_) => Err(Failure::timed_out()),
        }
    }
}

fn failure(status: &Status) -> Failure {
    // A status with a source was made on this side, for a connection that failed.
    if let Some(cause) = status.source() {
        return Failure::connection(cause);
    }
    let why = format!("gRPC {:?}: {}", status.code(), quote(status.message()));
    let retry_after = status.get_details_retry_info().map(|info| info.retry_delay.unwrap_or_default());
    let too_large = ["larger than", "too large"].iter().any(|words| status.message().contains(words));
    let (kind, advice) = match status.code() {
        Code::InvalidArgument => (FailureKind::Refused, ""),
        Code::ResourceExhausted | Code::OutOfRange if too_large && retry_after.is_none() => (FailureKind::TooLarge, ""),
        Code::ResourceExhausted if retry_after.is_none() => (FailureKind::Unexplained, ""),
        Code::Cancelled
        | Code::DeadlineExceeded
        | Code::Aborted
        | Code::OutOfRange
        | Code::Unavailable
        | Code::DataLoss
        | Code::ResourceExhausted => (FailureKind::Transient { retry_after }, ""),
        Code::Unauthenticated | Code::PermissionDenied => (FailureKind::Blocked, "; check the credentials"),
        Code::Unimplemented => (FailureKind::Blocked, "; check the address and its port"),
        _ => (FailureKind::Unexplained, ""),
    };
    kind.because(why + advice)
}
