//! The rows of a run's waterfall, from top to bottom.

use std::borrow::Cow;
use std::cmp::Reverse;

use super::Detail;
use super::outline::{Node, Outline, State};
use super::palette::BAD;
use super::words::{self, EventText};
use crate::model::attribute::Attribute;
use crate::model::event::{Ending, Note};
use crate::model::span::{EventName, SpanEvent};
use crate::model::time::Time;

/// In a run with more agents and calls than this, a streak of calls of one tool shares a row.
const LONG_RUN: usize = 50;
const MIN_STREAK: usize = 3;
const ANSWER_LINES: usize = 6;
const CAUSE_LINES: usize = 3;

pub struct Row<'a> {
    pub depth: usize,
    pub time: Time,
    /// The agent that it is, or belongs to.
    pub agent: &'a Node<'a>,
    pub rank: Rank,
    pub body: Body<'a>,
}

pub enum Body<'a> {
    /// `call` is the tool call that it stands in for.
    Agent {
        call: Option<&'a Node<'a>>,
    },
    /// One call, or a streak.
    Calls(Vec<&'a Node<'a>>),
    Words {
        shown: EventText<'a>,
        most_lines: usize,
    },
}

/// When a run does not fit, rows of a later rank are dropped first. No row ranks before its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    OpenAgent,
    /// What an open agent is doing and thinking now.
    Present,
    FailedAgent,
    EndedAgent,
    PastOfOpenAgent,
    PastOfEndedAgent,
}

impl<'a> Row<'a> {
    pub fn is_branch(&self) -> bool {
        !matches!(self.body, Body::Words { .. })
    }

    fn under(agent: &'a Node<'a>, depth: usize, time: Time, body: Body<'a>) -> Self {
        let rank = if agent.open { Rank::PastOfOpenAgent } else { Rank::PastOfEndedAgent };
        Self { depth, time, agent, rank, body }
    }

    fn of_agent(agent: &'a Node<'a>, call: Option<&'a Node<'a>>, depth: usize) -> Self {
        let rank = match agent.state {
            _ if agent.open => Rank::OpenAgent,
            state if state.is_failure() => Rank::FailedAgent,
            _ => Rank::EndedAgent,
        };
        Self { depth, time: agent.span.start, agent, rank, body: Body::Agent { call } }
    }
}

pub fn rows<'a>(outline: &'a Outline<'a>, detail: Detail) -> Vec<Row<'a>> {
    let mut rows = Vec::new();
    let mut pending = vec![Row::of_agent(outline.root(), None, 0)];
    while let Some(row) = pending.pop() {
        let mut below = match &row.body {
            Body::Agent { .. } => under_agent(outline, &row, detail),
            Body::Calls(calls) => calls.iter().flat_map(|call| under_call(outline, &row, call, detail)).collect(),
            Body::Words { .. } => Vec::new(),
        };
        below.iter_mut().for_each(|child| child.rank = child.rank.max(row.rank));
        pending.extend(below.into_iter().rev());
        rows.push(row);
    }
    rows
}

/// Keeps the `room` rows that matter most now, in their order. Among equals, the latest stay.
pub fn keep(rows: &mut Vec<Row>, room: usize) {
    let mut order: Vec<usize> = (0..rows.len()).collect();
    order.sort_by_key(|index| {
        let row = &rows[*index];
        let depth = if row.rank < Rank::PastOfOpenAgent { row.depth } else { 0 };
        (row.rank, depth, Reverse(row.time), *index)
    });
    let mut kept = vec![false; rows.len()];
    order.into_iter().take(room).for_each(|index| kept[index] = true);
    let mut kept = kept.into_iter();
    rows.retain(|_| kept.next() == Some(true));
}

/// The rows for the calls and subagents directly under `parent`, which is the node of `row`.
fn branches<'a>(outline: &'a Outline<'a>, row: &Row<'a>, parent: &'a Node<'a>, detail: Detail) -> Vec<Row<'a>> {
    let depth = row.depth + 1;
    let branch = |node: &'a Node<'a>| {
        let time = node.span.start;
        if node.is_agent() {
            return Row::of_agent(node, None, depth);
        }
        if let Some(subagent) = outline.sole_subagent(node) {
            return Row { time, ..Row::of_agent(subagent, Some(node), depth) };
        }
        let call = Row::under(row.agent, depth, time, Body::Calls(vec![node]));
        let rank = match (outline.leads_to_agent(node), node.open) {
            (false, false) => call.rank,
            (false, true) => Rank::Present,
            (true, true) => Rank::OpenAgent,
            (true, false) => Rank::EndedAgent,
        };
        Row { rank, ..call }
    };
    let children = parent.children.iter().map(|child| &outline.nodes[*child]);
    children.filter(|node| !detail.agents_only || node.is_agent() || outline.leads_to_agent(node)).map(branch).collect()
}

fn under_agent<'a>(outline: &'a Outline<'a>, row: &Row<'a>, detail: Detail) -> Vec<Row<'a>> {
    let (agent, depth, full) = (row.agent, row.depth + 1, detail.full);
    let mut rows = if detail.agents_only { Vec::new() } else { event_rows(agent, depth, full) };
    rows.extend(branches(outline, row, agent, detail));
    // The failure that ended the agent is shown once, as its last row.
    let calls = agent.model_calls.iter().filter(|call| call.ending.cause() != agent.span.ending.cause());
    for call in calls.filter(|_| !detail.agents_only) {
        rows.extend(cause(&call.ending, "✗", full).map(|body| Row::under(agent, depth, call.end, body)));
    }
    rows.sort_by_key(|row| row.time);
    if !full && outline.nodes.len() > LONG_RUN {
        rows = fold_streaks(rows);
    }
    let ending = cause(&agent.span.ending, "✗", full);
    rows.extend(ending.map(|body| Row { depth, time: agent.end, agent, rank: Rank::FailedAgent, body }));
    rows
}

fn under_call<'a>(outline: &'a Outline<'a>, row: &Row<'a>, call: &'a Node<'a>, detail: Detail) -> Vec<Row<'a>> {
    let mut rows = branches(outline, row, call, detail);
    if call.children.iter().all(|child| outline.nodes[*child].span.ending.cause() != call.span.ending.cause()) {
        let ending = cause(&call.span.ending, "", detail.full);
        rows.extend(ending.map(|body| Row::under(row.agent, row.depth + 1, row.time, body)));
    }
    rows
}

fn event_rows<'a>(agent: &'a Node<'a>, depth: usize, full: bool) -> Vec<Row<'a>> {
    let is_retry = |event: &SpanEvent| event.name == EventName::Note(Note::ApiRetry);
    let latest =
        |name| agent.events.iter().rposition(|event| event.name == name && words::event_text(event, false).is_some());
    let (answer, thought) = (latest(EventName::Text), latest(EventName::Thinking));
    // A run's own prompt is its title.
    let title = agent.events.iter().position(|event| event.name == EventName::Prompt).filter(|_| agent.span.is_root());
    let mut rows = Vec::new();
    for (index, event) in agent.events.iter().enumerate().filter(|(index, _)| Some(*index) != title) {
        let attempt = |event: &SpanEvent| event.attributes.count(Attribute::Attempt);
        let goes_on = agent.events.get(index + 1).is_some_and(|next| is_retry(next) && attempt(next) > attempt(event));
        let Some(shown) = words::event_text(event, full).filter(|_| full || !(is_retry(event) && goes_on)) else {
            continue;
        };
        let is_result = Some(index) == answer && agent.span.is_root() && agent.state == State::Ok;
        let body = Body::Words { shown, most_lines: if is_result { ANSWER_LINES } else { 1 } };
        let row = Row::under(agent, depth, event.time, body);
        let is_present =
            agent.open && (Some(index) == thought.or(answer) || is_retry(event) && index + 1 == agent.events.len());
        rows.push(if is_present { Row { rank: Rank::Present, ..row } } else { row });
    }
    rows
}

/// `None` for `incomplete`, whose cause is the same for the whole run and stands in its footing.
fn cause<'a>(ending: &'a Ending, mark: &'static str, full: bool) -> Option<Body<'a>> {
    let cause = ending.cause().filter(|_| *ending != Ending::Incomplete)?;
    let text = if full { Cow::from(cause) } else { words::gist(cause).into() };
    Some(Body::Words { shown: EventText { mark, style: BAD, text }, most_lines: CAUSE_LINES })
}

fn fold_streaks(rows: Vec<Row>) -> Vec<Row> {
    fn routine<'a>(row: &Row<'a>) -> Option<&'a Node<'a>> {
        let Body::Calls(calls) = &row.body else { return None };
        calls.first().copied().filter(|call| call.state == State::Ok && call.children.is_empty())
    }
    let (mut folded, mut rows) = (Vec::new(), rows.into_iter().peekable());
    while let Some(first) = rows.next() {
        let tool = routine(&first).map(|call| &call.span.subject);
        let mut streak = vec![first];
        while let Some(next) = rows.next_if(|next| routine(next).is_some_and(|call| Some(&call.span.subject) == tool)) {
            streak.push(next);
        }
        if streak.len() >= MIN_STREAK {
            streak[0].body = Body::Calls(streak.iter().filter_map(routine).collect());
            streak.truncate(1);
        }
        folded.extend(streak);
    }
    folded
}
