//! Groups finished spans into batches of a bounded size, and raises their alerts.

use std::sync::Arc;

use super::ExportItem;
use super::alert::{Alert, AlertKind, TraceUrl};
use super::otlp::{Batch, Envelope};
use crate::model::span::{Resource, Span, Stuck};

/// Well under what receivers take, and small enough to be encoded within a processor's cache.
/// A span that is larger goes alone.
pub const MAX_BATCH_BYTES: usize = 512 << 10;
const ALERT_BYTES: usize = 1 << 10;

#[derive(Debug)]
pub struct Batcher {
    pub envelope: Arc<Envelope>,
    pub trace_url: TraceUrl,
    alert_on: Vec<AlertKind>,
    /// The resource of the latest span, and `envelope` with that.
    labelled: (Resource, Arc<Envelope>),
    open: Option<Batch>,
    open_bytes: usize,
    /// What can be queued, each with an estimate of its size in a request.
    pub(super) ready: Vec<(ExportItem, usize)>,
}

impl Batcher {
    pub fn new(envelope: Envelope, trace_url: TraceUrl, alert_on: Vec<AlertKind>) -> Self {
        let envelope = Arc::new(envelope);
        Self {
            labelled: (None, envelope.clone()),
            envelope,
            trace_url,
            alert_on,
            open: None,
            open_bytes: 0,
            ready: Vec::new(),
        }
    }

    pub fn add(&mut self, span: Span, may_alert: bool) {
        if span.resource != self.labelled.0 {
            self.flush();
            self.labelled = (span.resource.clone(), self.envelope.with(&span.resource).into());
        }
        if let Some(kind) = AlertKind::of(&span).filter(|kind| may_alert && self.alert_on.contains(kind)) {
            self.add_alert(Alert::new(kind, &span, &self.labelled.1, &self.trace_url));
        }
        let weight = span.weight();
        let is_full = self.open_bytes + weight > MAX_BATCH_BYTES;
        if is_full || self.open.as_ref().is_some_and(|batch| !batch.takes(&span)) {
            self.flush();
        }
        self.open_bytes += weight;
        // After one full batch, the next is likely to fill too.
        let new =
            || Batch::new(self.labelled.1.clone(), span.service.clone(), if is_full { MAX_BATCH_BYTES } else { 0 });
        self.open.get_or_insert_with(new).push(&span);
    }

    pub fn add_stuck(&mut self, stuck: &Stuck) {
        let alert = Alert::of_stuck(stuck, &self.envelope.with(&stuck.agent.resource), &self.trace_url);
        if self.alert_on.contains(&alert.kind) {
            self.add_alert(alert);
        }
    }

    pub fn add_alert(&mut self, alert: Alert) {
        self.ready.push((ExportItem::Alert(alert.into()), ALERT_BYTES));
    }

    /// Where a person finds a span: its link, or else its trace id.
    pub fn place(&self, run: u128, span: u64) -> String {
        let trace = self.envelope.trace_of(run);
        self.trace_url.link(trace, span).unwrap_or_else(|| format!("trace {trace:032x}"))
    }

    /// Closes the batch that is being filled.
    pub fn flush(&mut self) {
        if let Some(batch) = self.open.take() {
            self.ready.push((ExportItem::Batch(batch), std::mem::take(&mut self.open_bytes)));
        }
    }
}
