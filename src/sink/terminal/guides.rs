//! The lines that join rows into a tree.

use super::rows::Row;

pub struct Guide {
    /// Before a row's mark.
    pub first: String,
    /// Before its further lines, up to and including the mark's column.
    pub further: String,
}

/// Past `most_levels`, rows move no further right, and a number gives their level.
pub fn guides(rows: &[Row], most_levels: usize) -> Vec<Guide> {
    // For each depth, whether a branch is still to come there. Going upwards, that is known.
    let mut to_come: Vec<bool> = Vec::new();
    let mut guides = Vec::with_capacity(rows.len());
    let upright = |to_come: bool| if to_come { "│ " } else { "  " };
    for row in rows.iter().rev() {
        let has_branches = to_come.get(row.depth + 1) == Some(&true);
        to_come.resize(row.depth + 1, false);
        let mut outer: String = to_come[..row.depth.min(most_levels)].iter().skip(1).copied().map(upright).collect();
        let mut outer_further = outer.clone();
        if row.depth > most_levels {
            let level = format!("{}┊", row.depth);
            outer_further += &format!("{:>1$}", "┊", level.chars().count());
            outer += &level;
        }
        let (own, own_further) = match (row.is_branch(), to_come[row.depth]) {
            _ if row.depth == 0 => ("", ""),
            (true, true) => ("├─", "│ "),
            (true, false) => ("└─", "  "),
            (false, more) => (upright(more), upright(more)),
        };
        to_come[row.depth] |= row.is_branch();
        guides.push(Guide { first: outer + own, further: outer_further + own_further + upright(has_branches) });
    }
    guides.reverse();
    guides
}
