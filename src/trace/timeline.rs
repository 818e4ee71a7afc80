//! Gives every event a time, also where its line has none.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::event::{Event, NodeId};
use crate::model::table::{Queue, Tables};
use crate::model::time::Time;

/// How much input may wait for a time before it is laid out as it is.
const MAX_HELD_BYTES: usize = 4 << 20;
/// The distance between estimated lines that no stated duration covers.
const DEFAULT_STEP: Duration = Duration::from_millis(1);
/// A line in mid-run that is further than this from the line before it has a wrong time.
const MAX_JUMP: Duration = Duration::from_secs(365 * 24 * 3600);
/// A run that begins this much before the line above it shows that the history was stamped anew.
const MIN_REWIND: Duration = Duration::from_secs(60);
/// How far apart the lines are that were stamped anew together.
const RESTAMP_SPREAD: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TimeSource {
    Recorded,
    Arrival,
    Estimated,
}

impl TimeSource {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Recorded => "recorded",
            Self::Arrival => "arrival",
            Self::Estimated => "estimated",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub time: Time,
    pub source: TimeSource,
}

/// What is known of a line's time.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Stamp {
    /// The line's own time, or that of its log prefix.
    pub recorded: Option<Time>,
    /// When it was read if it is `live`, else when its file was last written.
    pub arrival: Time,
    pub live: bool,
    pub bytes: usize,
    /// Its number in its file.
    #[serde(default)]
    pub line: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct HeldLine {
    stamp: Stamp,
    events: Vec<Event>,
}

/// Holds back the first lines of a run until one has a time, or it is clear that none will.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    /// The latest recorded time since the newest run began.
    recorded: Option<Time>,
    /// The time of the last line, if that was too far off to believe.
    outlier: Option<Time>,
    /// When the conversation was resumed, if that gave earlier answers this time in place of their own.
    restamped: Option<Time>,
    /// The newest run, while it is open.
    run: Option<NodeId>,
    /// The last time that was given to a line without one.
    assigned: Option<Time>,
    held: Queue<HeldLine>,
    held_bytes: usize,
}

impl Timeline {
    pub fn tables(&mut self) -> Tables<'_> {
        vec![("held", self.held.rows())]
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Takes one line's events, and passes on those whose time is now known.
    pub fn admit(&mut self, stamp: Stamp, events: &mut Vec<Event>, mut emit: impl FnMut(Moment, Event)) {
        let run_start = events.iter().position(|event| matches!(event, Event::RunStarted { .. }));
        let own = stamp.recorded.filter(|time| self.believes(*time, run_start.is_some()));
        for event in events.iter() {
            match event {
                Event::RunStarted { agent, .. } => self.run = Some(*agent),
                Event::Ended { node } if self.run == Some(*node) => self.run = None,
                _ => {}
            }
        }
        let stated = || events.iter().find_map(|event| if let Event::At(time) = event { Some(*time) } else { None });
        // The time so far says nothing of when a new run begins.
        let starts_run = run_start.is_some() || !self.held.is_empty();
        let known = own.or(self.recorded.filter(|_| !starts_run)).or_else(stated);
        if let (None, Some(time), Some(run_start), true) = (known, self.recorded, run_start, self.held.is_empty()) {
            // What ends the run before need not wait.
            for event in events.drain(..run_start) {
                emit(Moment { time, source: TimeSource::Recorded }, event);
            }
        }
        let cannot_wait = || self.held_bytes > MAX_HELD_BYTES || events.iter().any(is_end);
        let Some(mut time) = known.or(self.recorded.filter(|_| cannot_wait())) else {
            if !events.is_empty() {
                self.held_bytes += stamp.bytes;
                self.held.push(HeldLine { stamp, events: std::mem::take(events) }, usize::MAX);
            }
            if self.held_bytes > MAX_HELD_BYTES && self.recorded.is_none() {
                self.release(emit);
            }
            return;
        };
        self.recorded = self.recorded.filter(|_| !starts_run).max(Some(time));
        self.held_bytes = 0;
        let earlier = self.held.drain().flat_map(|line| line.events);
        for event in earlier.chain(events.drain(..)) {
            if let Event::At(stated) = event {
                time = stated;
            }
            emit(Moment { time, source: TimeSource::Recorded }, event);
        }
    }

    /// Whether a line's own time is when it happened.
    fn believes(&mut self, time: Time, starts_run: bool) -> bool {
        let Some(latest) = self.recorded else { return true };
        let outlier = self.outlier.take();
        if starts_run || !self.held.is_empty() {
            let rewound = |resumed: &Time| resumed.since(time) > MIN_REWIND;
            self.restamped = self.restamped.filter(rewound).or(Some(latest).filter(rewound));
            return true;
        }
        let distance = |other: Time| time.since(other).max(other.since(time));
        // Two lines that agree show that it was the earlier time that was wrong.
        if distance(latest) > MAX_JUMP {
            if outlier.is_none_or(|outlier| distance(outlier) > MAX_JUMP) {
                self.outlier = Some(time);
                return false;
            }
            self.recorded = Some(time);
        }
        let restamped = self.restamped.filter(|_| self.run.is_some());
        !restamped.is_some_and(|resumed| distance(resumed) <= RESTAMP_SPREAD && time.since(latest) > MIN_REWIND)
    }

    /// The stamps of the first and the last line that wait for a time.
    pub fn held_lines(&self) -> Option<(Stamp, Stamp)> {
        Some((self.held.iter().next()?.stamp, self.held.iter().next_back()?.stamp))
    }

    /// Moves the estimated times of the held lines so that they end by `end`, and gives the time at which they begin.
    pub fn end_by(&mut self, end: Time) -> Time {
        let mut held: Vec<HeldLine> = self.held.drain().collect();
        held.iter_mut().for_each(|line| line.stamp.arrival = line.stamp.arrival.min(end));
        let start = lay_out(&held).first().copied().unwrap_or(end);
        held.into_iter().for_each(|line| self.held.push(line, usize::MAX));
        start
    }

    /// For when the input has been read to its present end. Inputs that record times have one by the first
    /// ending at the latest, so until then a time may still come.
    pub fn caught_up(&mut self, emit: impl FnMut(Moment, Event)) {
        if self.recorded.is_none() && (self.held.iter().any(ends_something) || self.assigned.is_some()) {
            self.release(emit);
        }
    }

    pub fn release(&mut self, mut emit: impl FnMut(Moment, Event)) {
        let held: Vec<HeldLine> = self.held.drain().collect();
        self.held_bytes = 0;
        let backlog = &held[..held.iter().take_while(|line| !line.stamp.live).count()];
        // A few opening lines that were there before the first read are no backlog.
        let estimates = if backlog.iter().any(ends_something) { lay_out(backlog) } else { Vec::new() };
        for (index, line) in held.into_iter().enumerate() {
            let (time, source) = match estimates.get(index) {
                Some(time) => (*time, TimeSource::Estimated),
                None => (line.stamp.arrival, TimeSource::Arrival),
            };
            let time = time.max(self.assigned.unwrap_or_default());
            self.assigned = Some(time);
            for event in line.events {
                emit(Moment { time, source }, event);
            }
        }
    }
}

fn ends_something(line: &HeldLine) -> bool {
    line.events.iter().any(is_end)
}

fn is_end(event: &Event) -> bool {
    matches!(event, Event::Ended { .. })
}

/// Spreads lines evenly over the durations that they state, so that the last falls on its file's last write.
fn lay_out(lines: &[HeldLine]) -> Vec<Time> {
    // The step before each line. Inner durations are stated first, and an outer one shares out what they leave.
    let mut steps: Vec<Option<Duration>> = vec![None; lines.len()];
    let mut first_line: BTreeMap<NodeId, usize> = BTreeMap::new();
    for (index, line) in lines.iter().enumerate() {
        for event in &line.events {
            match event {
                Event::RunStarted { agent: node, .. }
                | Event::SubagentStarted { agent: node, .. }
                | Event::CallStarted { call: node, .. } => {
                    first_line.insert(*node, index);
                }
                Event::Lasted { node, duration } => {
                    let covered = &mut steps[first_line.insert(*node, index).unwrap_or(0) + 1..index + 1];
                    let taken = covered.iter().flatten().fold(Duration::ZERO, |sum, step| sum.saturating_add(*step));
                    let free = covered.iter().filter(|step| step.is_none()).count().max(1);
                    let share = duration.saturating_sub(taken) / u32::try_from(free).unwrap_or(u32::MAX);
                    for step in covered {
                        step.get_or_insert(share);
                    }
                }
                _ => {}
            }
        }
    }
    let mut time = lines.last().map(|line| line.stamp.arrival).unwrap_or_default();
    let mut times = vec![time; lines.len()];
    for (slot, step) in times.iter_mut().zip(steps).rev() {
        *slot = time;
        time = time - step.unwrap_or(DEFAULT_STEP);
    }
    times
}
