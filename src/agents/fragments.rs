//! A text that arrives in pieces.

use serde::{Deserialize, Serialize};

use crate::model::attribute::Name;
use crate::model::content::{Kind, Policy, Text};

/// Bounds the fragments that wait for the rest of their block.
const MAX_FRAGMENT_BYTES: usize = 1 << 20;

/// A secret can span two pieces, so the text is redacted only as a whole.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Fragments {
    /// Ties the pieces of one text together.
    pub key: Option<Name>,
    /// The pieces so far, as the state directory may hold them.
    sealed: Option<Text>,
    #[serde(skip)]
    raw: String,
}

impl Fragments {
    pub fn push(&mut self, piece: &str) {
        if let Some(sealed) = self.sealed.take().filter(|_| self.raw.is_empty()) {
            self.raw.push_str(sealed.as_str());
        }
        self.raw.push_str(&piece[..piece.floor_char_boundary(MAX_FRAGMENT_BYTES.saturating_sub(self.raw.len()))]);
    }

    pub fn seal(&mut self, kind: Kind, policy: &Policy) {
        if !self.raw.is_empty() {
            self.sealed = policy.text(kind, &self.raw);
        }
    }

    pub fn take(&mut self) -> String {
        self.push("");
        std::mem::take(self).raw
    }
}
