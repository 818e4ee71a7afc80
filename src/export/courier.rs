//! The thread that encodes and sends, beside the one that reads.

use std::future::pending;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use reqwest::Url;
use tokio::runtime::{Builder, Handle};

use super::cargo::Cargo;
use super::lane::{Destination, Lane, LaneName};
use super::otlp::{Endpoint, FileWriter, GrpcExporter, HttpExporter, Payload, Protocol};
use super::reply::Reply;
use super::spill::Spill;
use super::webhook::{AlertFormat, Webhook};

#[derive(Debug, Default)]
pub struct Destinations {
    pub endpoint: Option<Endpoint>,
    pub output: Option<PathBuf>,
    /// Adds to `output` rather than replacing it, as a daemon always does.
    pub append: bool,
    pub webhook: Option<(Url, AlertFormat)>,
}

pub struct Courier {
    pub runtime: Handle,
    /// The one that counts for spans comes first.
    pub lanes: Vec<Arc<Lane>>,
}

impl Courier {
    /// A `daemon` logs its failures as they happen, and appends to its output.
    pub fn start(destinations: &Destinations, set_aside: Arc<Spill>, daemon: bool) -> anyhow::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new().name("courier".into()).spawn(move || runtime.block_on(pending::<()>()))?;
        let _within = handle.enter();
        let mut lanes = Vec::new();
        let mut add = |name, shown, destination| {
            lanes.push(Arc::new(Lane::new(name, shown, destination, set_aside.clone(), daemon)))
        };
        if let Some(endpoint) = &destinations.endpoint {
            let destination = match endpoint.protocol {
                Protocol::Grpc => Destination::Grpc(GrpcExporter::new(endpoint)?),
                Protocol::HttpProtobuf | Protocol::HttpJson => Destination::Http(HttpExporter::new(endpoint)?),
            };
            add(LaneName::Endpoint, endpoint.shown(), destination);
        }
        if let Some(path) = &destinations.output {
            let shown = if path.as_os_str() == "-" { "standard output".to_owned() } else { path.display().to_string() };
            let writer = FileWriter::open(path, daemon || destinations.append)
                .with_context(|| format!("cannot write to {shown}"))?;
            add(LaneName::Output, shown, Destination::File(writer.into()));
        }
        if let Some((url, format)) = &destinations.webhook {
            add(
                LaneName::Webhook,
                "the alert webhook".to_owned(),
                Destination::Webhook(Webhook::new(url.clone(), *format)?),
            );
        }
        Ok(Self { runtime: handle.clone(), lanes })
    }

    /// Calls `done` on the courier's thread once the lane is through with `cargo`.
    pub fn send(&self, lane: &Arc<Lane>, cargo: Arc<Cargo>, done: impl FnOnce() + Send + 'static) {
        let lane = lane.clone();
        self.runtime.spawn(async move {
            lane.deliver(cargo).await;
            done();
        });
    }

    /// Gives up pacing, for when the process has only so long to live.
    pub fn hurry(&self) {
        self.lanes.iter().for_each(|lane| lane.hurry());
    }

    /// Sends the endpoint a request with no spans. It is not empty, since some servers refuse a POST with no body.
    pub fn try_endpoint(&self) -> Reply {
        let Some(lane) = self.lanes.iter().find(|lane| lane.name == LaneName::Endpoint) else { return Reply::Accepted };
        let request = ExportTraceServiceRequest { resource_spans: vec![Default::default()] };
        self.runtime.block_on(lane.send(&Cargo::Spans(Payload::Request(request)).into()))
    }
}
