//! Trace and span ids, as hashes of the input. Backends drop a resent span only while these stay the same.

use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::SpanKind;

pub fn trace(format: &str, seed: &str) -> u128 {
    xxh3_128(&[format.as_bytes(), b"\0", seed.as_bytes()].concat()).max(1)
}

/// `occurrence` tells apart siblings with one `input_id`, since gateways repeat ids such as `call_0`.
pub fn span(trace: u128, parent: u64, kind: SpanKind, input_id: &str, occurrence: u64) -> u64 {
    let numbers = [&trace.to_le_bytes()[..], &parent.to_le_bytes(), &occurrence.to_le_bytes()];
    xxh3_64(&[numbers[0], numbers[1], numbers[2], kind.operation().as_bytes(), b"\0", input_id.as_bytes()].concat())
        .max(1)
}
