//! Finished spans as OTLP messages.

use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue};
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{self as otlp, SpanFlags, Status, span};

use super::Envelope;
use crate::model::attribute::{Attributes, Value};
use crate::model::span::{Span, SpanKind};

/// Before an attribute's key, names the attribute that holds its length before it was cut.
pub const TRUNCATED: &str = "tailspan.truncated.";
/// W3C's `sampled`, and that it is known whether the parent is remote.
const FLAGS: u32 = 1 | SpanFlags::ContextHasIsRemoteMask as u32;
const REMOTE_FLAGS: u32 = FLAGS | SpanFlags::ContextIsRemoteMask as u32;

pub fn span(span: &Span, envelope: &Envelope) -> otlp::Span {
    let state = || envelope.nesting().map(|parent| parent.state.clone()).unwrap_or_default();
    let link = |trace: u128, span: u64, trace_state, flags| span::Link {
        trace_id: trace.to_be_bytes().into(),
        span_id: span.to_be_bytes().into(),
        trace_state,
        flags,
        ..span::Link::default()
    };
    let earlier = span.link.map(|to| link(envelope.trace_of(to.trace), to.span, state(), FLAGS));
    let unsampled = envelope.parent.as_ref().filter(|parent| span.is_root() && !parent.sampled);
    let caller = unsampled.map(|parent| link(parent.trace, parent.span, parent.state.clone(), REMOTE_FLAGS & !1));
    let remote_parent = envelope.nesting().filter(|_| span.is_root()).map(|parent| parent.span);
    let events = span.events.iter().map(|event| {
        let mut attributes = Vec::with_capacity(event.attributes.iter().len());
        append(&mut attributes, &event.attributes);
        let name = event.name.as_str().to_owned();
        span::Event { time_unix_nano: event.time.0, name, attributes, dropped_attributes_count: 0 }
    });
    let failed = |cause: &str| Status { code: StatusCode::Error.into(), message: cause.to_owned() };
    otlp::Span {
        trace_id: envelope.trace_of(span.trace).to_be_bytes().into(),
        span_id: span.id.to_be_bytes().into(),
        trace_state: state(),
        parent_span_id: span.parent.or(remote_parent).map(|id| id.to_be_bytes().into()).unwrap_or_default(),
        flags: if remote_parent.is_some() { REMOTE_FLAGS } else { FLAGS },
        name: name(span, envelope.detailed_names),
        kind: if span.kind == SpanKind::Chat { span::SpanKind::Client } else { span::SpanKind::Internal }.into(),
        start_time_unix_nano: span.start.0,
        end_time_unix_nano: span.end.0,
        attributes: attributes(span, envelope),
        events: events.collect(),
        links: earlier.into_iter().chain(caller).collect(),
        status: Some(span.ending.cause().map(failed).unwrap_or_default()),
        ..otlp::Span::default()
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

fn attributes(span: &Span, envelope: &Envelope) -> Vec<KeyValue> {
    let mut all = Vec::with_capacity(span.attributes.iter().len() + 5);
    all.push(text("gen_ai.operation.name", span.kind.operation()));
    all.push(text("gen_ai.conversation.id", &span.conversation));
    match span.kind {
        SpanKind::Agent | SpanKind::Continued => all.push(text("gen_ai.agent.name", &span.subject)),
        SpanKind::Tool => all.push(text("gen_ai.tool.name", &span.subject)),
        SpanKind::Chat => {}
    }
    if matches!(span.kind, SpanKind::Agent | SpanKind::Tool) {
        all.push(text("tailspan.outcome", span.ending.outcome()));
    }
    all.extend(span.ending.error_type().map(|kind| text("error.type", kind)));
    // LLM viewers look for the user on the root span, and drop the resource.
    let user = envelope.resource.iter().find(|(key, _)| span.is_root() && key == "user.id");
    all.extend(user.map(|(key, user)| text(key, user)));
    append(&mut all, &span.attributes);
    all
}

fn append(all: &mut Vec<KeyValue>, attributes: &Attributes) {
    for (attribute, value) in attributes.iter() {
        let key = attribute.key();
        all.push(match value {
            Value::Name(name) => text(key, name),
            Value::Text(content) => text(key, content.as_str()),
            Value::Int(number) => pair(key, Any::IntValue(*number)),
            Value::Float(number) => pair(key, Any::DoubleValue(*number)),
            Value::Bool(flag) => pair(key, Any::BoolValue(*flag)),
            Value::List(names) => {
                let values = names.iter().map(|name| AnyValue { value: Some(Any::StringValue(name.to_string())) });
                pair(key, Any::ArrayValue(ArrayValue { values: values.collect() }))
            }
        });
        if let Value::Text(text) = value
            && let Some(length) = text.full_length()
        {
            all.push(pair(&[TRUNCATED, key].concat(), Any::IntValue(length.cast_signed())));
        }
    }
}

pub fn pair(key: &str, value: Any) -> KeyValue {
    KeyValue { key: key.to_owned(), value: Some(AnyValue { value: Some(value) }), ..KeyValue::default() }
}

pub fn text(key: &str, value: &str) -> KeyValue {
    pair(key, Any::StringValue(value.to_owned()))
}
