//! The spans of one OTLP request.

use bytes::Bytes;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;

/// A request in protobuf. That is how it is sent by default, so it is decoded only to be changed or sent another way.
#[derive(Clone, Debug)]
pub struct Batch {
    pub count: usize,
    pub protobuf: Bytes,
}

impl From<ExportTraceServiceRequest> for Batch {
    fn from(request: ExportTraceServiceRequest) -> Self {
        let scopes = request.resource_spans.iter().flat_map(|resource| &resource.scope_spans);
        Self { count: scopes.map(|scope| scope.spans.len()).sum(), protobuf: request.encode_to_vec().into() }
    }
}

impl Batch {
    /// Protobuf merges messages that follow each other.
    pub fn join(batches: &[&Self]) -> Self {
        let parts: Vec<&[u8]> = batches.iter().map(|batch| &batch.protobuf[..]).collect();
        Self { count: batches.iter().map(|batch| batch.count).sum(), protobuf: parts.concat().into() }
    }

    pub fn request(&self) -> ExportTraceServiceRequest {
        // tailspan wrote these bytes, and the outbox checks what it reads back.
        ExportTraceServiceRequest::decode(&self.protobuf[..]).unwrap_or_default()
    }

    /// The spans that are `wanted`, with the changes that it makes to them.
    pub fn retain(&self, mut wanted: impl FnMut(&mut Span) -> bool) -> Self {
        let mut request = self.request();
        for resource in &mut request.resource_spans {
            resource.scope_spans.iter_mut().for_each(|scope| scope.spans.retain_mut(&mut wanted));
            resource.scope_spans.retain(|scope| !scope.spans.is_empty());
        }
        request.resource_spans.retain(|resource| !resource.scope_spans.is_empty());
        request.into()
    }
}
