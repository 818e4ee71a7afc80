//! Time bars, to half a cell.

use std::time::Duration;

use anstyle::Style;

use super::line::Line;
use super::palette::FAINT;
use super::words;
use crate::model::time::Time;

/// Maps a run's time onto `width` cells.
#[derive(Clone, Copy)]
pub struct Scale {
    pub start: Time,
    pub length: Duration,
    pub width: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    None,
    Light,
    Heavy,
}

impl Scale {
    /// The half cell that `time` falls in.
    fn half(&self, time: Time) -> usize {
        let halves = 2 * self.width as u128;
        (time.since(self.start).as_nanos() * halves / self.length.as_nanos().max(1)).min(halves.saturating_sub(1))
            as usize
    }

    pub fn bar(&self, style: Style, stretches: impl IntoIterator<Item = (Time, Time, Weight)>) -> Line {
        let mut halves = vec![Weight::None; 2 * self.width];
        for (start, end, weight) in stretches {
            let (mut first, mut last) = (self.half(start), self.half(end.max(start)));
            // Half a cell alone is easy to miss.
            if first == last {
                (first, last) = (first & !1, last | 1);
            }
            halves.iter_mut().take(last + 1).skip(first).for_each(|half| *half = weight.max(*half));
        }
        let glyph =
            |pair: &[Weight]| [[' ', '╶', '╺'], ['╴', '─', '╼'], ['╸', '╾', '━']][pair[0] as usize][pair[1] as usize];
        Line::of(style, &halves.chunks_exact(2).map(glyph).collect::<String>())
    }

    /// The moment of an event.
    pub fn dot(&self, style: Style, time: Time) -> Line {
        Line::of(style, "·").right_aligned(self.half(time) / 2 + 1)
    }

    pub fn axis(&self) -> Line {
        let label = |duration| Line::of(FAINT, &words::duration(duration));
        let mut axis = Line::of(FAINT, "0");
        // The last part holds two labels of up to six cells, and a gap.
        let parts = if self.width >= 56 { 4 } else { 1 + usize::from(self.width >= 28) };
        for part in 1..parts {
            axis = axis.padded(self.width * part / parts).then(label(self.length * part as u32 / parts as u32));
        }
        let end = label(self.length);
        axis.padded(self.width.saturating_sub(end.width())).then(end)
    }
}
