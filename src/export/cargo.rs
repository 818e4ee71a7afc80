//! Packs finished spans into what a lane carries: batches cut by bytes, and alerts.

use std::sync::Arc;

use super::alert::{Alert, AlertKind, TraceUrl};
use super::otlp::{Batch, Envelope, Payload};
use crate::model::span::Span;

/// Well under what receivers take, and small enough to be encoded within a processor's cache.
/// A span that is larger goes alone.
pub const MAX_BATCH_BYTES: usize = 512 << 10;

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
    open: Option<Batch>,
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
            open: None,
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
        let is_full = self.open_bytes + weight > MAX_BATCH_BYTES;
        if is_full || self.open.as_ref().is_some_and(|batch| !batch.takes(&span)) {
            self.flush();
        }
        self.open_bytes += weight;
        // After one full batch, the next is likely to fill too.
        let new = || Batch::new(self.envelope.clone(), span.service.clone(), if is_full { MAX_BATCH_BYTES } else { 0 });
        self.open.get_or_insert_with(new).push(&span);
    }

    /// Closes the batch that is being filled.
    pub fn flush(&mut self) {
        if let Some(batch) = self.open.take() {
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
