//! Trace and span ids, as hashes of the input. Backends drop a resent span only while these stay the same.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

use super::SpanKind;

pub fn trace(format: &str, seed: &str) -> u128 {
    xxh3_128(&[format.as_bytes(), b"\0", seed.as_bytes()].concat()).max(1)
}

/// `occurrence` tells apart siblings with one `input_id`, since gateways repeat ids such as `call_0`.
pub fn span(trace: u128, parent: u64, kind: SpanKind, input_id: &str, occurrence: u64) -> u64 {
    let place = [trace as u64, (trace >> 64) as u64, parent, occurrence].map(u64::to_le_bytes);
    let seed = xxh3_64_with_seed(kind.operation().as_bytes(), xxh3_64(place.as_flattened()));
    xxh3_64_with_seed(input_id.as_bytes(), seed).max(1)
}
