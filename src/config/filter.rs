//! The flags with which `show` and `stats` pick runs, and the times that `--since` and `--until` take.

use std::str::FromStr;
use std::time::Duration;

use clap::Args;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan, civil};

use super::cli::run_prefix;
use crate::model::span::Span;
use crate::model::time::Time;

#[derive(Debug, Args)]
pub struct RunFilter {
    /// Only the latest run
    #[arg(long)]
    pub last: bool,
    /// Only runs that failed, or in which a subagent did
    #[arg(long)]
    pub failed: bool,
    /// Only the run whose trace id starts with this, as `show` lists it
    #[arg(long, value_name = "ID", value_parser = run_prefix)]
    pub run: Option<String>,
    /// Only runs that began before this; written as for --since
    #[arg(long, value_name = "WHEN")]
    pub until: Option<When>,
}

impl RunFilter {
    /// Whether `--run` lets the span's run through.
    pub fn has_id(&self, span: &Span) -> bool {
        self.run.as_ref().is_none_or(|id| span.is_in_run(id))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum When {
    Ago(Duration),
    At(Time),
}

impl When {
    pub fn time(self) -> Time {
        match self {
            Self::Ago(duration) => Time::now() - duration,
            Self::At(time) => time,
        }
    }
}

impl FromStr for When {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let at = || instant(text).map(|time| Self::At(Time(time.as_nanosecond().clamp(0, Time::MAX.0.into()) as u64)));
        humantime::parse_duration(text).ok().map(Self::Ago).or_else(at).ok_or(
            "give a duration such as 12h or 30d, or a local time: today, yesterday, 18:00, 2026-03-01 or '2026-03-01 18:00'",
        )
    }
}

/// A time of day means the last time that the clock showed it.
fn instant(text: &str) -> Option<Timestamp> {
    if let Ok(with_offset) = text.parse() {
        return Some(with_offset);
    }
    let now = Timestamp::now().to_zoned_datetime(TimeZone::system()).datetime();
    let local = match (text, text.parse::<civil::DateTime>()) {
        ("today", _) => now.start_of_day(),
        ("yesterday", _) => now.start_of_day() - 1.day(),
        (_, Ok(local)) => local,
        _ => {
            let today = now.date().to_datetime(civil::Time::strptime("%H:%M", text).ok()?);
            if today > now { today - 1.day() } else { today }
        }
    };
    TimeZone::system().to_timestamp(local).ok()
}
