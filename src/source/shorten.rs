//! Makes a huge JSON value small as its bytes go by: long strings lose their ends, and long lists their last items.
//! The fields that follow those are kept.

const MAX_STRING_BYTES: usize = 256 << 10;
/// Past this much output, strings are cut short and lists get no more items.
const SOFT_LIMIT: usize = 1 << 20;
const SHORT_STRING_BYTES: usize = 1 << 10;
/// Past this much, the value is given up. It then ends unclosed, and is reported as broken JSON.
const HARD_LIMIT: usize = 4 << 20;

#[derive(Default)]
pub struct Shortener {
    output: Vec<u8>,
    /// The brackets that are open in the output.
    open: Vec<u8>,
    /// In a string: how many of its bytes were kept.
    string: Option<usize>,
    is_string_cut: bool,
    /// How many bytes of an escape are still to come.
    escape: u8,
    follows_backslash: bool,
    /// In the rest of a list that is left out: how many brackets are open there.
    skipped_depth: Option<usize>,
}

impl Shortener {
    pub fn push(&mut self, mut bytes: &[u8]) {
        while self.output.len() < HARD_LIMIT {
            if self.is_string_cut && !self.follows_backslash {
                bytes = &bytes[memchr::memchr2(b'"', b'\\', bytes).unwrap_or(bytes.len())..];
            }
            let Some((&byte, rest)) = bytes.split_first() else { return };
            bytes = rest;
            let is_kept = if self.string.is_some() { self.in_string(byte) } else { self.outside_string(byte) };
            if is_kept && self.skipped_depth.is_none() {
                self.output.push(byte);
            }
        }
    }

    pub fn finish(self) -> Vec<u8> {
        self.output
    }

    fn in_string(&mut self, byte: u8) -> bool {
        let is_escaped = std::mem::take(&mut self.follows_backslash);
        if byte == b'"' && !is_escaped {
            (self.string, self.is_string_cut, self.escape) = (None, false, 0);
            return true;
        }
        self.follows_backslash = byte == b'\\' && !is_escaped;
        let limit = if self.output.len() < SOFT_LIMIT { MAX_STRING_BYTES } else { SHORT_STRING_BYTES };
        let starts_character = !is_escaped && self.escape == 0 && byte & 0xC0 != 0x80;
        self.escape = if is_escaped && byte == b'u' { 4 } else { self.escape.saturating_sub(1) };
        self.is_string_cut |= starts_character && self.string >= Some(limit);
        self.string = self.string.map(|length| length + 1);
        !self.is_string_cut
    }

    fn outside_string(&mut self, byte: u8) -> bool {
        match (byte, self.skipped_depth) {
            (b'"', skipped) => (self.string, self.is_string_cut) = (Some(0), skipped.is_some()),
            (b'[' | b'{', Some(depth)) => self.skipped_depth = Some(depth + 1),
            (b']' | b'}', Some(depth @ 1..)) => self.skipped_depth = Some(depth - 1),
            (b'[' | b'{', None) => self.open.push(byte),
            (b']' | b'}', _) => (_, self.skipped_depth) = (self.open.pop(), None),
            (b',', None) if self.output.len() >= SOFT_LIMIT && self.open.last() == Some(&b'[') => {
                self.skipped_depth = Some(0)
            }
            _ => {}
        }
        !byte.is_ascii_whitespace()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_huge_value_stays_valid_and_keeps_its_small_fields() {
        for seed in 0..4 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut text = |length| -> String {
                (0..length).filter_map(|_| random.choice(['a', '"', '\\', '\u{1}', 'é', '😀', ']', ','])).collect()
            };
            let diffs = vec![json!({"patch": text(20_000), "lines": [1, [2]]}); 40];
            let whole = json!({"a": text(200_000), "b": diffs, "c": {"exit": 1, "text": text(9)}});
            let mut shortener = Shortener::default();
            whole.to_string().as_bytes().chunks(random.usize(1..5_000)).for_each(|piece| shortener.push(piece));
            let output = shortener.finish();
            let short: Value = serde_json::from_slice(&output).unwrap();
            assert!(output.len() < SOFT_LIMIT + 10 * SHORT_STRING_BYTES, "seed {seed}");
            assert!(whole["a"].as_str().unwrap().starts_with(short["a"].as_str().unwrap()), "seed {seed}");
            assert_eq!((&short["b"][0], &short["c"]), (&whole["b"][0], &whole["c"]), "seed {seed}");
        }
    }
}
