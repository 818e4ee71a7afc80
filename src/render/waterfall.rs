//! Lays a run out in three columns: the tree, durations and time bars.

use std::time::Duration;

use anstyle::Style;

use super::bar::{Scale, Weight};
use super::guides::{Guide, guides};
use super::line::Line;
use super::outline::{Node, Outline, State};
use super::palette::{FAINT, NOTICE, PLAIN, STRONG};
use super::rows::{self, Body, Row};
use super::{Detail, View, prose, summary, words};
use crate::log::counted;
use crate::model::attribute::Attribute;
use crate::model::time::Time;

/// A duration and the space before it.
const DURATION_WIDTH: usize = 7;
const MIN_WIDTH_FOR_DURATIONS: usize = 24;
const MIN_WIDTH_FOR_BARS: usize = 50;
/// So much of a subagent's task is shown before its totals and tags get any room.
const MIN_DESCRIPTION: usize = 40;
/// The least height in which an open run is worth drawing beside others.
const MIN_RUN_HEIGHT: usize = 7;

/// A whole run.
pub fn waterfall(outline: &Outline, view: &View) -> Vec<Line> {
    let layout = Layout::new(outline, view, false);
    let mut lines = summary::heading(outline, view, false);
    lines.push(layout.axis());
    lines.extend(layout.draw(&rows::rows(outline, view.detail)));
    lines.push(Line::default());
    lines.extend(summary::footing(outline, view));
    lines.into_iter().map(|line| line.clipped(view.width)).collect()
}

/// Open runs in at most `height` lines. Where not all have room, the first do.
pub fn frame(outlines: &[Outline], view: &View, height: usize) -> Vec<Line> {
    let shown = outlines.len().min((height / MIN_RUN_HEIGHT).max(1));
    let left_out = outlines.len() - shown;
    let mut room = height.saturating_sub(usize::from(left_out > 0));
    // Small runs go first, and leave to the others what they do not need.
    let mut outlines: Vec<&Outline> = outlines[..shown].iter().collect();
    outlines.sort_by_key(|outline| outline.nodes.len());
    let mut drawn = Vec::new();
    for (index, outline) in outlines.into_iter().enumerate() {
        let lines = fitted(outline, view, (room / (shown - index)).saturating_sub(1));
        room = room.saturating_sub(lines.len() + 1);
        drawn.push((outline.root().span.start, lines));
    }
    drawn.sort_by_key(|(start, _)| *start);
    let mut lines: Vec<Line> =
        drawn.into_iter().flat_map(|(_, lines)| [Line::default()].into_iter().chain(lines)).collect();
    if left_out > 0 {
        lines.push(Line::of(FAINT, &format!("and {}", counted(left_out as u64, "more open run"))));
    }
    if shown == 0 {
        lines = vec![Line::default(), Line::of(FAINT, "Waiting for a run; Ctrl-C stops.")];
    }
    lines.into_iter().take(height).map(|line| line.clipped(view.width)).collect()
}

fn fitted(outline: &Outline, view: &View, height: usize) -> Vec<Line> {
    let mut rows = rows::rows(outline, Detail { full: false, ..view.detail });
    if rows.len() < height {
        let whole = waterfall(outline, view);
        if whole.len() <= height {
            return whole;
        }
    }
    let all = rows.len();
    rows::keep(&mut rows, height.saturating_sub(2));
    let mut lines = summary::heading(outline, view, true);
    lines.extend(Layout::new(outline, view, true).draw(&rows));
    let mut totals = summary::totals(outline);
    if rows.len() < all {
        totals.push(Line::of(FAINT, &format!("{} hidden", counted((all - rows.len()) as u64, "row"))));
    }
    lines.extend(summary::flow(totals, view.width).into_iter().take(1));
    lines
}

struct Layout<'a> {
    outline: &'a Outline<'a>,
    full: bool,
    agents_only: bool,
    /// Each row gets one line.
    tight: bool,
    tree_width: usize,
    /// The tree's and the durations' columns together, which is what words can use.
    text_width: usize,
    scale: Scale,
}

impl<'a> Layout<'a> {
    fn new(outline: &'a Outline<'a>, view: &View, tight: bool) -> Self {
        let width = match view.width {
            ..MIN_WIDTH_FOR_BARS => 0,
            MIN_WIDTH_FOR_BARS..=100 => view.width / 4 - 2,
            _ => view.width * 3 / 10,
        };
        let text_width = view.width - if width > 0 { width + 1 } else { 0 };
        let tree_width = text_width - if view.width >= MIN_WIDTH_FOR_DURATIONS { DURATION_WIDTH } else { 0 };
        let scale = Scale { start: outline.root().span.start, length: outline.root().duration(), width };
        Self {
            outline,
            full: view.detail.full && !tight,
            agents_only: view.detail.agents_only,
            tight,
            tree_width,
            text_width,
            scale,
        }
    }

    fn axis(&self) -> Line {
        self.with_bar(Line::default(), self.scale.axis())
    }

    fn with_bar(&self, text: Line, bar: Line) -> Line {
        if self.scale.width == 0 { text } else { text.clipped(self.text_width).padded(self.text_width + 1).then(bar) }
    }

    fn draw(&self, rows: &[Row]) -> Vec<Line> {
        let guides = guides(rows, (self.tree_width / 6).max(1));
        let draw = |(row, guide): (&Row, Guide)| match &row.body {
            Body::Agent { call } => self.agent(row.agent, *call, &guide),
            Body::Calls(calls) => self.calls(row.agent, calls, &guide),
            Body::Words { shown, most_lines } => self.words(row, shown, *most_lines, &guide),
        };
        rows.iter().zip(guides).flat_map(draw).collect()
    }

    fn agent(&self, agent: &Node, call: Option<&Node>, guide: &Guide) -> Vec<Line> {
        let style = tint(agent.state, agent.colour);
        let mark = if agent.state == State::Ok { "●" } else { agent.state.mark() };
        let tool = call.map(|call| &*call.span.subject).filter(|tool| !crate::agents::is_spawning_tool(tool));
        let tags = [
            (agent.has(Attribute::Background), "background"),
            (agent.span.is_subagent() && agent.span.link.is_some(), "continued"),
            (call.is_some_and(|call| call.has(Attribute::Inferred)), "inferred"),
        ];
        let name = Line::of(FAINT, &tool.map(|tool| format!("{tool} › ")).unwrap_or_default())
            .with(style.bold(), &agent.span.subject);
        let lead = guide.first.clone().with(style, mark).with(PLAIN, " ");
        let description = agent.span.summary().filter(|_| !agent.span.is_root()).unwrap_or_default();
        let description = Line::flat(PLAIN, description, usize::MAX);

        // Where room is short, the model goes first, then the totals, and then the tags that the mark makes up for.
        let wanted = description.width().min(MIN_DESCRIPTION);
        let name = lead.then(name);
        let mut head = name.clone().beside(PLAIN, " ", tagged(agent.state, &tags));
        if !self.full && head.width() + 1 + wanted > self.tree_width {
            let state = if agent.state == State::Running { State::Ok } else { agent.state };
            head = name.beside(PLAIN, " ", tagged(state, &[]));
        }
        let (model, totals) = (model(agent), totals(agent, self.agents_only));
        let room = self.tree_width.saturating_sub(head.width() + 2);
        let aside = if description.width() + model.width() + totals.width() + 2 <= room {
            model.beside(PLAIN, "  ", totals)
        } else if wanted + totals.width() <= room {
            totals
        } else {
            Line::default()
        };
        let waiting = if agent.model_calls.is_empty() { Weight::Heavy } else { Weight::Light };
        let busy = agent.model_calls.iter().map(|call| (call.start, call.end, Weight::Heavy));
        let bar = self.scale.bar(style, busy.chain([(agent.span.start, agent.end, waiting)]));
        self.branch(head, description, aside, Line::of(STRONG, &words::duration(agent.duration())), bar, guide)
    }

    fn calls(&self, agent: &Node, calls: &[&Node], guide: &Guide) -> Vec<Line> {
        let Some(first) = calls.first() else { return Vec::new() };
        let style = tint(first.state, agent.colour);
        let (mark, name) = match first.state {
            State::Ok => (Line::of(agent.colour.dimmed(), "─"), STRONG),
            state => (Line::of(style, state.mark()), tint(state, PLAIN).bold()),
        };
        let count = if calls.len() > 1 { format!(" ×{}", calls.len()) } else { String::new() };
        let lead = guide.first.clone().then(mark).with(PLAIN, " ");
        // A failed call has its cause below it, which says more than a tag.
        let state = if first.state == State::Failed { State::Ok } else { first.state };
        let tags = tagged(state, &[(first.has(Attribute::Inferred), "inferred")]);
        let head = lead.with(name, &first.span.subject).with(PLAIN, &count).beside(PLAIN, " ", tags);
        let mut summaries: Vec<String> = calls.iter().map(|call| self.outline.summary_of(call)).collect();
        summaries.retain(|summary| !summary.is_empty());
        summaries.dedup();
        let what = Line::flat(PLAIN, &summaries.join(", "), if self.full { usize::MAX } else { self.tree_width });
        let took = covered(calls);
        let bar = self.scale.bar(style, calls.iter().map(|call| (call.span.start, call.end, Weight::Heavy)));
        self.branch(head, what, Line::default(), Line::of(FAINT, &words::duration(took)), bar, guide)
    }

    fn branch(&self, head: Line, what: Line, aside: Line, duration: Line, bar: Line, guide: &Guide) -> Vec<Line> {
        let room = self.tree_width.saturating_sub(if aside.width() > 0 { aside.width() + 1 } else { 0 });
        let overflows = self.full && what.width() > 0 && head.width() + 1 + what.width() > room;
        let (beside, below) = if overflows { (Line::default(), Some(what)) } else { (what, None) };
        let mut text =
            head.beside(PLAIN, " ", beside).clipped(room).padded(self.tree_width - aside.width()).then(aside);
        if self.text_width > self.tree_width {
            text = text.then(duration.right_aligned(DURATION_WIDTH));
        }
        let indent = guide.further.clone().then(guide.below_mark.clone());
        let room = self.text_width.saturating_sub(indent.width());
        let below =
            below.into_iter().flat_map(|what| what.wrap(room, usize::MAX)).map(|line| indent.clone().then(line));
        [self.with_bar(text, bar)].into_iter().chain(below).collect()
    }

    fn words(&self, row: &Row, shown: &words::EventText, most_lines: usize, guide: &Guide) -> Vec<Line> {
        let mut lead = guide.first.clone();
        let mut indent = guide.further.clone();
        if !shown.mark.is_empty() {
            let style = if shown.style.get_fg_color().is_some() { shown.style } else { row.agent.colour };
            (lead, indent) = (lead.with(style, shown.mark).with(PLAIN, " "), indent.with(PLAIN, "  "));
        }
        let (style, text, room) = (shown.style, &*shown.text, self.text_width.saturating_sub(lead.width()));
        let lines = match most_lines {
            _ if self.full => Line::verbatim(style, text, room),
            2.. if !self.tight => prose::opening(style, text, room, most_lines),
            _ => vec![prose::flat(style, text, room).clipped(room)],
        };
        let mut lines = lines.into_iter();
        let first = lead.then(lines.next().unwrap_or_default());
        let first = if shown.mark.is_empty() { first } else { self.with_bar(first, self.scale.dot(FAINT, row.time)) };
        [first].into_iter().chain(lines.map(|line| indent.clone().then(line))).collect()
    }
}

/// The time during which at least one of the calls ran. They are in the order of their starts.
fn covered(calls: &[&Node]) -> Duration {
    let (mut sum, mut until) = (Duration::ZERO, Time::default());
    for call in calls {
        sum += call.end.since(call.span.start.max(until));
        until = until.max(call.end);
    }
    sum
}

/// A row has its agent's colour, unless it did not end well.
fn tint(state: State, own: Style) -> Style {
    if matches!(state, State::Ok | State::Running) { own } else { state.style() }
}

/// States are spelled out, so that they show without colour.
fn tagged(state: State, tags: &[(bool, &str)]) -> Line {
    let own = if state == State::Ok { Line::default() } else { Line::of(tint(state, NOTICE), state.word()) };
    let tags = tags.iter().filter(|(applies, _)| *applies);
    let all = tags.fold(own, |line, (_, tag)| line.beside(FAINT, ", ", Line::of(FAINT, tag)));
    if all.width() == 0 { all } else { Line::of(FAINT, "[").then(all).with(FAINT, "]") }
}

fn model(agent: &Node) -> Line {
    let name = agent.model_calls.iter().map(|call| &*call.subject).rfind(|name| !name.is_empty());
    name.map(|name| Line::of(FAINT, &format!("{name} ×{}", agent.model_calls.len()))).unwrap_or_default()
}

/// The tokens of an agent with all under it, or its estimated cost if that is known and `prefers_cost`.
fn totals(agent: &Node, prefers_cost: bool) -> Line {
    if let Some(cost) = agent.span.attributes.number(Attribute::TotalEstimatedCost).filter(|_| prefers_cost) {
        return Line::of(FAINT, &format!("~{}", words::dollars(cost)));
    }
    let count = |attribute, arrow| {
        let count = agent.span.attributes.count(attribute);
        count.map(|count| Line::of(FAINT, &format!("{arrow}{}", words::amount(count)))).unwrap_or_default()
    };
    count(Attribute::TotalInputTokens, '↑').beside(PLAIN, " ", count(Attribute::TotalOutputTokens, '↓'))
}
