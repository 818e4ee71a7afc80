//! Draws runs for a terminal. Spans go in and [`Line`]s come out: nothing here writes or reads a clock.
//!
//! An [`Outline`] puts a run's spans in a tree, `rows` decides what is said of it, and `waterfall` where that goes.

mod bar;
mod guides;
mod line;
mod list;
mod outline;
mod palette;
mod progress;
mod prose;
mod rows;
mod spending;
mod stats;
mod summary;
mod waterfall;
mod words;

use clap::ValueEnum;
use jiff::tz::TimeZone;

pub use line::Line;
pub use list::{Listing, list};
pub use outline::{Outline, has_failure};
pub use progress::Progress;
pub use stats::{Grouping, Stats};
pub use waterfall::{frame, waterfall};

use crate::model::time::Time;

/// How much of a run is drawn.
#[derive(Clone, Copy, Debug, Default)]
pub struct Detail {
    /// All text is wrapped, and none is cut or folded.
    pub full: bool,
    /// Words are left out, and so are calls that started no subagent.
    pub agents_only: bool,
}

/// The order of a list of runs, or of the rows of `stats`. Sizes are sorted with the largest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum SortKey {
    #[value(alias = "started")]
    Start,
    #[value(alias = "project")]
    Name,
    #[value(alias = "time")]
    Duration,
    Longest,
    Cost,
    Tokens,
    Count,
    Failed,
}

#[derive(Clone, Debug)]
pub struct View {
    /// No line is wider than this.
    pub width: usize,
    pub detail: Detail,
    pub zone: TimeZone,
}

impl View {
    fn local(&self, time: Time, pattern: &str) -> String {
        time.timestamp().to_zoned_datetime(self.zone.clone()).strftime(pattern).to_string()
    }

    /// A sentence of tailspan's own, wrapped.
    pub fn remark(&self, text: &str) -> Vec<Line> {
        Line::of(palette::PLAIN, text).wrap(self.width, usize::MAX)
    }
}
