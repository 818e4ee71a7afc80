//! Tells the name of a secret from other names, by its last words.

/// Every secret's name holds one of these, in the ways that names are cased.
pub const MARKERS: [&str; 20] = [
    "key",
    "Key",
    "KEY",
    "oken",
    "OKEN",
    "ecret",
    "ECRET",
    "pass",
    "Pass",
    "PASS",
    "pwd",
    "Pwd",
    "PWD",
    "auth",
    "Auth",
    "AUTH",
    "ookie",
    "OOKIE",
    "redential",
    "REDENTIAL",
];

/// The last letters of the words that [`SecretName::of`] knows.
const ENDINGS: [&[u8; 3]; 17] = [
    b"ord", b"swd", b"ase", b"ret", b"key", b"ken", b"ion", b"kie", b"pwd", b"ass", b"uth", b"ial", b"als", b"rds",
    b"ets", b"ens", b"eys",
];
const MAX_NAME_BYTES: usize = 100;

/// Words that make a `key` or a `token` a credential.
const SECRET_QUALIFIERS: &[&str] = &[
    "access",
    "account",
    "admin",
    "api",
    "app",
    "auth",
    "bearer",
    "bot",
    "client",
    "encryption",
    "id",
    "license",
    "master",
    "private",
    "refresh",
    "secret",
    "security",
    "session",
    "signing",
    "subscription",
];
/// Words that make it something else.
const PLAIN_QUALIFIERS: &[&str] = &[
    "cache",
    "continuation",
    "foreign",
    "idempotency",
    "next",
    "object",
    "page",
    "partition",
    "primary",
    "pub",
    "public",
    "publishable",
    "row",
    "sort",
    "storage",
];
/// A name that opens with one of these is a switch or an action, as `--no-password` and `showPassword` are.
const VERBS: &[&str] = &[
    "allow", "ask", "change", "forgot", "get", "has", "hide", "include", "invalid", "is", "missing", "no", "persist",
    "require", "requires", "reset", "show", "skip", "use", "with",
];

/// What a name says of its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecretName {
    /// Any value is a secret: `password`, `api_key`.
    Certain,
    /// A secret, unless the value is made of words: `token`, `DB_PASS`.
    Likely,
    /// A secret if the value looks random: `STRIPE_KEY`, `credentials`.
    Possible,
    /// The secret follows a scheme, such as `Basic`.
    Authorization,
    Cookie,
}

impl SecretName {
    pub fn of(name: &str) -> Option<Self> {
        if name.len() > MAX_NAME_BYTES {
            return None;
        }
        // `API_KEY_2` and `password1` are numbered secrets.
        let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
        // Nearly every name fails this first, cheap test.
        let ending = name.as_bytes().last_chunk::<3>()?.map(|byte| byte.to_ascii_lowercase());
        if !ENDINGS.contains(&&ending) {
            return None;
        }
        let before = |word: &str| strip_word(name, word);
        let qualified = |rest: &str, words: &[&str]| words.iter().any(|word| strip_word(rest, word).is_some());
        let any = |words: &[&str]| qualified(name, words);
        let kind = if any(&["password", "passwd", "passphrase", "secret", "secret_key_base"]) {
            Self::Certain
        } else if let Some(rest) = before("key").or_else(|| before("token")) {
            match (qualified(rest, SECRET_QUALIFIERS), before("token").is_some()) {
                _ if qualified(rest, PLAIN_QUALIFIERS) || name.eq_ignore_ascii_case("key") => return None,
                (true, _) if !qualified(rest, &["session", "id", "app", "client"]) => Self::Certain,
                (_, true) => Self::Likely,
                (_, false) => Self::Possible,
            }
        } else if any(&["authorization"]) {
            Self::Authorization
        } else if any(&["cookie"]) {
            Self::Cookie
        } else if any(&["pwd", "_pass", "-pass", ".pass"]) || name.ends_with("Pass") || name == "pass" {
            Self::Likely
        } else if any(&["auth", "credential", "credentials", "passwords", "secrets", "tokens", "api_keys", "apikeys"]) {
            Self::Possible
        } else {
            return None;
        };
        let is_name = name.bytes().all(|byte| is_name_byte(byte) || byte == b' ');
        is_name.then(|| if opens_with_verb(name) { Self::Possible } else { kind })
    }

    /// For the flags in a list of arguments.
    pub fn of_flag(argument: &str) -> Option<Self> {
        Self::of(argument.strip_prefix("--")?).map(Self::when_set)
    }

    /// In a flag or a variable, `token` means a credential. In code it may be a parser's.
    pub fn when_set(self) -> Self {
        if self == Self::Likely { Self::Certain } else { self }
    }
}

pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.')
}

/// What stands before the last `word` of a name, in any case and less the separator.
fn strip_word<'a>(name: &'a str, word: &str) -> Option<&'a str> {
    let (rest, last) = name.split_at_checked(name.len().checked_sub(word.len())?)?;
    last.eq_ignore_ascii_case(word).then(|| rest.trim_end_matches(['_', '-', '.', ' ']))
}

fn opens_with_verb(name: &str) -> bool {
    let name = name.trim_start_matches('-');
    let in_word = |c: char| if name.starts_with(char::is_uppercase) { c.is_uppercase() } else { c.is_lowercase() };
    let first = name.split(|c| !in_word(c)).next().unwrap_or_default();
    VERBS.iter().any(|verb| verb.eq_ignore_ascii_case(first))
}
