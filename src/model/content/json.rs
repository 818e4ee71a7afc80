//! Redacts and shortens JSON inside its strings, so that it stays valid.

use std::borrow::Cow;

use super::redact::{MASK, SecretName};
use super::{MAX_VALUE_BYTES, Redactor, Text};

/// Strings are never cut shorter than this: the keys would stop making sense.
const MIN_STRING_BYTES: usize = 50;

pub fn quote(text: &str) -> String {
    let mut quoted = Vec::with_capacity(text.len() + text.len() / 8 + 100);
    push_quoted(&mut quoted, text);
    String::from_utf8(quoted).unwrap_or_default()
}

pub fn push_quoted(json: &mut Vec<u8>, text: &str) {
    let mut writer = jiter::JsonWriter::new(json);
    _ = writer.write_str(text);
    writer.finish();
}

/// The result does not depend on how the input was spaced or escaped.
pub fn shorten(json: &str, mut string_limit: usize, redactor: &Redactor) -> Text {
    loop {
        let (text, removed) = rewrite(json, string_limit, redactor);
        let full_length = Some((text.len() + removed) as u64);
        if text.len() <= MAX_VALUE_BYTES {
            return Text { text: text.into(), full_length: full_length.filter(|_| removed > 0) };
        }
        if string_limit <= MIN_STRING_BYTES {
            // Too many values rather than too long ones. Quoting at most doubles the opening that is kept.
            let opening = &text[..text.floor_char_boundary(MAX_VALUE_BYTES / 2 - 1)];
            return Text { text: quote(opening).into(), full_length };
        }
        string_limit =
            (string_limit * (MAX_VALUE_BYTES - 1_000) / text.len()).min(string_limit * 9 / 10).max(MIN_STRING_BYTES);
    }
}

/// Gives the compact JSON, and how many bytes of its strings were cut away.
fn rewrite(json: &str, string_limit: usize, redactor: &Redactor) -> (String, usize) {
    let mut out = String::with_capacity(json.len().min(MAX_VALUE_BYTES));
    let mut removed = 0;
    let mut rest = json;
    // The secret's name that the next value stands under, and the string before this one.
    let (mut name, mut previous) = (None, "");
    while !rest.is_empty() {
        let (between, from_quote) = rest.split_at(rest.bytes().position(|byte| byte == b'"').unwrap_or(rest.len()));
        let between = if name == Some(SecretName::Certain) { mask_number(between) } else { between.into() };
        out.extend(between.chars().filter(|c| !c.is_ascii_whitespace()));
        name = name.filter(|_| !between.contains([']', '}']));
        let (literal, after) = from_quote.split_at(literal_length(from_quote.as_bytes()));
        rest = after;
        let Some(inner) = literal.get(1..literal.len().saturating_sub(1)) else { continue };
        let decoded: Cow<str> = if inner.contains('\\') {
            serde_json::from_str::<String>(literal).unwrap_or_default().into()
        } else {
            inner.into()
        };
        let is_key = rest.trim_ascii_start().starts_with(':');
        let redacted = redactor.apply_under(name.filter(|_| !is_key), &decoded);
        if !redactor.is_off() {
            name = match is_key {
                // As in `{"name": "DB_PASSWORD", "value": …}`.
                true if decoded.eq_ignore_ascii_case("value") => SecretName::of(previous),
                true => SecretName::of(&decoded),
                // A key holds for all the strings of its list, and a flag for the next one.
                false if previous.starts_with("--") => SecretName::of_flag(&decoded),
                false => SecretName::of_flag(&decoded).or(name),
            };
            previous = inner;
        }
        let kept = &redacted[..redacted.floor_char_boundary(string_limit)];
        removed += escaped_length(&redacted[kept.len()..]);
        // Only these two escapes are not what `quote` would write.
        let is_as_quoted = decoded.len() == inner.len() || !inner.contains(r"\u") && !inner.contains(r"\/");
        if kept == decoded && is_as_quoted { out.push_str(literal) } else { out.push_str(&quote(kept)) }
    }
    (out, removed)
}

/// Masks the number that follows a key, in the text between that key and the next string.
fn mask_number(between: &str) -> Cow<'_, str> {
    let value = between.trim_ascii_start().strip_prefix(':').unwrap_or_default().trim_ascii_start();
    if !value.starts_with(|c: char| c.is_ascii_digit()) {
        return between.into();
    }
    format!(":\"{MASK}\"{}", value.trim_start_matches(|c: char| c.is_ascii_digit() || ".eE+-".contains(c))).into()
}

/// How long `text` is inside a JSON string.
fn escaped_length(text: &str) -> usize {
    let length = |byte| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' | 0x08 | 0x0C => 2,
        ..0x20 => 6,
        _ => 1,
    };
    text.bytes().map(length).sum()
}

/// The length of the string literal that `bytes` opens with, quotes included.
fn literal_length(bytes: &[u8]) -> usize {
    let mut position = 1;
    while let Some(found) = bytes.get(position..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        position += found + 1;
        if bytes[position - 1] == b'"' {
            return position;
        }
        position += 1;
    }
    bytes.len()
}
