//! The spans that are still open, in the form that `--open-spans` sends.

use std::collections::BTreeSet;

use super::node::{Node, Role};
use super::{Span, SpanKind, SpanRef, Tree, id};
use crate::model::event::Ending;
use crate::model::price::Prices;

/// The root span of the run with this trace id.
pub fn root_of(trace: u128) -> SpanRef {
    SpanRef { trace, span: id::span(trace, 0, SpanKind::Agent, "", 0) }
}

impl Tree {
    /// The open agents and tool calls, all as `running`. A subagent that has shown nothing yet is left out, since
    /// its first line decides its start.
    pub fn running_spans(&self, prices: &Prices) -> Vec<Span> {
        let has_no_start = |node: &&Node| matches!(&node.role, Role::Agent(agent) if !agent.begun);
        let left_out: BTreeSet<u64> = self.nodes.values().filter(has_no_start).map(|node| node.span_id).collect();
        let is_wanted =
            |span: &Span| matches!(span.kind, SpanKind::Agent | SpanKind::Tool) && !left_out.contains(&span.id);
        let spans = self.preview(prices).into_iter().filter(is_wanted);
        spans.map(|span| Span { ending: Ending::Running, ..span }).collect()
    }
}
