//! The lines that join rows into a tree, each in the colour of the agent that it hangs from.

use anstyle::Style;

use super::line::Line;
use super::palette::FAINT;
use super::rows::Row;

pub struct Guide {
    /// Before a row's mark.
    pub first: Line,
    /// Before its further lines, up to the mark's column.
    pub further: Line,
    /// What stands under the mark.
    pub below_mark: Line,
}

/// Past `most_levels`, rows move no further right, and a number gives their level.
pub fn guides(rows: &[Row], most_levels: usize) -> Vec<Guide> {
    // For each depth, the colour of the branch that is still to come there. Going upwards, that is known.
    let mut to_come: Vec<Option<Style>> = Vec::new();
    let mut guides = Vec::with_capacity(rows.len());
    let upright =
        |to_come: Option<Style>| Line::of(to_come.unwrap_or(FAINT), if to_come.is_some() { "│ " } else { "  " });
    for (row, colour) in rows.iter().zip(colours_above(rows)).rev() {
        let below_mark = upright(to_come.get(row.depth + 1).copied().flatten());
        to_come.resize(row.depth + 1, None);
        let outer = to_come[..row.depth.min(most_levels)].iter().skip(1).copied().map(upright);
        let mut first = outer.fold(Line::default(), Line::then);
        let mut further = first.clone();
        if row.depth > most_levels {
            first = first.with(FAINT, &format!("{}┊", row.depth));
            further = further.padded(first.width() - 1).with(FAINT, "┊");
        }
        if row.depth > 0 {
            let more = to_come[row.depth];
            let branch = Line::of(colour, if more.is_some() { "├─" } else { "└─" });
            first = first.then(if row.is_branch() { branch } else { upright(more) });
            further = further.then(upright(more));
        }
        if row.is_branch() {
            to_come[row.depth] = Some(colour);
        }
        guides.push(Guide { first, further, below_mark });
    }
    guides.reverse();
    guides
}

/// For each row, the colour of the row that it hangs from.
fn colours_above(rows: &[Row]) -> Vec<Style> {
    let mut path: Vec<Style> = Vec::new();
    let above = |row: &Row| {
        path.resize(row.depth, FAINT);
        let above = path.last().copied().unwrap_or(FAINT);
        path.push(row.agent.colour.dimmed());
        above
    };
    rows.iter().map(above).collect()
}
