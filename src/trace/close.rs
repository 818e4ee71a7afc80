//! Ends nodes, and makes their spans once their children have ended.

use super::node::{Agent, Node, Role, Run, Sum};
use super::{
    EventName, Item, MAX_REMEMBERED, MIN_SPAN_LENGTH, Output, Span, SpanEvent, SpanKind, SpanRef, Tree, round_dollars,
};
use crate::model::attribute::{Attribute, Attributes, Value};
use crate::model::content::Text;
use crate::model::event::{Ending, NodeId};
use crate::model::price::Prices;

impl Tree {
    /// The open spans as they are now. Those still at work are `running`.
    pub fn preview(&self, prices: &Prices) -> Vec<Span> {
        let mut out = Output { prices: prices.clone(), ..Output::default() };
        self.clone().end_runs(&Ending::Running, &mut out);
        out.spans
    }

    /// Ends every open run. What is still at work ends as `cut_off`.
    pub fn end_runs(&mut self, cut_off: &Ending, out: &mut Output) {
        self.restore_edges();
        for run in self.runs.keys().copied().collect::<Vec<NodeId>>() {
            self.end(run, cut_off, out);
        }
    }

    /// Ends a node and what depends on it. What has no outcome, and inherits none, ends as `cut_off`.
    pub(super) fn end(&mut self, id: NodeId, cut_off: &Ending, out: &mut Output) {
        let Some(node) = self.nodes.get(&id).filter(|node| !node.ended) else { return };
        let ending_run = node.parent.is_none();
        let above = node.parent.and_then(|parent| self.nodes.get(&parent)).filter(|_| node.ending.is_none());
        let latest = self.runs.get(&node.run).map_or(node.end, |run| run.latest);
        let cut_off_at = if ending_run { latest } else { node.end.max(above.map_or(node.end, |above| above.end)) };

        // Parents come before their children here, and close in the opposite order.
        let mut order = vec![(id, above.map_or(cut_off, |above| handed_down(above, cut_off)))];
        let mut next = 0;
        let mut cut_off_subagent = false;
        while let Some(&(current, inherited)) = order.get(next) {
            next += 1;
            let Some(node) = self.nodes.get(&current) else { continue };
            let inherited = handed_down(node, inherited);
            let mut shares_outcome = false;
            for child in self.open_children(current) {
                let Some(Node { role, ended, .. }) = self.nodes.get(&child) else { continue };
                let outlives = match role {
                    Role::Agent(agent) => {
                        shares_outcome |= agent.sole;
                        agent.background || current == id && !agent.sole
                    }
                    Role::Call { background, .. } => *background,
                };
                if ending_run || !(outlives || *ended) {
                    order.push((child, inherited));
                }
            }
            let Some(node) = self.nodes.get_mut(&current) else { continue };
            node.ended = true;
            if node.ending.is_none() && !shares_outcome {
                node.ending = Some(inherited.clone());
                node.end = node.end.max(cut_off_at);
                cut_off_subagent |= inherited == cut_off && node.agent().is_some();
            }
        }
        if let Some(root) = self.nodes.get_mut(&id).filter(|_| ending_run && cut_off_subagent)
            && root.ending == Some(Ending::Ok)
        {
            root.ending = Some(cut_off.clone());
        }
        for (node, _) in order.into_iter().rev() {
            self.end_chats(node, out);
            let mut next = Some(node);
            while let Some(done) = next {
                next = self.finish(done, out);
            }
        }
    }

    /// Sends the node's span if it is final, and then gives its parent, which may have waited for it.
    fn finish(&mut self, id: NodeId, out: &mut Output) -> Option<NodeId> {
        let node = self.nodes.get(&id).filter(|node| node.ended && self.open_children(id).next().is_none())?;
        if matches!(&node.role, Role::Agent(agent) if !agent.begun) {
            self.extend_agent(id, self.start_of(node), true);
        }
        self.end_chats(id, out);
        let context = self.context_of(id);
        let (mut attributes, events) = self.gather(id);
        let mut node = self.nodes.remove(&id)?;
        node.end = node.end.max(node.start + MIN_SPAN_LENGTH);
        if let Role::Call { .. } = node.role {
            attributes = self.with_owner(attributes, node.parent, SpanKind::Tool);
        }
        let ending = node.ending.take().unwrap_or(Ending::Incomplete);
        let run = self.runs.get_mut(&node.run)?;
        let own = SpanRef { trace: run.trace, span: node.span_id };
        let service = run.service.clone();

        let (kind, link, sole) = match &node.role {
            Role::Call { inferred, .. } => {
                attributes = attributes
                    .with(Attribute::CallId, node.input_id.clone())
                    .with(Attribute::Inferred, inferred.then_some(true));
                (SpanKind::Tool, None, false)
            }
            Role::Agent(agent) => {
                if !agent.all_calls_visible {
                    node.usage = Sum::UNKNOWN;
                }
                attributes =
                    describe_agent(attributes, &node, agent, &ending).with(Attribute::Project, run.project.clone());
                if node.parent.is_some() {
                    run.subagents += 1;
                    run.failed_subagents += u64::from(ending.is_failure());
                } else {
                    attributes = describe_run(attributes, run, node.usage, &ending)
                        .with(Attribute::Format, Some(self.format.clone()));
                }
                (SpanKind::Agent, agent.link, agent.sole)
            }
        };
        self.note_call(&node, &ending, out);
        self.remember(&node, own);

        let call_id =
            node.parent.filter(|_| kind == SpanKind::Agent).and_then(|call| self.nodes.get(&call)?.input_id.clone());
        if let Some(parent) = node.parent {
            self.edges.remove(&(parent, id));
        }
        let parent = node.parent.and_then(|parent| self.nodes.get_mut(&parent)).map(|parent| {
            parent.cover(node.start, node.end);
            parent.usage.add(node.usage);
            if sole && (!matches!(ending, Ending::Ok | Ending::Unknown) || parent.ending.is_none()) {
                parent.ending = Some(ending.clone());
            }
            parent.span_id
        });
        out.spans.push(Span {
            trace: own.trace,
            id: own.span,
            parent,
            kind,
            subject: node.subject,
            conversation: self.conversation.clone(),
            service,
            start: node.start,
            end: node.end,
            ending,
            attributes,
            events,
            call_id,
            link,
            resource: None,
            protobuf: None,
            context,
        });
        node.parent
    }

    fn remember(&mut self, node: &Node, span: SpanRef) {
        match (&node.role, node.parent, &node.input_id) {
            (Role::Agent(agent), None, _) => {
                self.last_run_chats.clone_from(&agent.sent_chats);
                self.runs.remove(&node.run);
                self.last_root = Some(span);
            }
            (Role::Agent(_), Some(_), Some(id)) => {
                self.ended_subagents.push((id.clone(), span), MAX_REMEMBERED);
            }
            _ => {}
        }
    }

    /// Takes a node's content. The first prompt and the last answer also become attributes, still as plain text.
    pub(super) fn gather(&mut self, id: NodeId) -> (Attributes, Vec<SpanEvent>) {
        let (mut attributes, mut events) = (Attributes::with_capacity(8), Vec::new());
        for item in self.contents.take(id) {
            match item {
                Item::Attribute(attribute, value) => attributes.set(attribute, value),
                Item::Answer(answer) => attributes.set(Attribute::OutputMessages, answer),
                Item::Brief { .. } | Item::Part(..) | Item::Arguments(..) => {}
                Item::Event(event) => {
                    match (event.name, event.attributes.get(Attribute::Content)) {
                        (EventName::Prompt, Some(prompt)) if attributes.get(Attribute::InputMessages).is_none() => {
                            attributes.set(Attribute::InputMessages, prompt.clone());
                        }
                        (EventName::Text, Some(text)) => attributes.set(Attribute::OutputMessages, text.clone()),
                        _ => {}
                    }
                    events.push(event);
                }
            }
        }
        (attributes, events)
    }
}

/// The outcome that a node's unfinished children get, given the one that it would get itself.
fn handed_down<'a>(node: &Node, inherited: &'a Ending) -> &'a Ending {
    match node.ending {
        Some(Ending::Interrupted) => &Ending::Interrupted,
        Some(Ending::Unknown) if *inherited == Ending::Incomplete => &Ending::Unknown,
        _ => inherited,
    }
}

fn describe_agent(gathered: Attributes, node: &Node, agent: &Agent, ending: &Ending) -> Attributes {
    let text = |attribute| gathered.get(attribute)?.as_text();
    let prompt = text(Attribute::InputMessages);
    // The last words of an agent that did not finish are no answer.
    let answer = text(Attribute::OutputMessages).filter(|_| *ending == Ending::Ok);
    let usage = if node.usage.any_call { node.usage } else { Sum::UNKNOWN };
    let mut attributes = Attributes::with_capacity(24)
        .with(Attribute::Summary, text(Attribute::Description).or(prompt).map(Text::summary))
        .with(Attribute::Provider, agent.provider.clone())
        .with(
            Attribute::ErrorReason,
            agent.failure.get(Attribute::ErrorReason).filter(|_| ending.is_failure()).cloned(),
        )
        .with(Attribute::AgentId, node.input_id.clone())
        .with(Attribute::Depth, Some(node.depth))
        .with(Attribute::Background, Some(agent.background))
        .with(Attribute::TotalInputTokens, usage.input)
        .with(Attribute::TotalOutputTokens, usage.output)
        .with(Attribute::TotalEstimatedCost, usage.estimated_cost.map(round_dollars))
        .with(Attribute::InputMessages, prompt.map(|prompt| prompt.as_message(None)))
        .with(Attribute::OutputMessages, answer.map(|text| text.as_message(Some("stop"))))
        .with(Attribute::InputValue, prompt.cloned())
        .with(Attribute::OutputValue, answer.cloned());
    for (attribute, value) in gathered.iter() {
        if !matches!(attribute, Attribute::InputMessages | Attribute::OutputMessages) {
            attributes.set(*attribute, value.clone());
        }
    }
    attributes
}

fn describe_run(attributes: Attributes, run: &Run, calls: Sum, ending: &Ending) -> Attributes {
    // What was stated before a run was cut off covers only a part of it.
    let whole = !matches!(ending, Ending::Incomplete | Ending::Running);
    let cost = run.stated_cost.filter(|_| whole).or(calls.stated_cost.filter(|_| calls.any_call));
    let tokens = run.stated_tokens.filter(|_| whole);
    let version = attributes.get(Attribute::Version).cloned();
    attributes
        .with(Attribute::AgentVersion, version)
        .with(Attribute::TotalInputTokens, tokens.map(|tokens| tokens.input))
        .with(Attribute::TotalOutputTokens, tokens.map(|tokens| tokens.output))
        .with(Attribute::Cost, cost.map(round_dollars))
        .with(Attribute::Subagents, Some(run.subagents))
        .with(Attribute::FailedSubagents, Some(run.failed_subagents))
        .with(Attribute::TimeSource, Some(Value::Name(run.time_source.as_str().into())))
}
