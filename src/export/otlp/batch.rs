//! What goes into one OTLP request.

use std::collections::BTreeMap;
use std::sync::Arc;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans};
use serde::{Deserialize, Serialize};

use super::encode;
use crate::model::attribute::Name;
use crate::model::span::{self, Span};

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
    pub sampled: bool,
}

impl Envelope {
    /// The span that runs are put under. One that is not sampled will never reach the backend, and is only linked to.
    pub fn nesting(&self) -> Option<&Parent> {
        self.parent.as_ref().filter(|parent| parent.sampled)
    }

    /// The trace that a run's spans are sent in.
    pub fn trace_of(&self, run: u128) -> u128 {
        self.nesting().map_or(run, |parent| parent.trace)
    }

    /// With an input's own attributes, which win over those for all inputs.
    pub fn with(&self, own: &span::Resource) -> Self {
        let mut resource: BTreeMap<String, String> = self.resource.iter().cloned().collect();
        resource.extend(own.as_deref().cloned().unwrap_or_default());
        Self { resource: resource.into_iter().collect(), ..self.clone() }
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

    pub fn has_resource_of(&self, other: &Self) -> bool {
        self.envelope == other.envelope && self.service == other.service
    }

    /// Fails if the packed spans are damaged.
    pub fn request(&self) -> anyhow::Result<ExportTraceServiceRequest> {
        let mut packed = postcard::Deserializer::from_bytes(&self.packed);
        let mut spans = Vec::with_capacity(self.count.min(self.packed.len()));
        for _ in 0..self.count {
            spans.push(encode::span(&Span::deserialize(&mut packed)?, &self.envelope));
        }
        anyhow::ensure!(packed.finalize()?.is_empty(), "it has bytes after its last span");
        let attributes =
            self.envelope.resource_of(&self.service).iter().map(|(key, value)| encode::text(key, value)).collect();
        let (name, version) = ("tailspan".to_owned(), self.envelope.version.clone());
        let scope = Some(InstrumentationScope { name, version, ..InstrumentationScope::default() });
        let resource_spans = ResourceSpans {
            resource: Some(Resource { attributes, ..Resource::default() }),
            scope_spans: vec![ScopeSpans { scope, spans, ..ScopeSpans::default() }],
            ..ResourceSpans::default()
        };
        Ok(ExportTraceServiceRequest { resource_spans: vec![resource_spans] })
    }
}
