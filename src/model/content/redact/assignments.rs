//! Finds the values that text gives to secrets' names: in variables, flags, headers, YAML, JSON, XML, code, URLs and
//! connection strings.

use std::ops::Range;

use super::names::is_name_byte;
use super::values::{self, JUDGED_BYTES};
use super::{SecretName, head, run_length};

/// Words that follow a flag in a sentence about it.
const PROSE: &[&str] = &[
    "and",
    "are",
    "argument",
    "as",
    "but",
    "can",
    "flag",
    "for",
    "from",
    "if",
    "in",
    "instead",
    "is",
    "on",
    "option",
    "or",
    "parameter",
    "support",
    "the",
    "to",
    "value",
    "was",
    "when",
    "will",
    "with",
];

/// What joins a name to its value. It decides how much a value without quotes has to look like a secret.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Joint {
    /// `NAME=value`, `--name=value`, `?name=value` and `;Name=value`, where the value is never code.
    Setting,
    /// `--name value`
    Flag,
    /// `name=value`, which may be an argument in a call.
    Equals,
    /// `name: value` and `name = value`, which may be code or a sentence.
    Spaced,
    /// `<name>value</name>`
    Tag,
    /// `name value` and `name is value`, which is mostly a sentence.
    Space,
}

/// Looks at the name that holds `marker`, and begins no earlier than `from`. Gives where the next name can begin.
pub fn examine(text: &str, from: usize, marker: Range<usize>, secrets: &mut Vec<Range<usize>>) -> usize {
    let opening = text[from..marker.start].bytes().rev().take_while(|byte| is_name_byte(*byte)).count();
    let end = marker.end + run_length(&text[marker.end..], is_name_byte);
    let secret = value_of(text, marker.start - opening..end);
    secrets.extend(secret.clone());
    secret.map_or(end, |secret| secret.end)
}

/// The secret that follows the name at `place`.
fn value_of(text: &str, place: Range<usize>) -> Option<Range<usize>> {
    let (mut before, mut name, after) = (&text[..place.start], &text[place.clone()], &text[place.end..]);
    // In `\nAPI_KEY`, the `n` is not the name's.
    if before.ends_with('\\') && name.starts_with(['n', 'r', 't']) {
        (before, name) = ("", &name[1..]);
    }
    let mut kind = SecretName::of(name)?;
    let (joint, rest) = joint(before, name, after)?;
    if matches!(joint, Joint::Setting | Joint::Flag) && name != "PWD" && name != "OLDPWD" {
        kind = kind.when_set();
    }
    let rest = if joint == Joint::Spaced { after_type(rest) } else { rest };
    let (rest, secret) = match quoted(rest) {
        Some(_) if joint == Joint::Space && !values::has_letter_and_digit(head(rest, 16)) => return None,
        Some((rest, length)) => {
            let kind = if joint == Joint::Space { SecretName::Possible } else { kind };
            (rest, values::in_literal(kind, &rest[..length])?)
        }
        None => block(before, rest, kind).or_else(|| Some((rest, unquoted(kind, joint, before, rest)?)))?,
    };
    let start = text.len() - rest.len();
    Some(start + secret.start..start + secret.end)
}

/// Reads what follows a name up to its value. Gives the text from there on.
fn joint<'a>(before: &str, name: &str, after: &'a str) -> Option<(Joint, &'a str)> {
    let is_flag = name.starts_with("--");
    // The name may be in quotes or brackets, or be bold in Markdown.
    let closed = after.trim_start_matches(['\\', '"', '\'', ']', '*']);
    let spaced = skip_blanks(closed);
    let is_tight = spaced.len() == after.len();
    match spaced.as_bytes() {
        [b'=', b'=' | b'~', ..] | [b':', b':' | b'/', ..] => None,
        [b'=', b'>', ..] | [b':', b'=', ..] => Some((Joint::Spaced, skip_blanks(&spaced[2..]))),
        [b'=', next, ..] if is_tight && *next != b' ' => {
            let is_variable = !name.contains(|c: char| c.is_ascii_lowercase());
            let is_setting = is_variable || name.starts_with('-') || before.ends_with(['?', '&', ';']);
            Some((if is_setting { Joint::Setting } else { Joint::Equals }, &spaced[1..]))
        }
        // `NAME= command` sets nothing, and `a ? "password" : "text"` is a choice.
        [b'=', ..] if is_tight => None,
        [b':', ..] if before.trim_end_matches(['"', '\'']).ends_with("? ") => None,
        // `${TOKEN:-default}` is the shell's.
        [b':', b'-' | b'?' | b'+', ..] if before.ends_with('{') => None,
        [b'=' | b':', ..] => {
            Some((Joint::Spaced, skip_blanks(spaced[1..].strip_prefix("** ").unwrap_or(&spaced[1..]))))
        }
        [b'>', ..] if is_tight && before.ends_with('<') => Some((Joint::Tag, &spaced[1..])),
        [b',', ..] if is_flag && closed.len() < after.len() => Some((Joint::Flag, skip_blanks(&spaced[1..]))),
        _ if let Some(rest) = value_field(closed) => Some((Joint::Spaced, rest)),
        _ if !after.starts_with([' ', '\t']) => None,
        // More space than that sets off a column of a help text.
        _ if is_flag && after.len() - spaced.len() < 3 => Some((Joint::Flag, spaced)),
        _ => Some((Joint::Space, spaced.strip_prefix("is ").unwrap_or(spaced))),
    }
}

/// Kubernetes and others write a variable as two fields: `name: DB_PASSWORD`, and then `value: …`.
fn value_field(after_name: &str) -> Option<&str> {
    let field = after_name.trim_start_matches([',', ' ', '\r', '\n', '"', '\\']);
    let rest = field.strip_prefix("value").or_else(|| field.strip_prefix("Value"))?;
    let is_next_field = after_name.starts_with([',', '\r', '\n']) || rest.starts_with('=');
    is_next_field.then_some(skip_blanks(rest.trim_start_matches(['\\', '"']).strip_prefix([':', '='])?))
}

/// Passes over the type in `API_KEY: &str = "…"`.
fn after_type(rest: &str) -> &str {
    let length = run_length(head(rest, 20), |byte| byte.is_ascii_alphabetic() || byte == b'&');
    rest[length..].strip_prefix(" = ").filter(|value| value.starts_with(['"', '\''])).unwrap_or(rest)
}

/// If `rest` opens with a string in quotes, gives the text from its content on, and the content's length.
fn quoted(rest: &str) -> Option<(&str, usize)> {
    let escapes = run_length(rest, |byte| byte == b'\\');
    let quote = *rest.as_bytes().get(escapes).filter(|byte| matches!(byte, b'"' | b'\'' | b'`'))?;
    let content = &rest[escapes + 1..];
    // In `print("token: " + token)`, the quote closes a string.
    if content.starts_with([' ', ')', ',', ';', ']', '}', '.'])
        || content.starts_with('+') && !values::is_random(content)
    {
        return Some((content, 0));
    }
    let mut backslashes = 0;
    for (index, byte) in content.bytes().enumerate() {
        match byte {
            b'\n' => break,
            _ if byte == quote && (backslashes == escapes || escapes == 0 && backslashes % 2 == 0) => {
                return Some((content, index - escapes));
            }
            // The string that this one is quoted in ends here.
            _ if byte == quote && backslashes < escapes => break,
            b'\\' => backslashes += 1,
            _ => backslashes = 0,
        }
        if byte == quote {
            backslashes = 0;
        }
    }
    // The text was cut off, or the string has several lines.
    Some((content, Some(word_length(content)).filter(|_| values::is_random(word(content))).unwrap_or(0)))
}

/// The lines of a YAML block, as in `password: |`.
fn block<'a>(before: &str, rest: &'a str, kind: SecretName) -> Option<(&'a str, Range<usize>)> {
    let lines = rest.strip_prefix(['|', '>'])?.trim_start_matches(['-', '+', '\r']).strip_prefix('\n')?;
    let depth = before.len() - before.trim_end_matches(' ').len();
    let indent = run_length(lines, |byte| byte == b' ');
    if kind != SecretName::Certain
        || indent <= depth
        || values::is_placeholder(word(&lines[indent..])) && !lines[indent..].starts_with("-----")
    {
        return None;
    }
    let inside = lines.split_inclusive('\n').take_while(|line| line.starts_with(&lines[..indent]));
    Some((lines, indent..lines[..inside.map(str::len).sum()].trim_end().len().max(indent)))
}

/// The secret that `rest` opens with, if it is one.
fn unquoted(kind: SecretName, joint: Joint, before: &str, rest: &str) -> Option<Range<usize>> {
    let scheme = if kind == SecretName::Authorization { values::scheme_length(rest) } else { 0 };
    let value = word(&rest[scheme..]);
    if joint == Joint::Space && value.len() < 8 {
        return None;
    }
    let following = skip_blanks(&rest[scheme + value.len()..]);
    let ends_line = following.is_empty() || following.starts_with(['\r', '\n', '#']) || following.starts_with("\\n");
    let is_word = !value.contains(|c: char| !c.is_alphabetic() && !"-/:&*".contains(c)) && !values::is_random(value);
    let is_secret = match joint {
        _ if values::is_code(value) => false,
        _ if scheme > 0 => !is_word || value.chars().skip(1).any(char::is_uppercase),
        Joint::Setting => true,
        Joint::Tag => following.starts_with("</"),
        Joint::Flag => !value.starts_with('-') && !PROSE.contains(&value) && !values::is_variable_name(value),
        Joint::Space => values::is_random(value) && kind == SecretName::Certain,
        _ if values::is_identifier(value) => false,
        // `f(password=given)` is a call, and `password=swordfish` a setting.
        Joint::Equals => !is_word || !following.starts_with([',', ')']),
        // A word or a number counts only on a line of its own, as YAML and INI files have it.
        Joint::Spaced if is_word || !value.contains(char::is_alphabetic) => {
            let line = before.trim_end_matches([' ', '\t', '-']);
            ends_line
                && (line.is_empty()
                    || line.ends_with(['\n', '→'])
                    || before.ends_with([' ', '\t']) && line.ends_with(|c: char| c.is_ascii_digit()))
        }
        Joint::Spaced => true,
    };
    let start = values::in_literal(kind, &rest[..scheme + value.len()]).filter(|_| is_secret)?.start;
    let length = match kind {
        SecretName::Cookie => run_length(rest, |byte| !b"\r\n\"'`\\".contains(&byte)),
        _ => scheme + word_length(&rest[scheme..]),
    };
    Some(start..length)
}

/// As much of the value that `text` opens with as is needed to judge it.
pub fn word(text: &str) -> &str {
    &text[..word_length(head(text, JUDGED_BYTES))]
}

/// The length of a value without quotes. It may hold `&` and `,`, unless another field follows them.
pub fn word_length(text: &str) -> usize {
    let opens_field = |rest: &str| rest[run_length(head(rest, 40), is_name_byte)..].starts_with(['=', ':', '&']);
    let end = text.bytes().enumerate().position(|(index, byte)| match byte {
        b'&' | b',' => index > 0 && opens_field(&text[index + 1..]),
        b'<' => text[index..].starts_with("</"),
        _ => byte <= b' ' || b"\"'`\\;".contains(&byte),
    });
    let word = text[..end.unwrap_or(text.len())].trim_end_matches([',', ':', ')', ']', '}', '>']);
    word.strip_suffix('.').filter(|word| !word.ends_with('.')).unwrap_or(word).len()
}

fn skip_blanks(text: &str) -> &str {
    text.trim_start_matches([' ', '\t'])
}
