//! Replaces credentials with `[REDACTED]`.

use std::borrow::Cow;

use regex::{Captures, Regex};

const MASK: &str = "[REDACTED]";
const MIN_SECRET_CHARS: usize = 8;
const SECRET_SUFFIXES: [&str; 4] = ["_TOKEN", "_KEY", "_SECRET", "_PASSWORD"];

/// Where a shape has a group, only the group is secret. Each opens with a literal, which keeps the scan fast.
/// `\<` stands for the start of a word.
const SHAPES: [&str; 17] = [
    r"sk-(?:ant|proj|svcacct|admin|or)-[A-Za-z0-9_-]{12,}",
    r"\<sk-[A-Za-z0-9_-]{20,}",
    r"\<[sr]k_(?:live|test)_[A-Za-z0-9]{16,}",
    r"(?:ghp|gho|ghu|ghs|ghr)_[A-Za-z0-9]{20,}",
    r"github_pat_[A-Za-z0-9_]{20,}",
    r"glpat-[A-Za-z0-9_-]{20,}",
    r"\<(?:AKIA|ASIA)[A-Z0-9]{16}",
    r#"(?:aws_secret_access_key|AWS_SECRET_ACCESS_KEY)["']? ?[=:] ?["']?([A-Za-z0-9/+]{40})"#,
    r"AIza[A-Za-z0-9_-]{35}",
    r"ya29\.[A-Za-z0-9._-]{20,}",
    r"(?:xox[a-z]|xapp-[0-9])-[A-Za-z0-9-]{10,}",
    r"hooks\.slack\.com/services/([A-Za-z0-9/]{20,})",
    r"\<(?:hf|npm)_[A-Za-z0-9]{30,}",
    r"eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*",
    r"(?:Bearer|bearer|BEARER|: Basic) +([A-Za-z0-9._~+/-]{16,}=*)",
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z ]*-----|\z)",
    r#"://[^ \t\r\n:/@"']*:([^ \t\r\n/"']+)@"#,
];

/// Not `Clone`, since a copy of a pattern has to fill its cache anew.
#[derive(Debug, Default)]
pub struct Redactor {
    /// The well-known shapes and the secret values, in one pass.
    built_in: Option<Regex>,
    added: Vec<Regex>,
}

impl Redactor {
    /// `variables` is the process's environment, whose secret values are redacted too.
    pub fn new<'a>(
        variables: impl Iterator<Item = (&'a str, &'a str)>,
        added: Vec<Regex>,
    ) -> Result<Self, regex::Error> {
        let mut secrets: Vec<&str> = variables
            .filter(|(name, _)| SECRET_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)))
            .map(|(_, value)| value.trim())
            .filter(|value| value.chars().count() >= MIN_SECRET_CHARS)
            .collect();
        // The first alternative that matches wins, so a secret goes before any other that it opens with.
        secrets.sort_unstable_by_key(|secret| std::cmp::Reverse(secret.len()));
        let shapes = SHAPES.iter().map(|shape| shape.replace(r"\<", r"(?-u:\b)"));
        let alternatives: Vec<String> = secrets.into_iter().map(regex::escape).chain(shapes).collect();
        Ok(Self { built_in: Some(Regex::new(&alternatives.join("|"))?), added })
    }

    pub fn is_off(&self) -> bool {
        self.built_in.is_none()
    }

    pub fn apply<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = Cow::Borrowed(text);
        if let Some(pattern) = &self.built_in
            && text.len() >= MIN_SECRET_CHARS
            && pattern.is_match(&text)
        {
            text = pattern.replace_all(&text, mask_secret_part).into_owned().into();
        }
        for pattern in &self.added {
            let mask = |found: &Captures| if found[0].is_empty() { "" } else { MASK };
            if let Cow::Owned(masked) = pattern.replace_all(&text, mask) {
                text = masked.into();
            }
        }
        text
    }
}

fn mask_secret_part(found: &Captures) -> String {
    let whole = found.get_match();
    let secret = found.iter().skip(1).flatten().next().unwrap_or(whole);
    let (before, after) = (secret.start() - whole.start(), secret.end() - whole.start());
    [&whole.as_str()[..before], MASK, &whole.as_str()[after..]].concat()
}
