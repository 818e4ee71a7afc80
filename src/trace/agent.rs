//! What an open agent gathers: its start and its events.

use std::ops::Range;

use super::node::Node;
use super::{EventName, Item, MIN_SPAN_LENGTH, Output, Span, SpanEvent, SpanKind, Tree, id};
use crate::model::attribute::{Attribute, Attributes, Name};
use crate::model::content::Text;
use crate::model::event::{Ending, NodeId, Voice};
use crate::model::time::Time;

/// Past either of these, an agent's older events go out on a continuation span. With its other attributes,
/// a span then still fits in one request.
const MAX_HELD_EVENTS: usize = 1_000;
const MAX_HELD_BYTES: usize = 700_000;

impl Tree {
    /// Extends an agent to `time`. With `needs_prompt`, a subagent's first event also gives it the start and the
    /// prompt of its call.
    pub(super) fn extend_agent(&mut self, id: NodeId, time: Time, needs_prompt: bool) {
        let Some(node) = self.nodes.get(&id) else { return };
        let (call, start) = (node.parent, if needs_prompt { self.start_of(node).min(time) } else { time });
        self.extend(id, time);
        let Some(node) = self.nodes.get_mut(&id) else { return };
        node.cover(start, time);
        let Some(agent) = node.agent().filter(|agent| !agent.begun) else { return };
        agent.begun = true;
        agent.ready = agent.ready.max(start);
        let brief = call.into_iter().flat_map(|call| self.contents.get(call)).find_map(|item| match item {
            Item::Brief { description, prompt } => Some((description.clone(), prompt.clone())),
            _ => None,
        });
        let Some((description, prompt)) = brief else { return };
        if let Some(description) = description {
            self.contents.push(id, Item::Attribute(Attribute::Description, description.into()));
        }
        if needs_prompt {
            let attributes = Attributes::default().with(Attribute::Content, prompt);
            self.hold(id, SpanEvent { name: EventName::Prompt, time: start, attributes });
        }
    }

    pub(super) fn add_block(
        &mut self,
        id: NodeId,
        voice: Voice,
        content: Option<Text>,
        response: Option<Name>,
        time: Time,
        out: &mut Output,
    ) {
        let name = match voice {
            Voice::Prompt => EventName::Prompt,
            Voice::Thinking | Voice::WithheldThinking => EventName::Thinking,
            Voice::Text => EventName::Text,
        };
        let attributes = Attributes::with_capacity(2)
            .with(Attribute::Content, content)
            .with(Attribute::ResponseId, response)
            .with(Attribute::Withheld, (voice == Voice::WithheldThinking).then_some(true));
        self.record(id, SpanEvent { name, time, attributes }, out);
        self.update(id, |agent| match voice {
            Voice::Prompt => agent.ready = time,
            Voice::Text => agent.has_text = true,
            Voice::Thinking | Voice::WithheldThinking => {}
        });
    }

    pub(super) fn report(&mut self, id: NodeId, answer: Option<Text>, time: Time, out: &mut Output) {
        let Some(node) = self.nodes.get_mut(&id) else { return };
        if node.parent.is_none() {
            if let Some(answer) = answer {
                self.contents.push(id, Item::Answer(answer));
            }
        } else if node.agent().is_some_and(|agent| !agent.has_text) {
            self.add_block(id, Voice::Text, answer, None, time, out);
        }
    }

    pub(super) fn record(&mut self, id: NodeId, event: SpanEvent, out: &mut Output) {
        self.extend_agent(id, event.time, event.name != EventName::Prompt);
        if out.omits_events {
            return;
        }
        let Some(agent) = self.nodes.get_mut(&id).and_then(Node::agent) else { return };
        if agent.held_events >= MAX_HELD_EVENTS || agent.held_bytes + event.weight() > MAX_HELD_BYTES {
            self.send_events_early(id, out);
        }
        self.hold(id, event);
    }

    /// The agent's first prompt.
    pub(super) fn prompt_of(&self, id: NodeId) -> Option<&Text> {
        self.contents.get(id).iter().find_map(|item| match item {
            Item::Attribute(Attribute::InputMessages, prompt) => prompt.as_text(),
            Item::Event(event) if event.name == EventName::Prompt => {
                event.attributes.get(Attribute::Content)?.as_text()
            }
            _ => None,
        })
    }

    fn hold(&mut self, id: NodeId, event: SpanEvent) {
        self.update(id, |agent| {
            agent.held_events += 1;
            agent.held_bytes += event.weight();
        });
        self.contents.push(id, Item::Event(event));
    }

    fn send_events_early(&mut self, id: NodeId, out: &mut Output) {
        let (attributes, events) = self.gather(id);
        // The agent's own span still needs its prompt and its answer so far.
        for (attribute, value) in attributes.iter() {
            self.contents.push(id, Item::Attribute(*attribute, value.clone()));
        }
        let Some(node) = self.nodes.get_mut(&id) else { return };
        let subject = node.subject.clone();
        let Some(agent) = node.agent() else { return };
        (agent.held_events, agent.held_bytes) = (0, 0);
        agent.continuations += 1;
        let key = ("", agent.continuations);
        let times = || events.iter().map(|event| event.time);
        let (Some(start), Some(end)) = (times().min(), times().max()) else { return };
        let attributes = Attributes::default().with(Attribute::Continuation, Some(true));
        if let Some(span) = self.leaf(id, SpanKind::Continued, subject, key, start..end, attributes) {
            out.spans.push(Span { events, ..span });
        }
    }

    /// A span under an agent, for the kinds that have no node of their own.
    pub(super) fn leaf(
        &mut self,
        agent: NodeId,
        kind: SpanKind,
        subject: Name,
        key: (&str, u64),
        Range { start, end }: Range<Time>,
        attributes: Attributes,
    ) -> Option<Span> {
        let (end, attributes) = (end.max(start + MIN_SPAN_LENGTH), self.with_owner(attributes, Some(agent), kind));
        let parent = self.nodes.get_mut(&agent)?;
        let run = self.runs.get(&parent.run)?;
        parent.cover(start, end);
        Some(Span {
            trace: run.trace,
            id: id::span(run.trace, parent.span_id, kind, key.0, key.1),
            parent: Some(parent.span_id),
            kind,
            subject,
            conversation: self.conversation.clone(),
            service: run.service.clone(),
            start,
            end,
            ending: Ending::Ok,
            attributes,
            events: Vec::new(),
            call_id: None,
            link: None,
            resource: None,
            protobuf: None,
            context: Attributes::default(),
        })
    }
}
