//! Packs finished spans into what a lane carries: batches cut by bytes, and alerts.

use std::sync::Arc;

use super::alert::{Alert, AlertKind, TraceUrl};
use super::otlp::{Batch, Envelope, Payload};
use crate::trace::Span;

/// Well under the 4 MiB that gRPC receivers take by default.
pub const MAX_BATCH_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub enum Cargo {
    Spans(Payload),
    Alert(Box<Alert>),
}

impl Cargo {
    /// How many spans or alerts it holds.
    pub fn count(&self) -> u64 {
        match self {
            Self::Spans(payload) => payload.len() as u64,
            Self::Alert(_) => 1,
        }
    }
}

#[derive(Debug)]
pub struct Packer {
    pub envelope: Arc<Envelope>,
    pub trace_url: TraceUrl,
    alert_on: Vec<AlertKind>,
    open: Vec<Span>,
    open_bytes: usize,
    batches: Vec<(Batch, usize)>,
    alerts: Vec<Alert>,
}

impl Packer {
    pub fn new(envelope: Envelope, trace_url: TraceUrl, alert_on: Vec<AlertKind>) -> Self {
        Self {
            envelope: envelope.into(),
            trace_url,
            alert_on,
            open: Vec::new(),
            open_bytes: 0,
            batches: Vec::new(),
            alerts: Vec::new(),
        }
    }

    pub fn add(&mut self, span: Span, may_alert: bool) {
        if let Some(kind) = AlertKind::of(&span).filter(|kind| may_alert && self.alert_on.contains(kind)) {
            self.alerts.push(Alert::new(kind, &span, &self.envelope, &self.trace_url));
        }
        let weight = span.weight();
        if self.open_bytes + weight > MAX_BATCH_BYTES
            || self.open.first().is_some_and(|first| first.service != span.service)
        {
            self.flush();
        }
        self.open_bytes += weight;
        self.open.push(span);
    }

    /// Closes the batch that is being filled.
    pub fn flush(&mut self) {
        if !self.open.is_empty() {
            let batch = Batch { envelope: self.envelope.clone(), spans: std::mem::take(&mut self.open) };
            self.batches.push((batch, std::mem::take(&mut self.open_bytes)));
        }
    }

    /// The closed batches, each with its weight in bytes.
    pub fn take_batches(&mut self) -> Vec<(Batch, usize)> {
        std::mem::take(&mut self.batches)
    }

    pub fn take_alerts(&mut self) -> Vec<Alert> {
        std::mem::take(&mut self.alerts)
    }
}
