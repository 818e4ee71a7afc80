//! Encodes finished spans into batches of a bounded size, and raises their alerts.

use bytes::Bytes;

use super::Payload;
use super::alert::{Alert, AlertKind, TraceUrl};
use super::otlp::{Envelope, encode};
use crate::model::attribute::{Attributes, Name};
use crate::model::span::{Resource, Span, Stuck};

/// Well under what receivers take, and small enough to be encoded within a processor's cache.
/// A span that is larger goes alone.
pub const MAX_BATCH_BYTES: usize = 384 << 10;

#[derive(Debug)]
pub struct Batcher {
    pub envelope: Envelope,
    pub trace_url: TraceUrl,
    alert_on: Vec<AlertKind>,
    /// The resource of the latest span, and `envelope` with that.
    labelled: (Resource, Envelope),
    /// The batch that is being filled: its service, its spans in protobuf, and their size.
    service: Name,
    spans: Vec<Bytes>,
    bytes: usize,
    /// What can be queued.
    pub(super) ready: Vec<Payload>,
}

impl Batcher {
    pub fn new(envelope: Envelope, trace_url: TraceUrl, alert_on: Vec<AlertKind>) -> Self {
        Self {
            labelled: (None, envelope.clone()),
            envelope,
            trace_url,
            alert_on,
            service: Name::default(),
            spans: Vec::new(),
            bytes: 0,
            ready: Vec::new(),
        }
    }

    pub fn add(&mut self, mut span: Span, may_alert: bool) {
        if span.resource != self.labelled.0 || span.service != self.service {
            self.flush();
            self.labelled = (span.resource.clone(), self.envelope.with(&span.resource));
            self.service = span.service.clone();
        }
        if let Some(kind) = AlertKind::of(&span).filter(|kind| may_alert && self.alert_on.contains(kind)) {
            self.add_alert(Alert::new(kind, &span, &self.labelled.1, &self.trace_url));
        }
        let protobuf = span.protobuf.take().unwrap_or_else(|| encode::span_alone(&span, &self.labelled.1));
        if self.bytes + protobuf.len() > MAX_BATCH_BYTES {
            self.flush();
        }
        self.bytes += protobuf.len();
        self.spans.push(protobuf);
    }

    /// Encodes spans ahead of [`Self::add`], and frees the parts that nothing reads after that. A span's many small
    /// allocations are much slower to read and free on another core than on the one that made them.
    pub fn encoder(&self, keeps_attributes: bool) -> impl Fn(&mut [Span]) + Send + Sync + use<> {
        let envelope = self.envelope.clone();
        move |spans| {
            for spans in spans.chunk_by_mut(|one, next| one.resource == next.resource) {
                let envelope = envelope.with(&spans[0].resource);
                let (mut all, mut lengths) = (Vec::with_capacity(spans.iter().map(Span::weight).sum()), Vec::new());
                for span in &mut *spans {
                    let start = all.len();
                    encode::span(&mut all, span, &envelope);
                    lengths.push(all.len() - start);
                    if AlertKind::of(span).is_none() {
                        span.events = Vec::new();
                        if !keeps_attributes && !span.is_root() {
                            span.attributes = Attributes::default();
                        }
                    }
                }
                let mut all = Bytes::from(all);
                spans.iter_mut().zip(lengths).for_each(|(span, length)| span.protobuf = Some(all.split_to(length)));
            }
        }
    }

    pub fn add_stuck(&mut self, stuck: &Stuck) {
        let alert = Alert::of_stuck(stuck, &self.envelope.with(&stuck.agent.resource), &self.trace_url);
        if self.alert_on.contains(&alert.kind) {
            self.add_alert(alert);
        }
    }

    pub fn add_alert(&mut self, alert: Alert) {
        self.ready.push(Payload::Alerts(vec![alert]));
    }

    /// Where a person finds a span: its link, or else its trace id.
    pub fn locate(&self, run: u128, span: u64) -> String {
        let trace = self.envelope.trace_of(run);
        self.trace_url.link(trace, span).unwrap_or_else(|| format!("trace {trace:032x}"))
    }

    /// Closes the batch that is being filled.
    pub fn flush(&mut self) {
        if std::mem::take(&mut self.bytes) > 0 {
            self.ready.push(Payload::Spans(encode::batch(&self.labelled.1, &self.service, &self.spans)));
            self.spans.clear();
        }
    }
}
