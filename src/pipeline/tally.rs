//! Counts lines, and names the ones that are skipped. Every skipped line passes through here.

use std::path::Path;

use crate::agents::{Bookmark, Flaw, Unread};
use crate::model::event::MAX_DEPTH;

/// More skipped lines than this in one input are only counted.
const MAX_NAMED: u32 = 10;

#[derive(Clone, Copy, Debug, Default)]
pub struct LineCounts {
    pub used: u64,
    pub ignored: u64,
    pub malformed: u64,
    pub oversized: u64,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub lines: LineCounts,
    /// How many bytes have been read.
    pub bytes: u64,
    /// How many inputs could not be read.
    pub unreadable: u64,
}

impl Tally {
    /// Nothing is said of an input until it turns out to be an agent's.
    pub fn flaw(&mut self, bookmark: &mut Bookmark, path: &Path, flaw: Flaw) {
        if bookmark.format.is_none() && bookmark.unread != Unread::Otlp && flaw != Flaw::Oversized {
            if bookmark.skipped == 0 {
                bookmark.first_skipped = bookmark.line().try_into().unwrap_or(u32::MAX);
            }
            bookmark.skipped = bookmark.skipped.saturating_add(1);
            bookmark.unread = bookmark.unread.max(if flaw == Flaw::Torn { Unread::BrokenJson } else { Unread::Text });
            return;
        }
        if flaw == Flaw::Oversized {
            self.lines.oversized += 1;
            bookmark.unread = bookmark.unread.max(Unread::Oversized);
        } else {
            self.lines.malformed += 1;
        }
        name(bookmark, path, &flaw.to_string());
    }

    /// An input's first agent event has been found.
    pub fn recognised(&mut self, bookmark: &mut Bookmark, path: &Path) {
        let (path, line) = (path.display(), bookmark.first_skipped);
        match std::mem::take(&mut bookmark.skipped) {
            0 => return,
            skipped @ 1 => {
                tracing::warn!("{path}:{line}: skipped this line: it is not JSON, or is cut off");
                self.lines.malformed += u64::from(skipped);
            }
            skipped => {
                tracing::warn!(
                    "{path}:{line}: skipped this line and {} more before the first event: not JSON, or cut off",
                    skipped - 1
                );
                self.lines.malformed += u64::from(skipped);
            }
        }
        bookmark.skipped = 1;
    }

    pub fn too_deep(&mut self, bookmark: &mut Bookmark, path: &Path) {
        name(
            bookmark,
            path,
            &format!("its subagent is nested deeper than the limit of {MAX_DEPTH}, and is left out with all under it"),
        );
    }

    pub fn unreadable(&mut self, path: &Path, cause: &dyn std::fmt::Display) {
        self.unreadable += 1;
        tracing::error!("cannot read {}: {cause}", path.display());
    }
}

fn name(bookmark: &mut Bookmark, path: &Path, cause: &str) {
    bookmark.skipped = bookmark.skipped.saturating_add(1);
    let (path, line) = (path.display(), bookmark.line());
    if bookmark.skipped <= MAX_NAMED {
        tracing::warn!("{path}:{line}: skipped this line: {cause}");
    } else if bookmark.skipped == MAX_NAMED + 1 {
        tracing::warn!("{path}:{line}: skipped this line: {cause}; further ones in this input are only counted");
    }
}
