//! Tells a secret from the other things that stand under a secret's name: references, examples, labels and code.

use std::ops::Range;

use super::{SecretName, head, run_length};

/// How much of a value is looked at to judge it.
pub const JUDGED_BYTES: usize = 128;

/// Values that say something about a secret: its type, or that there is none.
const KEYWORDS: &[&str] = &[
    "any",
    "bool",
    "boolean",
    "bytes",
    "false",
    "hidden",
    "include",
    "inherit",
    "int",
    "masked",
    "missing",
    "nil",
    "no",
    "none",
    "null",
    "number",
    "object",
    "omit",
    "optional",
    "read",
    "redacted",
    "required",
    "set",
    "str",
    "string",
    "text",
    "true",
    "undefined",
    "unknown",
    "unset",
    "varchar",
    "write",
    "yes",
];
const SECRET_WORDS: &[&str] = &["pass", "pwd", "secret", "token", "key", "auth", "credential"];

/// The secret part of a value whose extent is known: a quoted string, or a variable's or a flag's value.
pub fn in_literal(name: SecretName, value: &str) -> Option<Range<usize>> {
    let start = if name == SecretName::Authorization { scheme_length(value) } else { 0 };
    let judged = head(&value[start..], JUDGED_BYTES);
    let is_one_word = !judged.contains(char::is_whitespace);
    let is_secret = !is_placeholder(judged)
        && match name {
            SecretName::Certain => is_one_word || !is_label(judged),
            SecretName::Authorization if start > 0 => {
                !is_variable_name(judged) && !judged.eq_ignore_ascii_case("token")
            }
            SecretName::Likely | SecretName::Authorization => {
                is_one_word && (judged.len() >= 6 && has_letter_and_digit(judged) || is_random(judged))
            }
            SecretName::Possible => is_one_word && is_random(judged) && !judged.contains("://"),
            SecretName::Cookie => judged
                .split_once('=')
                .is_some_and(|(name, value)| name.bytes().all(super::names::is_name_byte) && !is_placeholder(value)),
        };
    is_secret.then_some(start..value.len())
}

/// The length of `Basic ` or the like at the start of an `Authorization` header's value.
pub fn scheme_length(value: &str) -> usize {
    let length = run_length(head(value, 10), |byte| byte.is_ascii_alphabetic());
    let schemes =
        ["basic", "bearer", "token", "apikey", "key", "bot", "digest", "negotiate", "ntlm", "oauth", "splunk"];
    let is_scheme = schemes.iter().any(|scheme| scheme.eq_ignore_ascii_case(&value[..length]));
    if is_scheme && value[length..].starts_with(' ') { length + 1 } else { 0 }
}

/// Whether a value stands in for a secret: `$TOKEN`, `<password>`, `your-key`, `****`, `null`, a file's path.
pub fn is_placeholder(value: &str) -> bool {
    let openings = ["$(", "{", "<", "[", "&[", "(", "%(", "#{", "your", "/", "./", "../", "~/", "op://", "env("];
    let marks = ["...", "…", "***", "xxx", "${", "{{", "redacted"];
    let lower = head(value, JUDGED_BYTES).to_ascii_lowercase();
    let is_variable = lower
        .strip_prefix('$')
        .is_some_and(|name| name.bytes().take_while(|byte| *byte != b'/').all(is_identifier_byte));
    let is_format = lower.len() == 2 && lower.starts_with('%');
    let is_marked = openings.iter().any(|it| lower.starts_with(it)) || marks.iter().any(|it| lower.contains(it));
    is_format
        || KEYWORDS.contains(&&*lower)
        || !lower.contains(char::is_alphanumeric)
        || (is_variable || is_marked) && !is_random(value)
}

/// Whether a value of several words is a sentence, such as a form's `Enter your password`, and not a passphrase.
fn is_label(value: &str) -> bool {
    value.starts_with(char::is_uppercase) && !has_letter_and_digit(value)
        || value.starts_with(char::is_whitespace)
        || mentions_secret(value)
}

/// Whether a value without quotes is a call, an index, a generic type, a field or a variable that holds the secret.
pub fn is_code(value: &str) -> bool {
    let value = value.trim_start_matches(['&', '*', '!', '@']);
    let length = run_length(value, |byte| is_identifier_byte(byte) || b".:?!$".contains(&byte));
    let (path, rest) = value.split_at(length);
    let is_path = path.starts_with(|c: char| c.is_ascii_alphabetic() || "_$".contains(c)) && !is_random(path);
    let is_field = path.contains('.') || path.contains("::");
    is_path && (rest.starts_with(['(', '[', '<', '{', '|']) || rest.starts_with("->") || rest.is_empty() && is_field)
}

/// Whether a value without quotes reads as the name of a variable or a type: `newPassword`, `API_KEY`, `Uint8Array`.
pub fn is_identifier(value: &str) -> bool {
    let is_number_type =
        |stem| value.strip_prefix(stem).is_some_and(|rest| rest.starts_with(['8', '1', '2', '3', '6']));
    let value = value.trim_start_matches(['&', '*']).trim_end_matches(['!', '?']);
    value.bytes().all(is_identifier_byte)
        && !is_random(value)
        && if value.contains(|c: char| c.is_ascii_digit()) {
            ["u", "i", "int", "uint", "Uint", "Base", "base", "ed"].into_iter().any(is_number_type)
                || mentions_secret(value) && value.bytes().filter(u8::is_ascii_digit).count() == 1 && value.len() > 8
        } else {
            value.contains(|c: char| c == '_' || c.is_ascii_uppercase()) || mentions_secret(value)
        }
}

/// `TOKEN` or `GITHUB_TOKEN`, as usage texts and examples write a value.
pub fn is_variable_name(value: &str) -> bool {
    value.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
}

fn mentions_secret(value: &str) -> bool {
    let lower = value.to_ascii_lowercase();
    SECRET_WORDS.iter().any(|word| lower.contains(word))
}

fn is_identifier_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

pub fn has_letter_and_digit(value: &str) -> bool {
    value.contains(|c: char| c.is_ascii_digit()) && value.contains(|c: char| c.is_ascii_alphabetic())
}

/// Whether a value looks generated. In hex and base 64, about two in five characters switch to or from a digit or up to
/// a capital. In names, fewer than one in five do.
pub fn is_random(value: &str) -> bool {
    let value = head(value, JUDGED_BYTES).as_bytes();
    let switches = value.array_windows().filter(|[a, b]| {
        a.is_ascii_lowercase() && b.is_ascii_uppercase()
            || a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric() && a.is_ascii_digit() != b.is_ascii_digit()
    });
    let share = if value.iter().any(u8::is_ascii_digit) { 5 } else { 4 };
    value.len() >= 16 && switches.count() * share > value.len()
}
