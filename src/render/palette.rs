//! Only the terminal's own basic colours, so that light and dark themes both work.

use anstyle::{AnsiColor, Style};

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = PLAIN.bold();
pub const FAINT: Style = PLAIN.dimmed();
pub const THOUGHT: Style = FAINT.italic();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const NOTICE: Style = AnsiColor::Yellow.on_default();

/// Agents take these in turn. Red and yellow are kept for what went wrong.
pub fn of_agent(number: usize) -> Style {
    const SUBAGENTS: [AnsiColor; 3] = [AnsiColor::Magenta, AnsiColor::Cyan, AnsiColor::Green];
    number.checked_sub(1).map_or(AnsiColor::Blue, |turn| SUBAGENTS[turn % SUBAGENTS.len()]).on_default()
}
