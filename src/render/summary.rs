//! The heading above a run's tree and the footing below it. The outcome is in the footing, which stays on screen.

use std::time::Duration;

use super::View;
use super::line::Line;
use super::outline::{Node, Outline, State};
use super::palette::{BAD, FAINT, NOTICE, PLAIN, STRONG};
use super::spending::Spending;
use super::{prose, words};
use crate::log::counted;
use crate::model::attribute::Attribute;
use crate::model::span::{EventName, SpanKind};

const TITLE_LINES: usize = 2;
const MAX_FAILURES_NAMED: usize = 5;
/// An open run that has been silent for longer says so.
const NOTABLE_SILENCE: Duration = Duration::from_secs(30);

/// One line if `brief`.
pub fn heading(outline: &Outline, view: &View, brief: bool) -> Vec<Line> {
    let root = outline.root();
    let text = |attribute| root.span.attributes.text(attribute);
    let prompt = root.events.iter().find(|event| event.name == EventName::Prompt);
    let prompt = prompt.and_then(|event| event.attributes.text(Attribute::Content)).unwrap_or_default();
    let name = Line::of(STRONG, text(Attribute::Project).unwrap_or(&root.span.subject));
    let id = Line::of(FAINT, &format!("run {}", words::short_id(root.span.trace)));
    if brief {
        let prompt = prose::flat(PLAIN, prompt, view.width);
        return vec![name.beside(FAINT, " · ", id).beside(FAINT, " · ", prompt).clipped(view.width)];
    }
    let facts = [
        name,
        Line::of(FAINT, text(Attribute::Branch).unwrap_or_default()),
        Line::of(FAINT, &view.local(root.span.start, "%Y-%m-%d %H:%M:%S")),
        id,
        Line::of(NOTICE, if text(Attribute::TimeSource) == Some("estimated") { "times estimated" } else { "" }),
    ];
    let mut lines = flow(facts, view.width);
    if !prompt.is_empty() {
        let room = view.width.saturating_sub(2);
        let title = if view.detail.full {
            Line::verbatim(STRONG, prompt, room)
        } else {
            prose::flat(STRONG, prompt, (room + 1) * TITLE_LINES).wrap(room, TITLE_LINES)
        };
        let title = title.into_iter().enumerate();
        lines.extend(title.map(|(index, line)| Line::of(FAINT, if index == 0 { "❯ " } else { "  " }).then(line)));
    }
    lines
}

/// The outcome and the totals, most important first.
pub fn totals(outline: &Outline) -> Vec<Line> {
    let root = outline.root();
    let (state, attributes) = (root.state, &root.span.attributes);
    let link = match state {
        State::Running => "for",
        State::Ok => "in",
        _ => "after",
    };
    let outcome = Line::of(state.style().bold(), &format!("{} {}", state.mark(), state.word()));
    let mut parts = vec![outcome.with(PLAIN, &format!(" {link} {}", words::duration(root.duration())))];
    if state == State::Running && outline.quiet >= NOTABLE_SILENCE {
        parts.push(Line::of(NOTICE, &format!("silent for {}", words::duration(outline.quiet))));
    }
    if outline.subagents().next().is_some() {
        let mut part = Line::of(PLAIN, &counted(outline.subagents().count() as u64, "subagent"));
        for state in [State::Running, State::Failed, State::Incomplete, State::Interrupted, State::Unknown] {
            let count = outline.subagents().filter(|agent| agent.state == state).count();
            if count > 0 {
                part = part.with(PLAIN, ", ").with(state.style(), &format!("{count} {}", state.word()));
            }
        }
        parts.push(part);
    }
    let tokens = |attribute, way| {
        attributes
            .count(attribute)
            .map(|count| Line::of(PLAIN, &format!("{} {way}", words::amount(count))))
            .unwrap_or_default()
    };
    let both =
        tokens(Attribute::TotalInputTokens, "in").beside(PLAIN, ", ", tokens(Attribute::TotalOutputTokens, "out"));
    if both.width() > 0 {
        parts.push(Line::of(PLAIN, "tokens ").then(both));
    }
    // A sum that lacks a part says little of one run.
    let spending = Spending::of_run(outline);
    if !spending.cost.is_partial && (spending.cost.known > 0.0 || attributes.get(Attribute::Cost).is_some()) {
        parts.push(Line::of(PLAIN, &spending.dollars()));
    }
    parts
}

pub fn footing(outline: &Outline, view: &View) -> Vec<Line> {
    let mut parts = totals(outline);
    let tools = outline.nodes.iter().filter(|node| node.span.kind == SpanKind::Tool).count();
    let models: usize = outline.nodes.iter().map(|node| node.model_calls.len()).sum();
    let counts = [(models, "model call"), (tools, "tool call")].into_iter().filter(|(count, _)| *count > 0);
    let counts =
        Line::of(FAINT, &counts.map(|(count, noun)| counted(count as u64, noun)).collect::<Vec<_>>().join(", "));
    if view.detail.full || parts.iter().map(|part| part.width() + 3).sum::<usize>() + counts.width() <= view.width {
        parts.push(counts);
    }
    let mut lines = flow(parts, view.width);

    // Subagents that were cut off with their run have the run's cause.
    let root = outline.root();
    let subagents =
        outline.subagents().filter(|agent| agent.state != State::Incomplete || root.state != State::Incomplete);
    let failed: Vec<&Node> = [root].into_iter().chain(subagents).filter(|agent| agent.state.is_failure()).collect();
    for agent in failed.iter().take(MAX_FAILURES_NAMED) {
        let cause = words::gist(agent.span.ending.cause().unwrap_or_default());
        let room = view.width.saturating_sub(2);
        let name = Line::of(BAD.bold(), &agent.span.subject);
        // Subagents of one type are told apart by their tasks.
        let is_ambiguous = outline.subagents().filter(|other| other.span.subject == agent.span.subject).count() > 1;
        let task = agent.span.summary().filter(|_| is_ambiguous).map(|task| Line::flat(BAD, task, room));
        let task = task.map(|task| Line::of(BAD, " (").then(task.clipped(room / 2)).with(BAD, ")"));
        let line = name.then(task.unwrap_or_default()).with(BAD, ": ").then(Line::flat(BAD, &cause, 2 * room));
        let wrapped = line.wrap(room, 2).into_iter().enumerate();
        lines.extend(wrapped.map(|(index, line)| Line::of(BAD, if index == 0 { "✗ " } else { "  " }).then(line)));
    }
    if failed.len() > MAX_FAILURES_NAMED {
        lines.push(Line::of(BAD, &format!("  and {} more", failed.len() - MAX_FAILURES_NAMED)));
    }
    lines
}

/// Puts as many parts on each line as fit.
pub fn flow(parts: impl IntoIterator<Item = Line>, width: usize) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    for part in parts.into_iter().filter(|part| part.width() > 0) {
        match lines.pop_if(|line| line.width() + 3 + part.width() <= width) {
            Some(line) => lines.push(line.beside(FAINT, " · ", part)),
            None => lines.extend(part.wrap(width, usize::MAX)),
        }
    }
    lines
}
