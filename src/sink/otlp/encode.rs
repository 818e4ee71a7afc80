//! Finished spans as OpenTelemetry's `SpanData`, and as OTLP requests.

use std::sync::Arc;

use opentelemetry::trace::{Event, Link, SpanContext, Status, TraceFlags, TraceState};
use opentelemetry::{Array, InstrumentationScope, KeyValue, SpanId, TraceId};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::transform::trace::tonic::group_spans_by_resource_and_scope;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};
use serde::{Deserialize, Serialize};

use crate::attribute::{Attributes, Value};
use crate::trace::{Span, SpanKind};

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
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    pub envelope: Arc<Envelope>,
    pub spans: Vec<Span>,
}

impl Batch {
    fn resource_attributes(&self) -> Vec<(String, String)> {
        self.envelope.resource_of(self.spans.first().map_or("", |span| &span.service))
    }

    pub fn resource(&self) -> Resource {
        let attributes = self.resource_attributes().into_iter().map(|(key, value)| KeyValue::new(key, value));
        Resource::builder_empty().with_attributes(attributes).build()
    }

    pub fn span_data(&self) -> Vec<SpanData> {
        let scope = InstrumentationScope::builder("tailspan").with_version(self.envelope.version.clone()).build();
        let state = self.envelope.parent.as_ref().and_then(|parent| parent.state.parse().ok()).unwrap_or_default();
        self.spans.iter().map(|span| span_data(span, &self.envelope, &scope, &state)).collect()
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
            Self::Batch(batch) => batch.spans.len(),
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
            Self::Batch(batch) => {
                Self::Batch(Batch { envelope: batch.envelope.clone(), spans: batch.spans[half].to_vec() })
            }
            Self::Request(request) => {
                let (mut request, mut index) = (request.clone(), 0..);
                for resource in &mut request.resource_spans {
                    for scope in &mut resource.scope_spans {
                        scope.spans.retain(|_| index.next().is_some_and(|index| half.contains(&index)));
                    }
                    resource.scope_spans.retain(|scope| !scope.spans.is_empty());
                }
                request.resource_spans.retain(|resource| !resource.scope_spans.is_empty());
                Self::Request(request)
            }
        }))
    }
}

fn span_data(span: &Span, envelope: &Envelope, scope: &InstrumentationScope, state: &TraceState) -> SpanData {
    let context = |trace: u128, id: u64| {
        SpanContext::new(
            TraceId::from(envelope.trace_of(trace)),
            SpanId::from(id),
            TraceFlags::SAMPLED,
            false,
            state.clone(),
        )
    };
    let mut events = SpanEvents::default();
    events.events = span
        .events
        .iter()
        .map(|event| {
            let mut attributes = Vec::with_capacity(event.attributes.iter().len());
            append(&mut attributes, &event.attributes);
            Event::new(event.name.as_str(), event.time.into(), attributes, 0)
        })
        .collect();
    let mut links = SpanLinks::default();
    links.links.extend(span.link.map(|link| Link::with_context(context(link.trace, link.span))));
    let remote_parent = envelope.parent.as_ref().filter(|_| span.is_root()).map(|parent| parent.span);
    SpanData {
        span_context: context(span.trace, span.id),
        parent_span_id: span.parent.or(remote_parent).map_or(SpanId::INVALID, SpanId::from),
        parent_span_is_remote: remote_parent.is_some(),
        span_kind: if span.kind == SpanKind::Chat {
            opentelemetry::trace::SpanKind::Client
        } else {
            opentelemetry::trace::SpanKind::Internal
        },
        name: name(span, envelope.detailed_names).into(),
        start_time: span.start.into(),
        end_time: span.end.into(),
        attributes: attributes(span),
        dropped_attributes_count: 0,
        events,
        links,
        status: span.ending.cause().map_or(Status::Unset, |cause| Status::error(cause.to_owned())),
        instrumentation_scope: scope.clone(),
    }
}

fn name(span: &Span, detailed: bool) -> String {
    let name = if span.subject.is_empty() {
        span.kind.operation().to_owned()
    } else {
        [span.kind.operation(), " ", &span.subject].concat()
    };
    match span.summary().filter(|_| detailed) {
        Some(summary) => [&name, ": ", summary].concat(),
        None => name,
    }
}

fn attributes(span: &Span) -> Vec<KeyValue> {
    let mut all = Vec::with_capacity(span.attributes.iter().len() + 5);
    all.push(KeyValue::new("gen_ai.operation.name", span.kind.operation()));
    all.push(KeyValue::new("gen_ai.conversation.id", span.conversation.clone()));
    match span.kind {
        SpanKind::Agent | SpanKind::Continued => all.push(KeyValue::new("gen_ai.agent.name", span.subject.clone())),
        SpanKind::Tool => all.push(KeyValue::new("gen_ai.tool.name", span.subject.clone())),
        SpanKind::Chat => {}
    }
    if matches!(span.kind, SpanKind::Agent | SpanKind::Tool) {
        all.push(KeyValue::new("tailspan.outcome", span.ending.outcome()));
    }
    all.extend(span.ending.error_type().map(|kind| KeyValue::new("error.type", kind)));
    append(&mut all, &span.attributes);
    all
}

fn append(all: &mut Vec<KeyValue>, attributes: &Attributes) {
    for (attribute, value) in attributes.iter() {
        let key = attribute.key();
        all.push(match value {
            Value::Name(name) => KeyValue::new(key, name.clone()),
            Value::Text(text) => KeyValue::new(key, text.shared()),
            Value::Int(number) => KeyValue::new(key, *number),
            Value::Float(number) => KeyValue::new(key, *number),
            Value::Bool(flag) => KeyValue::new(key, *flag),
            Value::List(names) => KeyValue::new(
                key,
                opentelemetry::Value::Array(Array::String(names.iter().cloned().map(Into::into).collect())),
            ),
        });
        if let Value::Text(text) = value
            && let Some(length) = text.full_length()
        {
            all.push(KeyValue::new(format!("tailspan.truncated.{key}"), length.cast_signed()));
        }
    }
}
