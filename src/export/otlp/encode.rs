//! Finished spans in OTLP's protobuf.
//!
//! They are written field by field. Building `opentelemetry-proto`'s messages first takes two allocations for each
//! attribute, which was a quarter of an export's time.

use bytes::Bytes;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{SpanFlags, Status, span};
use prost::encoding::{self, WireType, encode_key, encode_varint, encoded_len_varint};

use super::{Batch, Envelope};
use crate::model::attribute::{Attributes, Value};
use crate::model::span::{Span, SpanKind};

/// Before an attribute's key, names the attribute that holds its length before it was cut.
pub const TRUNCATED: &str = "tailspan.truncated.";
/// W3C's `sampled`, and that it is known whether the parent is remote.
const FLAGS: u32 = 1 | SpanFlags::ContextHasIsRemoteMask as u32;
const REMOTE_FLAGS: u32 = FLAGS | SpanFlags::ContextIsRemoteMask as u32;

/// The numbers of fields in OTLP's `trace.proto` and `common.proto`.
mod field {
    pub const RESOURCE_SPANS: u32 = 1;
    pub const RESOURCE: u32 = 1;
    pub const SCOPE_SPANS: u32 = 2;
    pub const SCOPE: u32 = 1;
    pub const SPAN: u32 = 2;

    pub const TRACE_ID: u32 = 1;
    pub const SPAN_ID: u32 = 2;
    pub const TRACE_STATE: u32 = 3;
    pub const PARENT_SPAN_ID: u32 = 4;
    pub const NAME: u32 = 5;
    pub const KIND: u32 = 6;
    pub const START: u32 = 7;
    pub const END: u32 = 8;
    pub const ATTRIBUTE: u32 = 9;
    pub const EVENT: u32 = 11;
    pub const LINK: u32 = 13;
    pub const STATUS: u32 = 15;
    pub const FLAGS: u32 = 16;

    pub const EVENT_TIME: u32 = 1;
    pub const EVENT_NAME: u32 = 2;
    pub const EVENT_ATTRIBUTE: u32 = 3;

    pub const KEY: u32 = 1;
    pub const VALUE: u32 = 2;
    pub const STRING_VALUE: u32 = 1;
}

/// A request of spans that [`span`] has written.
pub fn batch(envelope: &Envelope, service: &str, spans: &[Bytes]) -> Batch {
    let attributes = envelope.resource_of(service).into_iter().map(|(key, value)| pair(&key, Any::StringValue(value)));
    let resource = Resource { attributes: attributes.collect(), ..Resource::default() };
    let (name, version) = ("tailspan".to_owned(), envelope.version.clone());
    let scope = InstrumentationScope { name, version, ..InstrumentationScope::default() };
    let scope_length =
        encoding::message::encoded_len(field::SCOPE, &scope) + spans.iter().map(Bytes::len).sum::<usize>();
    let length = encoding::message::encoded_len(field::RESOURCE, &resource) + with_header(scope_length);

    let mut out = Vec::with_capacity(with_header(length));
    header(&mut out, field::RESOURCE_SPANS, length);
    encoding::message::encode(field::RESOURCE, &resource, &mut out);
    header(&mut out, field::SCOPE_SPANS, scope_length);
    encoding::message::encode(field::SCOPE, &scope, &mut out);
    spans.iter().for_each(|span| out.extend_from_slice(span));
    Batch { count: spans.len(), protobuf: out.into() }
}

pub fn span_alone(finished: &Span, envelope: &Envelope) -> Bytes {
    let mut out = Vec::with_capacity(finished.weight());
    span(&mut out, finished, envelope);
    out.into()
}

pub fn span(out: &mut Vec<u8>, span: &Span, envelope: &Envelope) {
    let remote_parent = envelope.nesting().filter(|_| span.is_root()).map(|parent| parent.span);
    let kind = if span.kind == SpanKind::Chat { span::SpanKind::Client } else { span::SpanKind::Internal };
    let failed = |cause: &str| Status { code: StatusCode::Error.into(), message: cause.to_owned() };
    message(out, field::SPAN, 2, |out| {
        bytes(out, field::TRACE_ID, &envelope.trace_of(span.trace).to_be_bytes());
        bytes(out, field::SPAN_ID, &span.id.to_be_bytes());
        if let Some(parent) = envelope.nesting() {
            bytes(out, field::TRACE_STATE, parent.state.as_bytes());
        }
        if let Some(parent) = span.parent.or(remote_parent) {
            bytes(out, field::PARENT_SPAN_ID, &parent.to_be_bytes());
        }
        message(out, field::NAME, 1, |out| name(out, span, envelope.detailed_names));
        encoding::int32::encode(field::KIND, &kind.into(), out);
        encoding::fixed64::encode(field::START, &span.start.0, out);
        encoding::fixed64::encode(field::END, &span.end.0, out);
        implied_attributes(out, span, envelope);
        attributes(out, field::ATTRIBUTE, &span.attributes);
        for event in &span.events {
            message(out, field::EVENT, 2, |out| {
                encoding::fixed64::encode(field::EVENT_TIME, &event.time.0, out);
                bytes(out, field::EVENT_NAME, event.name.as_str().as_bytes());
                attributes(out, field::EVENT_ATTRIBUTE, &event.attributes);
            });
        }
        links(span, envelope).for_each(|link| encoding::message::encode(field::LINK, &link, out));
        encoding::message::encode(field::STATUS, &span.ending.cause().map(failed).unwrap_or_default(), out);
        encoding::fixed32::encode(field::FLAGS, if remote_parent.is_some() { &REMOTE_FLAGS } else { &FLAGS }, out);
    });
}

fn links(span: &Span, envelope: &Envelope) -> impl Iterator<Item = span::Link> {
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
    earlier.into_iter().chain(caller)
}

fn name(out: &mut Vec<u8>, span: &Span, detailed: bool) {
    let mut write = |parts: &[&str]| parts.iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
    write(&[span.kind.operation(), if span.subject.is_empty() { "" } else { " " }, &span.subject]);
    if detailed && let Some(summary) = span.summary() {
        write(&[": ", summary]);
    }
}

/// Those that follow from the span's other fields.
fn implied_attributes(out: &mut Vec<u8>, span: &Span, envelope: &Envelope) {
    let mut write = |key: &str, value: &str| text(out, field::ATTRIBUTE, key, value);
    write("gen_ai.operation.name", span.kind.operation());
    write("gen_ai.conversation.id", &span.conversation);
    match span.kind {
        SpanKind::Agent | SpanKind::Continued => write("gen_ai.agent.name", &span.subject),
        SpanKind::Tool => write("gen_ai.tool.name", &span.subject),
        SpanKind::Chat => {}
    }
    if matches!(span.kind, SpanKind::Agent | SpanKind::Tool) {
        write("tailspan.outcome", span.ending.outcome());
    }
    if let Some(kind) = span.ending.error_type() {
        write("error.type", kind);
    }
    // LLM viewers look for the user on the root span, and drop the resource.
    if let Some((key, user)) = envelope.resource.iter().find(|(key, _)| span.is_root() && key == "user.id") {
        write(key, user);
    }
}

fn attributes(out: &mut Vec<u8>, field: u32, attributes: &Attributes) {
    for (attribute, value) in attributes.iter() {
        let key = attribute.key();
        match value {
            Value::Name(name) => text(out, field, key, name),
            Value::Text(content) => {
                text(out, field, key, content.as_str());
                if let Some(length) = content.full_length() {
                    any(out, field, &[TRUNCATED, key].concat(), &Any::IntValue(length.cast_signed()));
                }
            }
            Value::Int(number) => any(out, field, key, &Any::IntValue(*number)),
            Value::Float(number) => any(out, field, key, &Any::DoubleValue(*number)),
            Value::Bool(flag) => any(out, field, key, &Any::BoolValue(*flag)),
            Value::List(names) => {
                let values = names.iter().map(|name| AnyValue { value: Some(Any::StringValue(name.to_string())) });
                any(out, field, key, &Any::ArrayValue(ArrayValue { values: values.collect() }));
            }
        }
    }
}

fn text(out: &mut Vec<u8>, field: u32, key: &str, value: &str) {
    attribute_header(out, field, key, with_header(value.len()));
    bytes(out, field::STRING_VALUE, value.as_bytes());
}

fn any(out: &mut Vec<u8>, field: u32, key: &str, value: &Any) {
    attribute_header(out, field, key, value.encoded_len());
    value.encode(out);
}

/// All of a `KeyValue` but the content of its `AnyValue`.
fn attribute_header(out: &mut Vec<u8>, field: u32, key: &str, value_length: usize) {
    header(out, field, with_header(key.len()) + with_header(value_length));
    bytes(out, field::KEY, key.as_bytes());
    header(out, field::VALUE, value_length);
}

/// For a field whose length is known only once it is written. Its content has to move if that length takes another
/// number of bytes than is `likely`.
fn message(out: &mut Vec<u8>, field: u32, likely: usize, write: impl FnOnce(&mut Vec<u8>)) {
    encode_key(field, WireType::LengthDelimited, out);
    let start = out.len();
    out.resize(start + likely, 0);
    write(out);
    let length = (out.len() - start - likely) as u64;
    if encoded_len_varint(length) != likely {
        out.splice(start..start + likely, std::iter::repeat_n(0, encoded_len_varint(length)));
    }
    encode_varint(length, &mut &mut out[start..]);
}

fn bytes(out: &mut Vec<u8>, field: u32, value: &[u8]) {
    header(out, field, value.len());
    out.extend_from_slice(value);
}

fn header(out: &mut Vec<u8>, field: u32, length: usize) {
    // Nearly every field has a key and a length of one byte each.
    if field < 16 && length < 128 {
        return out.extend_from_slice(&[(field as u8) << 3 | WireType::LengthDelimited as u8, length as u8]);
    }
    encode_key(field, WireType::LengthDelimited, out);
    encode_varint(length as u64, out);
}

/// The size of a field with a number below 16.
fn with_header(length: usize) -> usize {
    1 + encoded_len_varint(length as u64) + length
}

pub fn pair(key: &str, value: Any) -> KeyValue {
    KeyValue { key: key.to_owned(), value: Some(AnyValue { value: Some(value) }), ..KeyValue::default() }
}
