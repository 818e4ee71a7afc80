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
mod summary;
mod waterfall;
mod words;

use jiff::tz::TimeZone;

pub use line::Line;
pub use list::{Listing, list};
pub use outline::Outline;
pub use progress::Progress;
pub use waterfall::{frame, waterfall};

use crate::model::time::Time;

#[derive(Clone, Debug)]
pub struct View {
    /// No line is wider than this.
    pub width: usize,
    /// All text is wrapped, and none is cut or folded.
    pub full: bool,
    pub zone: TimeZone,
}

impl View {
    fn local(&self, time: Time, pattern: &str) -> String {
        time.timestamp().to_zoned_datetime(self.zone.clone()).strftime(pattern).to_string()
    }

    /// A remark of our own, wrapped.
    pub fn remark(&self, text: &str) -> Vec<Line> {
        Line::of(palette::PLAIN, text).wrap(self.width, usize::MAX)
    }
}
