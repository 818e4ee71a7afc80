//! The opening of what an agent wrote, without the Markdown marks that would crowd a preview.

use anstyle::Style;

use super::line::Line;

/// `text` on one line, with headings and `**bold**` in bold. It stops soon after `limit` cells.
pub fn flat(style: Style, text: &str, limit: usize) -> Line {
    let mut flat = Line::default();
    for line in text.lines() {
        if flat.width() > limit {
            break;
        }
        flat = flat.beside(style, " ", styled(style, line, limit));
    }
    flat
}

/// At most `most` lines, which keep the text's own line breaks.
pub fn opening(style: Style, text: &str, width: usize, most: usize) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    for line in text.lines().map(|line| styled(style, line, (width + 1) * most)).filter(|line| line.width() > 0) {
        if lines.len() == most {
            let last = lines.pop().map(|last| last.with(style, " …").clipped(width));
            lines.extend(last);
            break;
        }
        lines.extend(line.wrap(width, most - lines.len()));
    }
    lines
}

fn styled(style: Style, line: &str, limit: usize) -> Line {
    let after_hashes = line.trim_start_matches('#');
    let is_heading = after_hashes.len() + 2 <= line.len() && after_hashes.starts_with(' ');
    // Terminals disagree on what is both bold and faint.
    let bold = if style == Style::new() { style.bold() } else { style };
    let (style, mut rest) = if is_heading { (bold, after_hashes) } else { (style, line) };
    let mut styled = Line::default();
    while styled.width() <= limit
        && let Some((before, inside, after)) = split_at_bold(rest)
    {
        styled = styled.words(style, before, limit).words(bold, inside, limit);
        rest = after;
    }
    styled.words(style, rest.trim_end(), limit)
}

/// Marks count only around words, so that `2**8`, `**kwargs` and `src/**/*.rs` stay as they are.
fn split_at_bold(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once("**")?;
    let (inside, after) = rest.split_once("**")?;
    let opens = (before.is_empty() || before.ends_with([' ', '('])) && !inside.starts_with([' ', '/']);
    let closes = !inside.is_empty() && !inside.ends_with([' ', '/', '(']) && !after.starts_with(char::is_alphanumeric);
    (opens && closes).then_some((before, inside, after))
}
