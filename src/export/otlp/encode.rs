//! Finished spans as OpenTelemetry's `SpanData`.

use opentelemetry::trace::{Event, Link, SpanContext, Status, TraceFlags, TraceState};
use opentelemetry::{Array, InstrumentationScope, KeyValue, SpanId, TraceId};
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};

use super::Envelope;
use crate::model::attribute::{Attributes, Value};
use crate::model::span::{Span, SpanKind};

pub fn span_data(span: &Span, envelope: &Envelope, scope: &InstrumentationScope, state: &TraceState) -> SpanData {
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
