//! Alerts as lines for people to read: one in full, or many as a summary.

use super::Alert;

const MAX_PART_CHARS: usize = 300;
/// The limit on a project, task or label in a list.
const MAX_NAME_CHARS: usize = 60;
/// Enough of a trace id for `tailspan show --run`.
const SHORT_ID_CHARS: usize = 8;

/// One line of a message. The text is safe to show, and the link follows it.
pub struct Line {
    pub text: String,
    pub link: Option<String>,
}

impl Line {
    fn plain(text: String) -> Self {
        Self { text, link: None }
    }

    /// In UTF-16 units, which is how chats count, and with its line break.
    fn length(&self) -> usize {
        self.text.encode_utf16().count() + self.link.as_ref().map_or(0, |link| link.encode_utf16().count() + 1) + 1
    }
}

pub fn joined(lines: &[Line]) -> String {
    let line = |line: &Line| line.link.as_ref().map_or(line.text.clone(), |link| format!("{} {link}", line.text));
    lines.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// A message of at most `limit` UTF-16 units that names every alert. `None` if there are too many for that.
pub fn message(alerts: &[Alert], limit: usize) -> Option<Vec<Line>> {
    let fits = |lines: &Vec<Line>| lines.iter().map(Line::length).sum::<usize>() <= limit;
    let [alert] = alerts else { return [true, false].into_iter().map(|is_full| summary(alerts, is_full)).find(fits) };
    let link = alert.trace_url.clone().filter(|link| link.len() < limit / 4);
    let (sentence, details) = (cut(&alert.sentence(), limit / 2 - 4), cut(&details(alert), limit / 4 - 4));
    Some(vec![Line::plain(sentence), Line { text: details, link }])
}

/// Whose run it is, and where it stood.
fn details(alert: &Alert) -> String {
    let named =
        [("project", &alert.project), ("branch", &alert.branch), ("tool", &alert.tool), ("reason", &alert.reason)];
    let named = named.into_iter().filter_map(|(name, value)| Some(format!("{name} {}", short(value.as_ref()?))));
    let parts = named.chain(alert.time.clone()).chain([format!("run {}", short_id(alert))]);
    parts.chain(alert.resource.iter().map(label)).collect::<Vec<_>>().join(" · ")
}

/// Groups the alerts by cause. With `is_full` each gets a line and its link, and else only a few words.
fn summary(alerts: &[Alert], is_full: bool) -> Vec<Line> {
    let mut groups: Vec<Vec<&Alert>> = Vec::new();
    for alert in alerts {
        // The words of an error can hold a request id, so they do not tell causes apart.
        let cause =
            |alert: &Alert| (alert.kind, alert.agent_type.clone(), alert.error_type.clone(), alert.reason.clone());
        match groups.iter_mut().find(|group| cause(group[0]) == cause(alert)) {
            Some(group) => group.push(alert),
            None => groups.push(vec![alert]),
        }
    }
    let is_shared =
        |(key, value): &(&String, &String)| alerts.iter().all(|alert| alert.resource.get(*key) == Some(value));
    let shared = alerts.iter().take(1).flat_map(|alert| &alert.resource).filter(is_shared).map(label);
    let heading = [format!("{} more alerts", alerts.len())].into_iter().chain(shared).collect::<Vec<_>>().join(" · ");
    let mut lines = vec![Line::plain(cut(&heading, MAX_PART_CHARS))];
    for group in groups {
        let (first, count) = (group[0], group.len());
        let example = if group.iter().all(|alert| alert.error == first.error) { ":" } else { ", such as:" };
        lines.push(Line::plain(format!("{count} × {}{example} {}", first.headline(), harmless(&first.error))));
        if !is_full {
            let name = |alert: &&Alert| {
                format!("{} {}", alert.project.as_deref().map(short).unwrap_or_default(), short_id(alert))
            };
            lines.push(Line::plain(format!("• {}", group.iter().map(name).collect::<Vec<_>>().join(", "))));
            continue;
        }
        lines.extend(group.iter().map(|alert| {
            let names = [&alert.project, &alert.branch, &alert.description, &alert.tool, &alert.time];
            let parts = names.into_iter().flatten().map(|name| short(name));
            let parts = parts.chain(alert.resource.iter().filter(|pair| !is_shared(pair)).map(label));
            let parts = parts.chain(alert.trace_url.is_none().then(|| format!("run {}", short_id(alert))));
            Line { text: format!("• {}", parts.collect::<Vec<_>>().join(" · ")), link: alert.trace_url.clone() }
        }));
    }
    lines
}

fn label((key, value): (&String, &String)) -> String {
    format!("{}={}", short(key), short(value))
}

fn short(name: &str) -> String {
    cut(&harmless(name), MAX_NAME_CHARS)
}

fn short_id(alert: &Alert) -> String {
    alert.trace_id.chars().take(SHORT_ID_CHARS).collect()
}

/// At most `limit` UTF-16 units.
pub fn cut(text: &str, limit: usize) -> String {
    if text.encode_utf16().count() <= limit {
        return text.to_owned();
    }
    let mut length = 0;
    let fits = |c: &char| {
        length += c.len_utf16();
        length < limit
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

/// One short line that reads the same, but in which a chat finds no mention, markup or disguised link.
pub fn harmless(text: &str) -> String {
    let line = text
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(" ");
    let chars: Vec<char> = line.chars().take(MAX_PART_CHARS).collect();
    let inside_word = |at: usize| {
        at > 0 && chars[at - 1].is_alphanumeric() && chars.get(at + 1).is_some_and(|next| next.is_alphanumeric())
    };
    let lookalike = |(at, c): (usize, &char)| match c {
        '<' => '‹',
        '>' => '›',
        '&' => '＆',
        '@' => '＠',
        '*' => '∗',
        '`' => '\'',
        '{' if chars.get(at + 1) == Some(&'{') => '｛',
        '~' => '∼',
        '|' => '∣',
        '_' if !inside_word(at) => '＿',
        '(' if at > 0 && chars[at - 1] == ']' => '（',
        ':' if chars[at + 1..].starts_with(&['/', '/']) => '꞉',
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => ' ',
        _ => *c,
    };
    chars.iter().enumerate().map(lookalike).chain((line.chars().count() > chars.len()).then_some('…')).collect()
}
