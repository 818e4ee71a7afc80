//! Copies of a recording under fresh ids.

use regex::bytes::Regex;

/// Bytes cut at the end of each id, so that joining the pieces with a new ending renames every id.
pub struct Template(Vec<Vec<u8>>);

impl Template {
    pub fn new(bytes: &[u8]) -> Self {
        let id = Regex::new(
            r"(?-u)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?:toolu|msg|ses|prt|evt)_[0-9A-Za-z]{18,}|\ba[0-9a-f]{16}\b",
        )
        .unwrap();
        let (mut pieces, mut from) = (Vec::new(), 0);
        for found in id.find_iter(bytes) {
            pieces.push(bytes[from..found.end() - 6].to_vec());
            from = found.end();
        }
        pieces.push(bytes[from..].to_vec());
        Self(pieces)
    }

    pub fn copy(&self, number: u64) -> Vec<u8> {
        self.0.join(format!("{number:06x}").as_bytes())
    }
}
