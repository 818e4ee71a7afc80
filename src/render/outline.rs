//! A run's spans as a tree of agents and tool calls. Model calls and continuation spans become part of their agent.

use std::time::Duration;

use anstyle::Style;
use rustc_hash::{FxHashMap, FxHashSet};

use super::palette::{self, BAD, GOOD, NOTICE, PLAIN};
use crate::model::attribute::{Attribute, Value};
use crate::model::event::Ending;
use crate::model::span::{Span, SpanEvent, SpanKind};
use crate::model::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    Ok,
    Failed,
    Interrupted,
    Incomplete,
    Unknown,
}

impl State {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Incomplete)
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Ok => "ok",
            Self::Failed => "failed",
            Self::Interrupted => "interrupted",
            Self::Incomplete => "incomplete",
            Self::Unknown => "unknown",
        }
    }

    pub fn mark(self) -> &'static str {
        match self {
            Self::Running => "○",
            Self::Ok => "✓",
            Self::Failed | Self::Incomplete => "✗",
            Self::Interrupted => "■",
            Self::Unknown => "?",
        }
    }

    pub fn style(self) -> Style {
        match self {
            Self::Running | Self::Unknown => PLAIN,
            Self::Ok => GOOD,
            Self::Failed | Self::Incomplete => BAD,
            Self::Interrupted => NOTICE,
        }
    }
}

/// An agent or a tool call.
pub(super) struct Node<'a> {
    pub span: &'a Span,
    /// Its span is a preview. It may have done its own work and only wait for a child.
    pub open: bool,
    pub state: State,
    pub end: Time,
    pub parent: Option<usize>,
    /// In the order of their starts.
    pub children: Vec<usize>,
    pub events: Vec<&'a SpanEvent>,
    pub model_calls: Vec<&'a Span>,
    /// An agent's own colour.
    pub colour: Style,
}

impl Node<'_> {
    pub fn is_agent(&self) -> bool {
        self.span.kind == SpanKind::Agent
    }

    pub fn duration(&self) -> Duration {
        self.end.since(self.span.start)
    }

    pub fn has(&self, flag: Attribute) -> bool {
        self.span.attributes.get(flag) == Some(&Value::Bool(true))
    }
}

pub struct Outline<'a> {
    /// In the order of their starts.
    pub(super) nodes: Vec<Node<'a>>,
    pub(super) root: usize,
    /// How long ago an open run last changed.
    pub(super) quiet: Duration,
}

impl<'a> Outline<'a> {
    /// `None` if the root is not among them.
    pub fn finished(spans: &'a [Span]) -> Option<Self> {
        Self::new(spans, &[], Duration::ZERO)
    }

    /// `open` is a preview of the spans that have not ended. It last changed `quiet` ago.
    pub fn new(finished: &'a [Span], open: &'a [Span], quiet: Duration) -> Option<Self> {
        // A copy of a file gives the same spans again.
        let mut seen = FxHashSet::default();
        let spans = finished.iter().map(|span| (span, false)).chain(open.iter().map(|span| (span, true)));
        let mut spans: Vec<(&Span, bool)> = spans.filter(|(span, _)| seen.insert(span.id)).collect();
        spans.sort_by_key(|(span, _)| span.start);
        let now = spans.iter().map(|(span, _)| span.end).max()? + quiet;

        let (branches, leaves): (Vec<_>, Vec<_>) =
            spans.into_iter().partition(|(span, _)| matches!(span.kind, SpanKind::Agent | SpanKind::Tool));
        let mut nodes: Vec<Node> = branches.into_iter().map(|(span, open)| node(span, open, now)).collect();
        let root = nodes.iter().position(|node| node.span.is_root())?;
        let places: FxHashMap<u64, usize> = nodes.iter().enumerate().map(|(at, node)| (node.span.id, at)).collect();
        let parent_of = |span: &Span| places.get(&span.parent?).copied();
        for (span, _) in leaves {
            match parent_of(span) {
                Some(agent) if span.kind == SpanKind::Chat => nodes[agent].model_calls.push(span),
                Some(agent) => nodes[agent].events.extend(&span.events),
                None => {}
            }
        }
        let mut turn = 0;
        for index in 0..nodes.len() {
            let span = nodes[index].span;
            nodes[index].events.extend(&span.events);
            nodes[index].parent = parent_of(span);
            if let Some(parent) = parent_of(span) {
                nodes[parent].children.push(index);
            }
            if span.is_subagent() {
                let caller = parent_of(span).and_then(|call| parent_of(nodes[call].span));
                let is_taken = caller.is_some_and(|caller| nodes[caller].colour == palette::of_agent(turn + 1));
                turn += 1 + usize::from(is_taken);
                nodes[index].colour = palette::of_agent(turn);
            }
        }
        Some(Self { nodes, root, quiet })
    }

    pub(super) fn root(&self) -> &Node<'a> {
        &self.nodes[self.root]
    }

    pub(super) fn agents(&self) -> impl Iterator<Item = &Node<'a>> {
        self.nodes.iter().filter(|node| node.is_agent())
    }

    pub(super) fn subagents(&self) -> impl Iterator<Item = &Node<'a>> {
        self.nodes.iter().filter(|node| node.span.is_subagent())
    }

    /// Whether the run or one of its subagents has failed.
    pub fn has_failure(&self) -> bool {
        self.agents().any(|agent| agent.state.is_failure())
    }

    /// The one subagent that a call ran, if the call's row would only repeat the subagent's.
    pub(super) fn sole_subagent(&self, call: &Node) -> Option<&Node<'a>> {
        let [only] = call.children[..] else { return None };
        let agent = &self.nodes[only];
        let adds_nothing = call.span.summary().is_none_or(|summary| Some(summary) == agent.span.summary());
        (agent.is_agent() && call.state == agent.state && adds_nothing).then_some(agent)
    }

    /// The agent that made a call, also one inside another call.
    pub(super) fn caller(&self, call: &Node) -> Option<&Node<'a>> {
        let parent = |node: &Node| node.parent.map(|parent| &self.nodes[parent]);
        std::iter::successors(parent(call), |node| parent(node)).find(|node| node.is_agent())
    }

    /// Whether a call, or one inside it, started a subagent.
    pub(super) fn leads_to_agent(&self, call: &Node) -> bool {
        call.children
            .iter()
            .map(|child| &self.nodes[*child])
            .any(|child| child.is_agent() || self.leads_to_agent(child))
    }

    /// What a call did, with paths in the run's own directory made relative.
    pub(super) fn summary_of(&self, call: &Node<'a>) -> String {
        let summary = call.span.summary().unwrap_or_default();
        let Some(directory) = self.root().span.attributes.text(Attribute::Cwd) else { return summary.to_owned() };
        let summary = summary.strip_prefix(&format!("cd {directory} && ")).unwrap_or(summary);
        let relative = |word: &'a str| {
            word.strip_prefix(directory).and_then(|path| path.strip_prefix('/')).filter(|path| !path.is_empty())
        };
        // After a change of directory, a relative path would name another file.
        let moves = summary.split(' ').any(|word| word == "cd");
        summary.split(' ').map(|word| relative(word).filter(|_| !moves).unwrap_or(word)).collect::<Vec<_>>().join(" ")
    }
}

/// [`Outline::has_failure`] for the spans of a finished run.
pub fn has_failure(spans: &[Span]) -> bool {
    spans.iter().any(|span| span.kind == SpanKind::Agent && span.ending.is_failure())
}

fn node(span: &Span, open: bool, now: Time) -> Node<'_> {
    let state = match span.ending {
        Ending::Ok => State::Ok,
        Ending::Error(..) => State::Failed,
        Ending::Interrupted => State::Interrupted,
        Ending::Unknown => State::Unknown,
        Ending::Running => State::Running,
        Ending::Incomplete if open => State::Running,
        Ending::Incomplete => State::Incomplete,
    };
    Node {
        span,
        open,
        state,
        end: if state == State::Running { now } else { span.end },
        parent: None,
        children: Vec::new(),
        events: Vec::new(),
        model_calls: Vec::new(),
        colour: palette::of_agent(0),
    }
}
