//! Adds up many runs by project, agent type, model, tool or day.

use std::collections::BTreeMap;
use std::time::Duration;

use clap::ValueEnum;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::line::Line;
use super::outline::{Node, Outline};
use super::palette::{BAD, FAINT, NOTICE, PLAIN, STRONG};
use super::spending::Spending;
use super::{SortKey, View, words};
use crate::model::attribute::Attribute;
use crate::model::span::Span;
use crate::model::time::Time;

/// The key of a run with no project, or of a model call with no model.
const NO_KEY: &str = "(unknown)";
const MIN_KEY_WIDTH: usize = 10;
const MAX_KEY_WIDTH: usize = 40;
const GAP: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Grouping {
    Project,
    Agent,
    Model,
    Tool,
    Day,
}

#[derive(Clone, Default)]
struct Group {
    count: u64,
    failed: u64,
    time: Duration,
    first_start: Option<Time>,
    longest: Longest,
    spending: Spending,
}

#[derive(Clone, Default)]
struct Longest {
    time: Duration,
    trace: u128,
    summary: String,
}

impl Group {
    fn add(&mut self, span: &Span, spending: Spending) {
        let time = span.end.since(span.start);
        self.count += 1;
        self.failed += u64::from(span.ending.is_failure());
        self.time = self.time.saturating_add(time);
        self.first_start = Some(self.first_start.map_or(span.start, |first| first.min(span.start)));
        self.spending.add(spending);
        if (time, span.trace) > (self.longest.time, self.longest.trace) {
            self.longest = Longest { time, trace: span.trace, summary: span.summary().unwrap_or_default().to_owned() };
        }
    }
}

pub struct Stats {
    pub runs: u64,
    by: Grouping,
    zone: TimeZone,
    groups: BTreeMap<String, Group>,
    total: Group,
}

impl Stats {
    pub fn new(by: Grouping, zone: TimeZone) -> Self {
        Self { runs: 0, by, zone, groups: BTreeMap::new(), total: Group::default() }
    }

    pub fn add(&mut self, run: &Outline) {
        self.runs += 1;
        let root = run.root().span;
        match self.by {
            Grouping::Project => {
                self.count(root.attributes.text(Attribute::Project).unwrap_or_default(), root, Spending::of_run(run));
            }
            Grouping::Day => {
                let day = self.zone.to_datetime(root.start.timestamp()).date();
                self.count(&day.to_string(), root, Spending::of_run(run));
            }
            Grouping::Agent => {
                let is_alone = run.subagents().next().is_none();
                for agent in run.agents() {
                    let own = Spending::of_agent(run, agent);
                    let spending = if is_alone && own.cost.is_partial { Spending::of_run(run) } else { own };
                    self.count(&agent.span.subject, agent.span, spending);
                }
            }
            Grouping::Model => {
                for agent in run.agents() {
                    agent.model_calls.iter().for_each(|call| self.count(&call.subject, call, Spending::of_call(call)));
                    // The total also lacks the calls that the input does not show.
                    self.total.spending.add(Spending::of_agent(run, agent).missing());
                }
            }
            Grouping::Tool => {
                for Node { span, .. } in run.nodes.iter().filter(|node| !node.is_agent()) {
                    self.count(&span.subject, span, Spending::UNKNOWN);
                }
            }
        }
    }

    fn count(&mut self, key: &str, span: &Span, spending: Spending) {
        let key = if key.is_empty() { NO_KEY } else { key };
        match self.groups.get_mut(key) {
            Some(group) => group.add(span, spending),
            None => self.groups.entry(key.to_owned()).or_default().add(span, spending),
        }
        self.total.add(span, spending);
    }

    fn sorted(&self, sort: Option<SortKey>) -> Vec<(&String, &Group)> {
        let sort = sort.unwrap_or(match self.by {
            Grouping::Day => SortKey::Name,
            Grouping::Tool => SortKey::Duration,
            _ => SortKey::Cost,
        });
        let size = |group: &Group| match sort {
            SortKey::Name | SortKey::Start => 0.0,
            SortKey::Duration => group.time.as_secs_f64(),
            SortKey::Longest => group.longest.time.as_secs_f64(),
            SortKey::Cost => group.spending.cost.known,
            SortKey::Tokens => group.spending.tokens(),
            SortKey::Count => group.count as f64,
            SortKey::Failed => group.failed as f64,
        };
        let mut groups: Vec<_> = self.groups.iter().collect();
        groups.sort_by(|(_, a), (_, b)| match sort {
            SortKey::Start => a.first_start.cmp(&b.first_start),
            _ => size(b).total_cmp(&size(a)),
        });
        groups
    }

    pub fn json(&self, sort: Option<SortKey>) -> Vec<Value> {
        let object = |(key, group): (&String, &Group)| {
            let mut object = json!({
                "key": key,
                "count": group.count,
                "failed": group.failed,
                "seconds": group.time.as_secs_f64(),
                "longest_seconds": group.longest.time.as_secs_f64(),
                "longest_trace_id": format!("{:032x}", group.longest.trace),
            });
            group.spending.write_json(&mut object);
            object
        };
        self.sorted(sort).into_iter().map(object).collect()
    }

    pub fn table(&self, sort: Option<SortKey>, view: &View) -> Vec<Line> {
        let (key, counted) = match self.by {
            Grouping::Project => ("PROJECT", "RUNS"),
            Grouping::Day => ("DAY", "RUNS"),
            Grouping::Agent => ("AGENT", "STARTS"),
            Grouping::Model => ("MODEL", "CALLS"),
            Grouping::Tool => ("TOOL", "CALLS"),
        };
        let with_longest = self.by == Grouping::Tool || sort == Some(SortKey::Longest);
        let titles = [key, counted, "FAILED", "TIME"].into_iter();
        let titles = titles.chain(["INPUT", "OUTPUT", "COST"].into_iter().filter(|_| self.by != Grouping::Tool));
        let titles = titles.chain(["LONGEST", "IN RUN"].into_iter().filter(|_| with_longest));
        let mut rows = vec![(titles.map(|title| Line::of(FAINT, title)).collect::<Vec<_>>(), "")];
        for (key, group) in self.sorted(sort) {
            let summary = if with_longest { &*group.longest.summary } else { "" };
            rows.push((self.cells(Line::of(PLAIN, key), group, with_longest), summary));
        }
        rows.push((self.cells(Line::of(STRONG, "total"), &self.total, false), ""));

        let widest = |column: usize| rows.iter().filter_map(|(row, _)| row.get(column)).map(Line::width).max();
        let mut widths: Vec<usize> = (0..).map_while(widest).collect();
        let figures: usize = widths[1..].iter().map(|width| width + GAP).sum();
        widths[0] = widths[0].min(view.width.saturating_sub(figures).clamp(MIN_KEY_WIDTH, MAX_KEY_WIDTH));
        let line = |(row, summary): (Vec<Line>, &str)| {
            let cells = row.into_iter().zip(&widths).enumerate().map(|(column, (cell, width))| {
                if column == 0 { cell.clipped(*width).padded(*width) } else { cell.right_aligned(width + GAP) }
            });
            let line = cells.fold(Line::default(), Line::then);
            let room = view.width.saturating_sub(line.width() + GAP);
            let summary = if room < MIN_KEY_WIDTH { "" } else { summary };
            line.beside(PLAIN, "  ", Line::flat(PLAIN, summary, room)).clipped(view.width)
        };
        let mut lines: Vec<Line> = rows.into_iter().map(line).collect();
        let legend = self.total.spending.legend(true, view);
        if self.by != Grouping::Tool && !legend.is_empty() {
            lines.extend([Line::default()].into_iter().chain(legend));
        }
        lines
    }

    fn cells(&self, key: Line, group: &Group, with_longest: bool) -> Vec<Line> {
        let Group { count, failed, time, longest, spending, .. } = group;
        let mut cells = vec![
            key,
            Line::of(PLAIN, &count.to_string()),
            Line::of(if *failed > 0 { BAD } else { FAINT }, &failed.to_string()),
            Line::of(PLAIN, &words::duration(*time)),
        ];
        if self.by != Grouping::Tool {
            let figures = [spending.input.as_tokens(), spending.output.as_tokens(), spending.dollars()];
            cells.extend(figures.map(|text| Line::of(PLAIN, if text.is_empty() { "?" } else { &text })));
        }
        if with_longest {
            cells.push(Line::of(PLAIN, &words::duration(longest.time)));
            cells.push(Line::of(NOTICE, &words::short_id(longest.trace)));
        }
        cells
    }
}
