//! The tags in which agents wrap the parts of a notification.

/// What stands between the first `<name>` and the next `</name>`.
pub fn tag<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    // Gives where a tag's `<` is, and the text after its `>`.
    let find = |text: &'a str, slash: &str| {
        let after = |at: usize| text[at + 1..].strip_prefix(slash)?.strip_prefix(name)?.strip_prefix('>');
        memchr::memchr_iter(b'<', text.as_bytes()).find_map(|at| Some((at, after(at)?)))
    };
    let (_, rest) = find(text, "")?;
    Some(rest[..find(rest, "/")?.0].trim())
}
