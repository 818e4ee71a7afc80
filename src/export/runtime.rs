//! The thread that sends, beside the one that reads.

use std::future::pending;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use reqwest::Url;
use tokio::runtime::{Builder, Handle};

use super::exporter::Transport;
use super::open_spans::{OpenSpans, TIMEOUT_FACTOR};
use super::otlp::{Endpoint, FileWriter, GrpcClient, HttpClient, Protocol};
use super::reply::Failure;
use super::webhook::Webhook;
use super::{AlertFormat, DeadLetterFile, Exporter, ExporterKind, Filter, Health, Signal};

#[derive(Debug, Default)]
pub struct Destinations {
    pub endpoint: Option<Endpoint>,
    pub output: Option<PathBuf>,
    /// Adds to `output` rather than replacing it, as a daemon always does.
    pub append: bool,
    pub webhook: Option<(Url, AlertFormat)>,
    pub filter: Filter,
    /// How often the endpoint also gets the spans that are still open.
    pub open_spans: Option<Duration>,
}

pub struct ExportRuntime {
    pub handle: Handle,
    /// In the order of [`ExporterKind`].
    pub exporters: Vec<Arc<Exporter>>,
    pub dead_letters: Arc<DeadLetterFile>,
    pub open_spans: Option<OpenSpans>,
}

impl ExportRuntime {
    /// A `daemon` logs its failures as they happen, and appends to its output.
    pub fn start(destinations: &Destinations, dead_letters: DeadLetterFile, daemon: bool) -> anyhow::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new().name("export".into()).spawn(move || runtime.block_on(pending::<()>()))?;
        let _within = handle.enter();
        let (mut exporters, dead_letters) = (Vec::new(), Arc::new(dead_letters));
        let mut add = |shown, transport| {
            exporters.push(Exporter::new(shown, transport, destinations.filter, dead_letters.clone(), daemon).into())
        };
        if let Some(endpoint) = &destinations.endpoint {
            add(endpoint.shown(), transport(endpoint)?);
        }
        if let Some(path) = &destinations.output {
            let shown = if path.as_os_str() == "-" { "standard output".to_owned() } else { path.display().to_string() };
            let writer = FileWriter::open(path, daemon || destinations.append)
                .with_context(|| format!("cannot write to {shown}"))?;
            add(shown, Transport::File(writer.into()));
        }
        if let Some((url, format)) = &destinations.webhook {
            add("the alert webhook".to_owned(), Transport::Webhook(Webhook::new(url.clone(), *format)?));
        }
        let mut open_spans = None;
        if let Some((interval, endpoint)) = destinations.open_spans.zip(destinations.endpoint.as_ref()) {
            let transport = transport(&Endpoint { timeout: endpoint.timeout * TIMEOUT_FACTOR, ..endpoint.clone() })?;
            let exporter = Exporter::new(endpoint.shown(), transport, destinations.filter, dead_letters.clone(), false);
            open_spans = Some(OpenSpans::new(exporter, interval));
        } else if destinations.open_spans.is_some() {
            tracing::warn!("--open-spans needs an endpoint, and does nothing here: --output gets only final spans");
        }
        Ok(Self { handle: handle.clone(), exporters, dead_letters, open_spans })
    }

    pub fn exporter(&self, kind: ExporterKind) -> Option<&Exporter> {
        self.exporters.iter().map(Arc::as_ref).find(|exporter| exporter.kind == kind)
    }

    /// For when the process is about to end, by a deadline or not.
    pub fn begin_shutdown(&self, has_deadline: bool) {
        self.exporters
            .iter()
            .filter_map(|exporter| exporter.webhook())
            .for_each(|webhook| webhook.begin_shutdown(has_deadline));
    }

    /// The health of the signal's first exporter: the endpoint's, if there is also an output file.
    pub fn health(&self, signal: Signal) -> Health {
        let exporter = self.exporters.iter().find(|exporter| exporter.kind.signal() == signal);
        exporter.map(|exporter| exporter.health().clone()).unwrap_or_default()
    }

    /// Sends the endpoint a request with no spans.
    pub fn try_endpoint(&self) -> Result<(), Failure> {
        let Some(exporter) = self.exporter(ExporterKind::Endpoint) else { return Ok(()) };
        self.handle.block_on(exporter.send_empty()).map(drop)
    }
}

fn transport(endpoint: &Endpoint) -> anyhow::Result<Transport> {
    Ok(match endpoint.protocol {
        Protocol::Grpc => Transport::Grpc(GrpcClient::new(endpoint)?.into()),
        Protocol::HttpProtobuf | Protocol::HttpJson => Transport::Http(HttpClient::new(endpoint)?),
    })
}
