//! Prints an open run as a line for each step, for output that cannot be redrawn.

use rustc_hash::FxHashMap;

use super::line::Line;
use super::outline::{Node, Outline, State};
use super::palette::{BAD, FAINT, PLAIN, STRONG};
use super::{View, prose, words};
use crate::model::attribute::Attribute;
use crate::model::span::{EventName, SpanEvent};
use crate::model::time::Time;

/// What has been printed of one run, by span id.
#[derive(Default)]
pub struct Progress(FxHashMap<u64, Printed>);

#[derive(Clone, Copy, Default)]
struct Printed {
    events: usize,
    ended: bool,
}

/// One thing that an agent did.
struct Item<'a> {
    time: Time,
    agent: &'a Node<'a>,
    /// It is the agent's start or end.
    is_about_agent: bool,
    head: Line,
    text: (anstyle::Style, std::borrow::Cow<'a, str>),
}

impl Progress {
    pub fn has_begun(&self) -> bool {
        !self.0.is_empty()
    }

    /// What has happened since the last call. With `present_only`, just what is open, and its latest thinking.
    pub fn advance(&mut self, outline: &Outline, view: &View, present_only: bool) -> Vec<Line> {
        let mut items = Vec::new();
        for node in &outline.nodes {
            // The root's end needs no line, since its whole tree follows.
            let ended = !node.open && !node.span.is_root();
            let before = self.0.insert(node.span.id, Printed { events: node.events.len(), ended });
            if present_only && !node.open {
                continue;
            }
            if before.is_none() {
                items.extend(start(outline, node));
            }
            let Printed { events: printed, ended: printed_end } = before.unwrap_or_default();
            let new = node
                .events
                .iter()
                .skip(printed)
                .filter_map(|event| Some((event.name, event_item(node, event, view.detail.full)?)));
            if present_only {
                items.extend(new.max_by_key(|(name, _)| *name == EventName::Thinking).map(|(_, item)| item));
            } else {
                items.extend(new.map(|(_, item)| item));
            }
            if ended && !printed_end {
                items.extend(end(outline, node, view.detail.full));
            }
        }
        items.retain(|item| item.is_about_agent || !view.detail.agents_only);
        // At one instant, a call comes before the subagent that it starts.
        items.sort_by_key(|item| (item.time, item.agent.span.attributes.count(Attribute::Depth)));
        let run = words::short_id(outline.root().span.trace);
        items.into_iter().flat_map(|item| lines(item, &run, view)).collect()
    }
}

fn start<'a>(outline: &'a Outline<'a>, node: &'a Node<'a>) -> Option<Item<'a>> {
    let time = node.span.start;
    if node.is_agent() {
        let description = node.span.summary().filter(|_| !node.span.is_root()).unwrap_or_default();
        let head = Line::of(STRONG, if description.is_empty() { "○ started" } else { "○ started:" });
        return Some(Item { time, agent: node, is_about_agent: true, head, text: (PLAIN, description.into()) });
    }
    let head = Line::of(FAINT, "─ ").with(STRONG, &node.span.subject);
    Some(Item {
        time,
        agent: outline.caller(node)?,
        is_about_agent: false,
        head,
        text: (PLAIN, outline.summary_of(node).into()),
    })
}

fn event_item<'a>(agent: &'a Node<'a>, event: &'a SpanEvent, full: bool) -> Option<Item<'a>> {
    let words::EventText { mark, style, text } = words::event_text(event, full)?;
    Some(Item { time: event.time, agent, is_about_agent: false, head: Line::of(style, mark), text: (style, text) })
}

/// A call that went well needs no second line, and one that ran a subagent leaves it to that.
fn end<'a>(outline: &'a Outline<'a>, node: &'a Node<'a>, full: bool) -> Option<Item<'a>> {
    let (state, took) = (node.state, words::duration(node.duration()));
    let (agent, what) = match (node.is_agent(), state) {
        (true, State::Ok) => (node, format!("finished in {took}")),
        (true, _) => (node, format!("{} after {took}", state.word())),
        (false, _) if state == State::Ok || outline.sole_subagent(node).is_some() => return None,
        (false, _) => (outline.caller(node)?, format!("{} {}", node.span.subject, state.word())),
    };
    let cause = node.span.ending.cause();
    let head = Line::of(state.style(), &format!("{} {what}{}", state.mark(), if cause.is_some() { ":" } else { "" }));
    let cause = cause.map(|cause| if full { cause.into() } else { words::gist(cause).into() });
    Some(Item { time: node.end, agent, is_about_agent: node.is_agent(), head, text: (BAD, cause.unwrap_or_default()) })
}

fn lines(Item { time, agent, head, text: (style, text), .. }: Item, run: &str, view: &View) -> Vec<Line> {
    let stamp = Line::of(FAINT, &format!("{} {run} ", view.local(time, "%H:%M:%S")));
    let lead = stamp.with(agent.colour, &agent.span.subject).with(PLAIN, " ").then(head);
    let text =
        if view.detail.full { Line::flat(style, &text, usize::MAX) } else { prose::flat(style, &text, view.width) };
    lead.beside(PLAIN, " ", text).wrap(view.width, if view.detail.full { usize::MAX } else { 1 })
}
