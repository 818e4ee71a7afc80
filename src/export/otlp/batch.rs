//! What goes into one OTLP request.

use std::ops::Range;
use std::sync::Arc;

use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::transform::trace::tonic::group_spans_by_resource_and_scope;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SpanData;
use serde::{Deserialize, Serialize};

use super::encode::span_data;
use crate::model::attribute::Name;
use crate::model::span::Span;

/// The settings that shape spans. The outbox keeps them with each batch, so that a resend is identical.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    /// With `service.name` only if the user set one.
    pub resource: Vec<(String, String)>,
    pub parent: Option<Parent>,
    pub detailed_names: bool,
    pub version: String,
}

/// The span in `TRACEPARENT`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parent {
    pub trace: u128,
    pub span: u64,
    pub state: String,
}

impl Envelope {
    /// The trace that a run's spans are sent in.
    pub fn trace_of(&self, run: u128) -> u128 {
        self.parent.as_ref().map_or(run, |parent| parent.trace)
    }

    pub fn resource_of(&self, service: &str) -> Vec<(String, String)> {
        let named = self.resource.iter().any(|(key, _)| key == "service.name");
        let default = (!named).then(|| ("service.name".to_owned(), service.to_owned()));
        let mut resource: Vec<_> = self.resource.iter().cloned().chain(default).collect();
        resource.sort();
        resource
    }
}

/// Spans of one service.
///
/// They are packed as soon as they are finished. That is how the outbox stores them, and it spares the reading
/// thread from sharing thousands of small allocations with the sending one, which is slow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    envelope: Arc<Envelope>,
    service: Name,
    count: usize,
    #[serde(with = "serde_bytes")]
    packed: Vec<u8>,
}

impl Batch {
    pub fn new(envelope: Arc<Envelope>, service: Name, expected_bytes: usize) -> Self {
        Self { envelope, service, count: 0, packed: Vec::with_capacity(expected_bytes) }
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn takes(&self, span: &Span) -> bool {
        self.service == span.service
    }

    pub fn push(&mut self, span: &Span) {
        // Writing to memory cannot fail.
        self.count += usize::from(postcard::to_io(span, &mut self.packed).is_ok());
    }

    /// Adds the spans of `other`, if they can share a request with these.
    pub fn absorb(&mut self, other: &Self) -> bool {
        let fits = self.envelope == other.envelope && self.service == other.service;
        if fits {
            self.count += other.count;
            self.packed.extend_from_slice(&other.packed);
        }
        fits
    }

    fn spans(&self) -> impl Iterator<Item = Span> {
        let mut packed = postcard::Deserializer::from_bytes(&self.packed);
        (0..self.count).map_while(move |_| {
            Span::deserialize(&mut packed)
                .inspect_err(|error| tracing::error!("spans in the outbox are damaged: {error}"))
                .ok()
        })
    }

    fn part(&self, range: Range<usize>) -> Self {
        let mut part = Self::new(self.envelope.clone(), self.service.clone(), 0);
        self.spans().take(range.end).skip(range.start).for_each(|span| part.push(&span));
        part
    }

    pub fn resource(&self) -> Resource {
        let attributes =
            self.envelope.resource_of(&self.service).into_iter().map(|(key, value)| KeyValue::new(key, value));
        Resource::builder_empty().with_attributes(attributes).build()
    }

    pub fn span_data(&self) -> Vec<SpanData> {
        let scope = InstrumentationScope::builder("tailspan").with_version(self.envelope.version.clone()).build();
        let state = self.envelope.parent.as_ref().and_then(|parent| parent.state.parse().ok()).unwrap_or_default();
        self.spans().map(|span| span_data(&span, &self.envelope, &scope, &state)).collect()
    }
}

#[derive(Clone, Debug)]
pub enum Payload {
    Batch(Batch),
    /// Read from an OTLP/JSON file, to be sent on unchanged.
    Request(ExportTraceServiceRequest),
}

impl Payload {
    pub fn len(&self) -> usize {
        match self {
            Self::Batch(batch) => batch.len(),
            Self::Request(request) => request
                .resource_spans
                .iter()
                .flat_map(|resource| &resource.scope_spans)
                .map(|scope| scope.spans.len())
                .sum(),
        }
    }

    pub fn request(&self) -> ExportTraceServiceRequest {
        match self {
            Self::Request(request) => request.clone(),
            Self::Batch(batch) => {
                let mut resource_spans =
                    group_spans_by_resource_and_scope(batch.span_data(), &(&batch.resource()).into());
                // A `Resource` is a hash map, and the same input must give the same bytes.
                for resource in resource_spans.iter_mut().filter_map(|spans| spans.resource.as_mut()) {
                    resource.attributes.sort_by(|a, b| a.key.cmp(&b.key));
                }
                ExportTraceServiceRequest { resource_spans }
            }
        }
    }

    /// One line of an OTLP/JSON file.
    pub fn json_line(&self) -> serde_json::Result<Vec<u8>> {
        let mut line = serde_json::to_vec(&self.request())?;
        line.push(b'\n');
        Ok(line)
    }

    /// `None` for a single span.
    pub fn halves(&self) -> Option<[Self; 2]> {
        let middle = Some(self.len() / 2).filter(|middle| *middle > 0)?;
        Some([0..middle, middle..self.len()].map(|half| match self {
            Self::Batch(batch) => Self::Batch(batch.part(half)),
            Self::Request(request) => {
                let mut index = 0..;
                Self::part_of(request.clone(), |_| index.next().is_some_and(|index| half.contains(&index)))
            }
        }))
    }

    /// The spans of `request` that are `wanted`, which is asked of each in turn with its trace id.
    pub fn part_of(mut request: ExportTraceServiceRequest, mut wanted: impl FnMut(u128) -> bool) -> Self {
        for resource in &mut request.resource_spans {
            for scope in &mut resource.scope_spans {
                scope.spans.retain(|span| wanted(span.trace_id[..].try_into().map_or(0, u128::from_be_bytes)));
            }
            resource.scope_spans.retain(|scope| !scope.spans.is_empty());
        }
        request.resource_spans.retain(|resource| !resource.scope_spans.is_empty());
        Self::Request(request)
    }
}
