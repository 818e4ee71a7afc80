//! Where rollouts lie. Parents and children are side by side, and only a file's first line tells them apart.

use std::path::{Path, PathBuf};

use super::line::Line;
use crate::agents::Placement;
use crate::model::attribute::name;
use crate::source::{Layout, file_name};

/// The folders `YYYY/MM/DD`.
const DATE_LEVELS: usize = 3;

pub struct Rollouts;

impl Layout for Rollouts {
    /// A child lies under the day on which it began, which need not be its parent's.
    fn shared_folder(&self, main: &Path) -> Option<(PathBuf, usize)> {
        let folder = main.parent().filter(|_| self.may_be_child(main))?;
        let is_number = |folder: &&Path| file_name(folder).parse::<u16>().is_ok();
        let is_dated = folder.ancestors().take(DATE_LEVELS).filter(is_number).count() == DATE_LEVELS;
        let levels = if is_dated { DATE_LEVELS } else { 0 };
        Some((folder.ancestors().nth(levels)?.into(), levels))
    }

    fn may_be_child(&self, path: &Path) -> bool {
        let name = file_name(path);
        name.starts_with("rollout-") && (name.ends_with(".jsonl") || name.ends_with(".jsonl.zst"))
    }
}

pub fn place(line: &Line) -> Option<Placement> {
    let meta = line.session_meta()?;
    let id = meta.id.name()?;
    let root = meta.session_id.name().filter(|root| *root != id);
    let parent = meta.origin().parent.map(|parent| root.unwrap_or_else(|| name(&parent)));
    Some(Placement { alias: parent.is_some().then(|| id.clone()), id, parent, ..Placement::default() })
}
