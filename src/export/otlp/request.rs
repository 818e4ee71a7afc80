//! Counts, joins and splits OTLP trace requests.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;

pub fn len(request: &ExportTraceServiceRequest) -> usize {
    request.resource_spans.iter().flat_map(|resource| &resource.scope_spans).map(|scope| scope.spans.len()).sum()
}

/// Adds the spans of `other`, without repeating the last resource and scope.
pub fn append(request: &mut ExportTraceServiceRequest, other: ExportTraceServiceRequest) {
    for mut added in other.resource_spans {
        let last = request.resource_spans.last_mut().filter(|last| last.resource == added.resource);
        match (last.and_then(|last| last.scope_spans.last_mut()), &mut added.scope_spans[..]) {
            (Some(last), [only]) if last.scope == only.scope => last.spans.append(&mut only.spans),
            _ => request.resource_spans.push(added),
        }
    }
}

/// Keeps the spans that are `wanted`, which is asked of each in turn with its trace id.
pub fn retain(request: &mut ExportTraceServiceRequest, mut wanted: impl FnMut(u128) -> bool) {
    for resource in &mut request.resource_spans {
        for scope in &mut resource.scope_spans {
            scope.spans.retain(|span| wanted(span.trace_id[..].try_into().map_or(0, u128::from_be_bytes)));
        }
        resource.scope_spans.retain(|scope| !scope.spans.is_empty());
    }
    request.resource_spans.retain(|resource| !resource.scope_spans.is_empty());
}
