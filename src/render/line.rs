//! A styled line, measured in terminal cells. All text enters through [`Line::push`], which makes it harmless.

use std::fmt::Write;

use anstyle::Style;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::palette::PLAIN;

/// Longer than any emoji. More is a pile of combining marks, which spills over its neighbours.
const MAX_GRAPHEME_BYTES: usize = 40;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Line {
    pieces: Vec<(Style, String)>,
    width: usize,
}

#[derive(Clone, Copy)]
struct Cell<'a> {
    style: Style,
    text: &'a str,
    width: usize,
}

impl Line {
    pub(super) fn of(style: Style, text: &str) -> Self {
        Self::default().with(style, text)
    }

    /// The words of `text` on one line. It stops soon after `limit` cells, so a long text costs no more than a short.
    pub(super) fn flat(style: Style, text: &str, limit: usize) -> Self {
        Self::default().words(style, text.trim_end(), limit)
    }

    /// Appends `text` as [`Self::flat`] would, with one space for each stretch of white space after the line's start.
    pub(super) fn words(mut self, style: Style, text: &str, limit: usize) -> Self {
        let room = limit.saturating_add(2).saturating_mul(MAX_GRAPHEME_BYTES);
        for (index, word) in text.split(char::is_whitespace).enumerate() {
            if self.width > limit.saturating_add(1) {
                break;
            }
            if index > 0 && self.pieces.last().is_some_and(|(_, last)| !last.ends_with(' ')) {
                self.push(style, " ");
            }
            self.push(style, &word[..word.floor_char_boundary(room)]);
        }
        self
    }

    /// All of `text`, with its own line breaks.
    pub(super) fn verbatim(style: Style, text: &str, width: usize) -> Vec<Self> {
        text.trim().lines().flat_map(|line| Self::of(style, line).wrap(width, usize::MAX)).collect()
    }

    pub(super) fn width(&self) -> usize {
        self.width
    }

    pub(super) fn push(&mut self, style: Style, text: &str) {
        if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return self.put(Cell { style, text, width: text.len() });
        }
        for text in text.graphemes(true).map(harmless) {
            self.put(Cell { style, text, width: text.width() });
        }
    }

    /// Appends a cell, unless its width is zero.
    fn put(&mut self, Cell { style, text, width }: Cell) {
        match self.pieces.last_mut() {
            _ if width == 0 => {}
            Some((last, piece)) if *last == style => piece.push_str(text),
            _ => self.pieces.push((style, text.to_owned())),
        }
        self.width += width;
    }

    pub(super) fn with(mut self, style: Style, text: &str) -> Self {
        self.push(style, text);
        self
    }

    pub(super) fn then(mut self, other: Self) -> Self {
        self.pieces.extend(other.pieces);
        self.width += other.width;
        self
    }

    /// Joins the two with `gap` if both have something to show.
    pub(super) fn beside(self, style: Style, gap: &str, other: Self) -> Self {
        let gap = if self.width > 0 && other.width > 0 { gap } else { "" };
        self.with(style, gap).then(other)
    }

    pub(super) fn padded(self, width: usize) -> Self {
        let gap = " ".repeat(width.saturating_sub(self.width));
        self.with(PLAIN, &gap)
    }

    /// Without the spaces at its end.
    pub(super) fn trimmed(mut self) -> Self {
        while let Some((_, last)) = self.pieces.last_mut() {
            let kept = last.trim_end_matches(' ').len();
            self.width -= last.len() - kept;
            last.truncate(kept);
            if kept > 0 {
                break;
            }
            self.pieces.pop();
        }
        self
    }

    pub(super) fn right_aligned(self, width: usize) -> Self {
        Self::default().padded(width.saturating_sub(self.width)).then(self)
    }

    fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        self.pieces.iter().flat_map(|(style, piece)| {
            piece.graphemes(true).map(|text| Cell { style: *style, text, width: text.width() })
        })
    }

    fn from_cells(cells: &[Cell]) -> Self {
        let mut line = Self::default();
        cells.iter().for_each(|cell| line.put(*cell));
        line
    }

    /// Ends in an ellipsis if it is wider than `width`.
    pub(super) fn clipped(self, width: usize) -> Self {
        if self.width <= width {
            return self;
        }
        let mut used = 0;
        let fits = |cell: &Cell| {
            used += cell.width;
            used < width
        };
        let mut kept: Vec<Cell> = self.cells().take_while(fits).collect();
        while kept.pop_if(|cell| matches!(cell.text, " " | "…")).is_some() {}
        Self::from_cells(&kept).with(kept.last().map_or(PLAIN, |cell| cell.style), if width > 0 { "…" } else { "" })
    }

    /// Breaks at spaces where it can. The last of `most` lines is clipped.
    pub(super) fn wrap(self, width: usize, most: usize) -> Vec<Self> {
        if self.width <= width || most <= 1 {
            return vec![self.clipped(width)];
        }
        let cells: Vec<Cell> = self.cells().collect();
        let (mut lines, mut rest) = (Vec::new(), &cells[..]);
        while !rest.is_empty() {
            let mut used = 0;
            let overflows = |cell: &Cell| {
                used += cell.width;
                used > width
            };
            let taken = match rest.iter().position(overflows).filter(|_| lines.len() + 1 < most) {
                Some(fit) => {
                    rest[..=fit].iter().rposition(|cell| cell.text == " ").filter(|at| *at > fit / 3).unwrap_or(fit)
                }
                None => rest.len(),
            };
            let (head, tail) = rest.split_at(taken.max(1));
            lines.push(Self::from_cells(head).clipped(width));
            rest = &tail[tail.iter().take_while(|cell| cell.text == " ").count()..];
        }
        lines
    }

    /// Appends it without trailing spaces or a newline.
    pub fn write(&self, colour: bool, out: &mut String) {
        let shown = self.pieces.iter().rposition(|(_, text)| !text.trim_end().is_empty()).map_or(0, |last| last + 1);
        for (index, (style, text)) in self.pieces[..shown].iter().enumerate() {
            let style = if colour { *style } else { PLAIN };
            _ = write!(out, "{style}{}{style:#}", if index + 1 == shown { text.trim_end() } else { text });
        }
    }
}

/// Stands in for whatever could move the cursor, start an escape sequence or reorder the line.
fn harmless(grapheme: &str) -> &str {
    let reorders =
        |c| matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    match grapheme {
        "\t" => "    ",
        "\x1b" => "␛",
        "\n" | "\r" | "\r\n" | "\u{2028}" | "\u{2029}" => " ",
        _ if grapheme.len() > MAX_GRAPHEME_BYTES || grapheme.chars().any(|c| c.is_control() || reorders(c)) => {
            "\u{fffd}"
        }
        _ => grapheme,
    }
}
