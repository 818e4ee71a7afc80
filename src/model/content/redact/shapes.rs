//! Finds credentials that can be told by their form: vendors' tokens, private keys, and passwords in URLs and commands.

use std::ops::Range;

use super::assignments::{word, word_length};
use super::values::{has_letter_and_digit, is_placeholder, is_random};
use super::{head, is_word_boundary, run_length};

#[derive(Clone, Copy)]
enum Shape {
    /// The marker opens a token, and at least so many letters and digits follow.
    Token(usize),
    /// The same, where the token may also hold `_` and `-`.
    DashedToken(usize),
    /// The marker opens a URL whose path is the secret.
    Webhook,
    Jwt,
    Bearer,
    PrivateKey,
    UrlPassword,
    /// The marker is a flag that gives one of these programs a password.
    Flag(&'static [&'static str]),
}

const SHAPES: [(&str, Shape); 36] = [
    ("sk-", Shape::DashedToken(16)),
    ("sk_live_", Shape::Token(16)),
    ("sk_test_", Shape::Token(16)),
    ("rk_live_", Shape::Token(16)),
    ("rk_test_", Shape::Token(16)),
    ("whsec_", Shape::Token(20)),
    ("ghp_", Shape::Token(20)),
    ("gho_", Shape::Token(20)),
    ("ghu_", Shape::Token(20)),
    ("ghs_", Shape::Token(20)),
    ("ghr_", Shape::Token(20)),
    ("github_pat_", Shape::DashedToken(20)),
    ("glpat-", Shape::DashedToken(20)),
    ("glrt-", Shape::DashedToken(20)),
    ("AKIA", Shape::Token(16)),
    ("ASIA", Shape::Token(16)),
    ("AIza", Shape::DashedToken(35)),
    ("ya29.", Shape::DashedToken(20)),
    ("GOCSPX-", Shape::DashedToken(20)),
    ("xox", Shape::DashedToken(12)),
    ("xapp-", Shape::DashedToken(12)),
    ("hf_", Shape::Token(30)),
    ("npm_", Shape::Token(30)),
    ("pypi-AgE", Shape::DashedToken(30)),
    ("hooks.slack.com/services/", Shape::Webhook),
    ("discord.com/api/webhooks/", Shape::Webhook),
    ("eyJ", Shape::Jwt),
    ("Bearer ", Shape::Bearer),
    ("bearer ", Shape::Bearer),
    ("BEARER ", Shape::Bearer),
    ("-----BEGIN ", Shape::PrivateKey),
    ("://", Shape::UrlPassword),
    (" -u", Shape::Flag(&["curl "])),
    (" --user", Shape::Flag(&["curl "])),
    (" -p", Shape::Flag(&["mysql ", "mysqldump ", "mariadb ", "sshpass ", "docker login "])),
    (" -a", Shape::Flag(&["redis-cli "])),
];

/// How far a flag may be from its program, and a URL's `@` from its `://`.
const REACH: usize = 400;

pub fn markers() -> [&'static str; SHAPES.len()] {
    SHAPES.map(|(marker, _)| marker)
}

/// Looks at what follows the marker at `found`. Gives where the next secret can begin.
pub fn examine(text: &str, found: Range<usize>, secrets: &mut Vec<Range<usize>>) -> usize {
    let (before, rest, mut position) = (&text[..found.start], &text[found.end..], found.end);
    let Some(&(marker, shape)) = SHAPES.iter().find(|(marker, _)| **marker == text[found.clone()]) else {
        return position;
    };
    let whole = |length: usize| found.start..found.end + length;
    let part = |part: Range<usize>| found.end + part.start..found.end + part.end;
    let secret = match shape {
        Shape::Token(least) => token(before, marker, rest, least, |byte| byte.is_ascii_alphanumeric()).map(whole),
        Shape::DashedToken(least) => token(before, marker, rest, least, is_token_byte).map(whole),
        Shape::Webhook => {
            let length = run_length(rest, |byte| is_token_byte(byte) || byte == b'/');
            (length >= 20).then(|| part(0..length))
        }
        Shape::Jwt => {
            // Base 64 can hold the marker many times over.
            position += run_length(rest, is_token_byte);
            jwt(rest).map(whole)
        }
        Shape::Bearer => bearer(rest).map(part),
        Shape::PrivateKey => private_key(rest).map(whole),
        Shape::UrlPassword => url_password(rest).map(part),
        Shape::Flag(programs) => flag_password(before, programs, rest).map(part),
    };
    secrets.extend(secret.clone());
    secret.map_or(position, |secret| secret.end)
}

fn is_token_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}

/// The length of a token after its marker.
fn token(before: &str, marker: &str, rest: &str, least: usize, is_part: fn(u8) -> bool) -> Option<usize> {
    let body = &rest[..run_length(head(rest, 64), is_part)];
    // These markers also end or open ordinary words, as in `flask-admin` and `sk-fading-circle`.
    let is_token = match marker {
        "sk-" => {
            let has_vendor = ["ant-", "proj-", "svcacct-", "admin-", "or-"].iter().any(|it| body.starts_with(it));
            let is_generated = body.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase());
            is_word_boundary(before) && (has_vendor || body.len() >= 20 && is_generated)
        }
        "AKIA" | "ASIA" => {
            (is_word_boundary(before) || body.len() == least)
                && body.bytes().take(least).all(|byte| !byte.is_ascii_lowercase())
        }
        "xox" => body.as_bytes().get(1) == Some(&b'-'),
        "xapp-" => body.starts_with(|c: char| c.is_ascii_digit()),
        _ => is_word_boundary(before) || !marker.starts_with(['s', 'r']),
    };
    let has_dots = marker == "ya29.";
    (is_token && (body.len() >= least || has_dots && rest[body.len()..].starts_with('.')))
        .then(|| rest[..run_length(rest, |byte| is_part(byte) || has_dots && byte == b'.')].trim_end_matches('.').len())
}

fn jwt(rest: &str) -> Option<usize> {
    let mut length = 0;
    for _ in 0..2 {
        let part = run_length(&rest[length..], is_token_byte);
        if part < 8 || !rest[length + part..].starts_with('.') {
            return None;
        }
        length += part + 1;
    }
    Some(length + run_length(&rest[length..], is_token_byte))
}

fn bearer(rest: &str) -> Option<Range<usize>> {
    let start = run_length(rest, |byte| byte == b' ');
    let length = run_length(&rest[start..], |byte| is_token_byte(byte) || b".~+/=".contains(&byte));
    let value = rest[start..start + length].trim_end_matches('.');
    (value.len() >= 16 && (has_letter_and_digit(value) || is_random(value))).then_some(start..start + value.len())
}

/// The length of a PEM block after its marker. A key that is cut off ends with its last line of base 64, and a mere
/// mention of the first line is no key.
fn private_key(rest: &str) -> Option<usize> {
    /// Between two lines can be headers, line numbers, or a string's quotes and escapes.
    const MAX_GAP: usize = 120;
    const MIN_LINE: usize = 32;
    let label_end = |text: &str| {
        let length = run_length(text, |byte| byte.is_ascii_uppercase() || byte == b' ');
        text[length..].starts_with("-----").then_some(length + 5)
    };
    let start = label_end(rest).filter(|end| rest[..*end].contains("PRIVATE KEY"))?;
    let (mut position, mut end) = (start, start);
    while position < rest.len() && position - end < MAX_GAP {
        if let Some(label) = rest[position..].strip_prefix("-----END ") {
            let gap = rest[end..position].trim();
            let has_body = end > start || gap.len() >= 8 && !gap.contains(' ') && !is_placeholder(gap);
            return has_body.then(|| rest.len() - label.len() + label_end(label).unwrap_or(0));
        }
        let length = run_length(&rest[position..], |byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
        let line = &rest[position..position + length];
        let continues_key = end > start && position - end <= 2 && !rest[end..position].contains(' ');
        if length >= MIN_LINE && (end > start || is_random(line) || line.starts_with("MI"))
            || continues_key && is_random(line)
        {
            end = position + length;
        }
        position = rest.ceil_char_boundary(position + length.max(1));
    }
    (end > start).then_some(end)
}

/// The password in `user:password@host`. It may hold `@` or `/`, which people forget to escape.
fn url_password(rest: &str) -> Option<Range<usize>> {
    let rest = head(rest, REACH);
    let user = run_length(rest, |byte| byte > b' ' && !b":/?#[\"'".contains(&byte));
    let tail = rest[user..].strip_prefix(':')?;
    let tail = &tail[..run_length(tail, |byte| byte > b' ' && !b"\"'`".contains(&byte))];
    let is_port =
        tail.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(['/', '?', '#', ',', ')', ']', '\\']);
    let first = tail.find('@').filter(|_| !is_port)?;
    let host = &tail[first..first + run_length(&tail[first..], |byte| !b"/?,".contains(&byte))];
    let length = first + host.rfind('@')?;
    (!is_placeholder(&tail[..length])).then_some(user + 1..user + 1 + length)
}

/// The password after a short flag, which means something else to other programs.
fn flag_password(before: &str, programs: &[&str], rest: &str) -> Option<Range<usize>> {
    let near = format!("{} ", &before[before.ceil_char_boundary(before.len().saturating_sub(REACH))..]);
    let (program, place) = programs.iter().find_map(|program| Some((*program, near.rfind(program)?)))?;
    let command = near[place + program.len()..].replace("\\\n", "");
    let mut start = run_length(head(rest, 2), |byte| b" =\"'".contains(&byte));
    // MySQL asks for the password if a space follows the flag. What follows `sshpass` is another command.
    let is_other_flag =
        program.starts_with('m') && rest.starts_with(' ') || program == "sshpass " && !command.is_empty();
    if is_other_flag || command.contains(['\n', ';', '|']) || command.contains("&&") {
        return None;
    }
    if program == "curl " {
        start += word(&rest[start..]).find(':')? + 1;
    }
    (!is_placeholder(word(&rest[start..]))).then(|| start..start + word_length(&rest[start..]))
}
