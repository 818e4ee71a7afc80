//! OTLP over gRPC.

use std::error::Error;

use anyhow::Context;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_client::MetricsServiceClient;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_client::TraceServiceClient;
use tonic::codec::CompressionEncoding;
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};
use tonic::{Code, Request, Response, Status};
use tonic_types::StatusExt;

use super::{Batch, Endpoint, accepted};
use crate::export::http::install_cryptography;
use crate::export::reply::{Accepted, Failure, FailureKind, Reply, quote};

#[derive(Debug)]
pub struct GrpcClient {
    traces: TraceServiceClient<Channel>,
    metrics: MetricsServiceClient<Channel>,
    metadata: MetadataMap,
    timeout: std::time::Duration,
}

fn channel(endpoint: &Endpoint) -> anyhow::Result<Channel> {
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
    /// Must be called within the runtime.
    pub fn new(endpoint: &Endpoint) -> anyhow::Result<Self> {
        let channel = channel(endpoint)?;
        let (mut traces, mut metrics) = (TraceServiceClient::new(channel.clone()), MetricsServiceClient::new(channel));
        if endpoint.gzip {
            traces = traces.send_compressed(CompressionEncoding::Gzip);
            metrics = metrics.send_compressed(CompressionEncoding::Gzip);
        }
        Ok(Self {
            traces,
            metrics,
            metadata: MetadataMap::from_headers(endpoint.headers.clone()),
            timeout: endpoint.timeout,
        })
    }

    pub async fn send(&self, batch: &Batch) -> Reply {
        self.answer(self.traces.clone().export(self.request(batch.request()))).await.map(accepted)
    }

    pub async fn send_metrics(&self, request: ExportMetricsServiceRequest) -> Reply {
        let response = self.answer(self.metrics.clone().export(self.request(request))).await?;
        Ok(Accepted { rejected: 0, message: quote(&response.partial_success.unwrap_or_default().error_message) })
    }

    fn request<T>(&self, message: T) -> Request<T> {
        Request::from_parts(self.metadata.clone(), Default::default(), message)
    }

    async fn answer<T>(&self, call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T, Failure> {
        let answer = tokio::time::timeout(self.timeout, call).await.map_err(|_| Failure::timed_out())?;
        answer.map(Response::into_inner).map_err(|status| failure(&status))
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
