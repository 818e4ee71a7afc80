//! Pushes metrics with OpenTelemetry's SDK and its OTLP exporter, over the same connection settings as traces.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use opentelemetry::KeyValue;
use opentelemetry_http::HttpError;
use opentelemetry_otlp::{MetricExporter, RetryPolicy, WithExportConfig, WithHttpConfig};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use prost::Message;
use tokio::runtime::Handle;

use super::{Endpoint, GrpcClient, HttpClient, Protocol};
use crate::export::reply::{FailureKind, Reply};
use crate::log::Throttle;

/// It pushes at `OTEL_METRIC_EXPORT_INTERVAL`, and once more when it is dropped.
pub fn meter_provider(
    endpoint: &Endpoint,
    resource: Vec<(String, String)>,
    runtime: &Handle,
) -> anyhow::Result<SdkMeterProvider> {
    let _within = runtime.enter();
    let client = match endpoint.protocol {
        Protocol::Grpc => Client::Grpc(GrpcClient::new(endpoint)?.into()),
        Protocol::HttpProtobuf | Protocol::HttpJson => Client::Http(HttpClient::new(endpoint)?),
    };
    let sender =
        Sender { client: client.into(), runtime: runtime.clone(), shown: endpoint.shown(), warning: Mutex::default() };
    let exporter = MetricExporter::builder()
        .with_http()
        .with_protocol(match endpoint.protocol {
            Protocol::HttpJson => opentelemetry_otlp::Protocol::HttpJson,
            Protocol::HttpProtobuf | Protocol::Grpc => opentelemetry_otlp::Protocol::HttpBinary,
        })
        .with_endpoint(endpoint.shown())
        // The next push has the same totals.
        .with_retry_policy(RetryPolicy::disabled())
        .with_http_client(sender)
        .build()?;
    // Without an instance id, the series of two daemons would be taken for one.
    let resource = Resource::builder_empty()
        .with_attribute(KeyValue::new("service.instance.id", format!("{:032x}", fastrand::u128(..))))
        .with_attributes(resource.into_iter().map(|(key, value)| KeyValue::new(key, value)));
    Ok(SdkMeterProvider::builder().with_periodic_exporter(exporter).with_resource(resource.build()).build())
}

#[derive(Debug)]
enum Client {
    Http(HttpClient),
    Grpc(Box<GrpcClient>),
}

impl Client {
    async fn send(&self, body: Bytes) -> Reply {
        match self {
            Self::Http(client) => client.post(body).await,
            Self::Grpc(client) => {
                let request = ExportMetricsServiceRequest::decode(body);
                client.send_metrics(request.map_err(|error| FailureKind::Refused.because(error.to_string()))?).await
            }
        }
    }
}

/// Carries the exporter's requests, since the crate reads no certificates and does not say why a request failed.
#[derive(Debug)]
struct Sender {
    client: Arc<Client>,
    runtime: Handle,
    shown: String,
    warning: Mutex<Throttle>,
}

#[async_trait::async_trait]
impl opentelemetry_http::HttpClient for Sender {
    async fn send_bytes(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, HttpError> {
        // The SDK calls this from a thread that has no runtime.
        let client = self.client.clone();
        let reply = self.runtime.spawn(async move { client.send(request.into_body()).await }).await?;
        let problem = reply.as_ref().map_or_else(|failure| &failure.why, |accepted| &accepted.message);
        if !problem.is_empty() && self.warning.lock().is_ok_and(|mut warning| warning.is_due()) {
            tracing::warn!("cannot deliver all metrics to {}: {problem}", self.shown);
        }
        reply.map(|_| http::Response::default()).map_err(|failure| failure.why.into())
    }
}
