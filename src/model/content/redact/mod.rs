//! Replaces credentials with `[REDACTED]`.
//!
//! A credential is known by its shape, or by the name that it stands under. A fast search finds the short literals
//! that mark either, and only the text around a hit is looked at, so text without secrets costs little.

mod assignments;
mod names;
mod shapes;
mod values;

use std::borrow::Cow;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, BuildError, Input, MatchKind};
use regex::{Captures, Regex};

pub use names::SecretName;

pub const MASK: &str = "[REDACTED]";
/// No text that is shorter holds a secret and what marks it as one.
const MIN_TEXT_BYTES: usize = 7;
const MIN_VARIABLE_CHARS: usize = 8;
const VARIABLE_SUFFIXES: [&str; 4] = ["_TOKEN", "_KEY", "_SECRET", "_PASSWORD"];

/// The default one redacts nothing.
#[derive(Debug, Default)]
pub struct Redactor {
    built_in: Option<BuiltIn>,
    added: Vec<Regex>,
}

#[derive(Debug)]
struct BuiltIn {
    shapes: AhoCorasick,
    names: AhoCorasick,
    variables: Option<AhoCorasick>,
}

impl Redactor {
    /// `variables` is the process's environment, whose secret values are redacted too.
    pub fn new<'a>(variables: impl Iterator<Item = (&'a str, &'a str)>, added: Vec<Regex>) -> Result<Self, BuildError> {
        let mut secrets: Vec<&str> = variables
            .filter(|(name, _)| VARIABLE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)))
            .map(|(_, value)| value.trim())
            .filter(|value| value.chars().count() >= MIN_VARIABLE_CHARS)
            .collect();
        // The first alternative that matches wins, so a secret goes before any other that it opens with.
        secrets.sort_unstable_by_key(|secret| std::cmp::Reverse(secret.len()));
        // A variable can hold a whole private key, for which a DFA would take megabytes.
        let variables = (!secrets.is_empty()).then(|| any_of(&secrets, AhoCorasickKind::ContiguousNFA)).transpose()?;
        let markers = |markers: &[&str]| any_of(markers, AhoCorasickKind::DFA);
        let built_in = BuiltIn { shapes: markers(&shapes::markers())?, names: markers(&names::MARKERS)?, variables };
        Ok(Self { built_in: Some(built_in), added })
    }

    pub fn is_off(&self) -> bool {
        self.built_in.is_none()
    }

    pub fn apply<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.apply_under(None, text)
    }

    /// For a string of structured data, where its key or the flag before it may be a secret's `name`.
    pub fn apply_under<'a>(&self, name: Option<SecretName>, text: &'a str) -> Cow<'a, str> {
        let Some(built_in) = &self.built_in else { return text.into() };
        let mut secrets: Vec<Range<usize>> = name.and_then(|name| values::in_literal(name, text)).into_iter().collect();
        if text.len() >= MIN_TEXT_BYTES {
            let mut position = 0;
            while let Some(marker) = built_in.shapes.find(Input::new(text).range(position..)) {
                position = shapes::examine(text, marker.range(), &mut secrets);
            }
            position = 0;
            while let Some(marker) = built_in.names.find(Input::new(text).range(position..)) {
                position = assignments::examine(text, position, marker.range(), &mut secrets);
            }
            secrets.extend(built_in.variables.iter().flat_map(|values| values.find_iter(text)).map(|it| it.range()));
        }
        let mut text = mask(text, secrets);
        for pattern in &self.added {
            let mask = |found: &Captures| if found[0].is_empty() { "" } else { MASK };
            if let Cow::Owned(masked) = pattern.replace_all(&text, mask) {
                text = masked.into();
            }
        }
        text
    }
}

/// Not a `Regex`, whose cache threads would contend for.
fn any_of(literals: &[&str], kind: AhoCorasickKind) -> Result<AhoCorasick, BuildError> {
    AhoCorasick::builder().kind(Some(kind)).match_kind(MatchKind::LeftmostFirst).build(literals)
}

/// Secrets that overlap get one mask.
fn mask(text: &str, mut secrets: Vec<Range<usize>>) -> Cow<'_, str> {
    if secrets.is_empty() {
        return text.into();
    }
    secrets.sort_unstable_by_key(|secret| secret.start);
    let (mut masked, mut copied) = (String::with_capacity(text.len()), 0);
    for secret in secrets {
        if secret.start > copied || masked.is_empty() {
            masked.extend([&text[copied..secret.start], MASK]);
        }
        copied = copied.max(secret.end);
    }
    (masked + &text[copied..]).into()
}

/// How many bytes at the start of `text` are `wanted`. That must treat all bytes outside ASCII alike.
fn run_length(text: &str, wanted: impl Fn(u8) -> bool) -> usize {
    text.bytes().position(|byte| !wanted(byte)).unwrap_or(text.len())
}

/// At most `limit` bytes of the start of `text`. Looking no further keeps the time linear.
fn head(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}

/// Whether a word can begin after `before`. Text often holds escapes and colour codes, which end in a letter or digit.
fn is_word_boundary(before: &str) -> bool {
    match before.as_bytes() {
        [.., b'\\', b'n' | b'r' | b't'] | [.., b'%', b'0'..=b'7', _] | [.., b'[' | b'0'..=b'9', b'm' | b'K'] => true,
        [.., last] => !last.is_ascii_alphanumeric(),
        [] => true,
    }
}

#[cfg(test)]
mod tests;
