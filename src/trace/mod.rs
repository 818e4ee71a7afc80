//! Turns events into finished spans. No I/O, no clock, and no knowledge of any agent's format.

mod agent;
mod chat;
mod close;
mod contents;
mod id;
mod node;
mod open;
mod progress;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;
mod timeline;

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use contents::{Contents, Item};
use node::{Agent, Node, Role, Run, SentChat, Sum};
pub use open::root_of;
pub use progress::Activity;
pub use timeline::{Moment, Stamp, TimeSource, Timeline};

use crate::model::attribute::{Attribute, Attributes, Name, Value};
use crate::model::content::Part;
use crate::model::event::{Ending, Event, MAX_DEPTH, NodeId};
use crate::model::price::Prices;
use crate::model::span::{EventName, Span, SpanEvent, SpanKind, SpanRef, Stuck};
use crate::model::table::{Queue, Table, Tables};
use crate::model::time::Time;

/// How many ended subagents a conversation remembers, to link to them if they are continued.
const MAX_REMEMBERED: usize = 128;
/// Jaeger counts in microseconds, and flags a span of length zero as negative.
const MIN_SPAN_LENGTH: Duration = Duration::from_micros(1);

#[derive(Debug, Default)]
pub struct Output {
    pub spans: Vec<Span>,
    pub stuck: Vec<Stuck>,
    /// How many rounds of the same calls make a loop, or 0 to look for none.
    pub loop_after: u32,
    /// The trace ids of runs that began.
    pub started: Vec<u128>,
    /// A subagent past [`MAX_DEPTH`] was left out, with all under it.
    pub too_deep: bool,
    /// Spans get no events, and none of the attributes that come from those.
    pub omits_events: bool,
    /// What the spans' costs are estimated with.
    pub prices: Prices,
}

/// The open spans of one conversation. Feed it events with [`Tree::apply`]: each span comes out once,
/// in its final form, after all of its children.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tree {
    format: Name,
    conversation: Name,
    runs: Table<NodeId, Run>,
    nodes: Table<NodeId, Node>,
    /// Each open node that has a parent, as (parent, node). It follows from `nodes`, so it is not stored.
    #[serde(skip)]
    edges: BTreeSet<(NodeId, NodeId)>,
    runs_started: u64,
    /// Numbers the replies in `contents`.
    #[serde(default)]
    replies: u64,
    last_root: Option<SpanRef>,
    /// The last model calls of that root. A prompt can stand between the lines of one.
    #[serde(default)]
    last_run_chats: Vec<SentChat>,
    ended_subagents: Queue<(Name, SpanRef)>,
    #[serde(default)]
    is_silence_judged: bool,
    announced: Option<Time>,
    #[serde(skip)]
    pub contents: Contents,
}

impl Tree {
    pub fn new(format: &str, conversation: Name) -> Self {
        Self {
            format: format.into(),
            conversation,
            runs: Table::default(),
            nodes: Table::default(),
            edges: BTreeSet::new(),
            runs_started: 0,
            replies: 0,
            last_root: None,
            last_run_chats: Vec::new(),
            ended_subagents: Queue::default(),
            is_silence_judged: false,
            announced: None,
            contents: Contents::default(),
        }
    }

    pub fn tables(&mut self) -> Tables<'_> {
        vec![("runs", &mut self.runs), ("nodes", &mut self.nodes), ("ended", self.ended_subagents.rows())]
    }

    pub fn open_runs(&self) -> usize {
        self.runs.len()
    }

    /// The start of each open subagent.
    pub fn open_subagents(&self) -> impl Iterator<Item = Time> {
        let subagents = self.nodes.values().filter(|node| matches!(node.role, Role::Agent(_)) && node.parent.is_some());
        subagents.filter(|node| !node.ended).map(|node| self.start_of(node))
    }

    pub fn apply(&mut self, moment: Moment, event: Event, out: &mut Output) {
        self.restore_edges();
        let time = moment.time;
        self.note_event(&event);
        match event {
            Event::RunStarted { agent, name, seed, mid_run } => self.start_run(agent, name, seed, mid_run, moment, out),
            Event::RunAnnounced => self.announced = Some(time),
            Event::CallStarted { call, agent, tool, id } => self.start_call(call, agent, tool, id, None, time),
            Event::CallInferred { call, agent, tool, seed } => {
                self.start_call(call, agent, tool, None, Some(seed), time)
            }
            Event::CallConfirmed { call, tool } => self.confirm_call(call, tool, time),
            Event::Briefed { call, description, prompt } => self.keep(call, Item::Brief { description, prompt }),
            Event::SubagentStarted { agent, call, name, sole } => self.start_subagent(agent, call, name, sole, out),
            Event::Identified { node, id } => self.identify(node, id),
            Event::Backgrounded { agent } => match self.nodes.get_mut(&agent).map(|node| &mut node.role) {
                Some(Role::Agent(agent)) => agent.background = true,
                Some(Role::Call { background, .. }) => *background = true,
                None => {}
            },
            Event::AllCallsVisible { agent } => self.update(agent, |agent| agent.all_calls_visible = true),
            Event::Described { node, attribute, value } => self.describe(node, attribute, value),
            Event::ContentBlock { agent, voice, content, response } => {
                self.add_words_to_reply(agent, voice, content.as_ref(), response.as_ref());
                self.add_block(agent, voice, content, response, time, out);
            }
            Event::Reported { agent, answer } => self.report(agent, answer, time, out),
            Event::Noted { agent, note, attributes } => {
                self.record(agent, SpanEvent { name: EventName::Note(note), time, attributes }, out);
            }
            Event::Ready { agent } => self.update(agent, |agent| agent.ready = time),
            Event::ModelCall { agent, call } => self.model_call(agent, call, time, out),
            Event::ModelCallEnded { agent, ending } => self.end_model_call(agent, ending, time, out),
            Event::ReplyWritten { agent } => self.send_whole_chat(agent, out),
            Event::ModelCallDropped { agent } => self.drop_model_call(agent),
            Event::Active { node } => self.extend(node, time),
            Event::OutcomeSet { node, ending } => {
                if let Some(node) = self.nodes.get_mut(&node).filter(|node| !node.ended) {
                    node.ending = ending;
                }
            }
            Event::Ended { node } => self.end(node, &Ending::Incomplete, out),
            Event::UsageReported { run, tokens, cost } => {
                if let Some(run) = self.runs.get_mut(&run) {
                    let before = run.stated_tokens;
                    run.stated_tokens = tokens.map(|tokens| tokens.plus(before.unwrap_or_default())).or(before);
                    run.stated_cost = cost.map(|cost| cost + run.stated_cost.unwrap_or(0.0)).or(run.stated_cost);
                }
            }
            Event::At(_)
            | Event::Lasted { .. }
            | Event::Fingerprinted { .. }
            | Event::MayAskPerson { .. }
            | Event::Idle { .. } => {}
        }
    }

    fn start_run(&mut self, id: NodeId, name: Name, seed: Option<Name>, mid_run: bool, at: Moment, out: &mut Output) {
        self.runs_started += 1;
        let seed = seed.unwrap_or_else(|| format!("{}\0{}", self.conversation, self.runs_started).into());
        let trace = id::trace(&self.format, &seed);
        let run = Run {
            trace,
            service: name.clone(),
            time_source: at.source,
            latest: at.time,
            subagents: 0,
            failed_subagents: 0,
            stated_tokens: None,
            stated_cost: None,
            project: None,
        };
        let link = self.last_root.filter(|_| mid_run);
        let agent = Agent { all_calls_visible: true, begun: true, ready: at.time, link, ..Agent::default() };
        let mut root = new_node(id, None, root_of(trace).span, name, Role::Agent(agent.into()));
        root.cover(self.announced.take().unwrap_or(at.time).min(at.time), at.time);
        self.runs.insert(id, run);
        self.nodes.insert(id, root);
        out.started.push(trace);
    }

    fn start_call(
        &mut self,
        call: NodeId,
        agent: NodeId,
        tool: Name,
        id: Option<Name>,
        seed: Option<Name>,
        time: Time,
    ) {
        if self.agent_mut(agent).is_some() {
            self.extend_agent(agent, time, true);
        }
        if seed.is_none() {
            let part = Part::ToolCall { tool: tool.clone(), id: id.clone(), arguments: None };
            self.add_to_reply(agent, Item::Part(part, Some(call)));
        }
        let Some(parent) = self.nodes.get_mut(&agent) else { return };
        // An inferred call is not counted, since when it is noticed can depend on how the files grew.
        let occurrence = if seed.is_some() { 0 } else { parent.next_occurrence() };
        let input_id = seed.as_deref().or(id.as_deref()).unwrap_or_default();
        let role = Role::Call { inferred: seed.is_some(), background: false };
        if let Some(node) = self.add_child(call, agent, tool, (input_id, occurrence), role) {
            node.cover(time, time);
            node.input_id = id;
        }
    }

    fn confirm_call(&mut self, call: NodeId, tool: Name, time: Time) {
        let Some(node) = self.nodes.get_mut(&call) else { return };
        let Role::Call { inferred, .. } = &mut node.role else { return };
        (node.subject, *inferred, node.start) = (tool.clone(), false, node.start.min(time));
        // With an id, it was inferred from a line that came before its own.
        if let (Some(agent), id @ Some(_)) = (node.parent, node.input_id.clone()) {
            self.add_to_reply(agent, Item::Part(Part::ToolCall { tool, id, arguments: None }, Some(call)));
        }
    }

    fn start_subagent(&mut self, agent: NodeId, call: NodeId, name: Name, sole: bool, out: &mut Output) {
        let Some(parent) = self.nodes.get_mut(&call) else { return };
        if parent.depth >= MAX_DEPTH {
            out.too_deep = true;
            return;
        }
        let occurrence = parent.next_occurrence();
        let role = Role::Agent(Agent { sole, ..Agent::default() }.into());
        if let Some(node) = self.add_child(agent, call, name, ("", occurrence), role) {
            node.depth += 1;
        }
    }

    fn add_child(
        &mut self,
        id: NodeId,
        under: NodeId,
        subject: Name,
        key: (&str, u64),
        role: Role,
    ) -> Option<&mut Node> {
        let parent = self.nodes.get_mut(&under)?;
        let kind = if matches!(role, Role::Agent(_)) { SpanKind::Agent } else { SpanKind::Tool };
        let span_id = id::span(self.runs.get(&parent.run)?.trace, parent.span_id, kind, key.0, key.1);
        let node = Node { depth: parent.depth, ..new_node(parent.run, Some(under), span_id, subject, role) };
        if self.nodes.contains_key(&id) {
            return None;
        }
        self.edges.insert((under, id));
        self.nodes.insert(id, node);
        self.nodes.get_mut(&id)
    }

    fn open_children(&self, parent: NodeId) -> impl Iterator<Item = NodeId> {
        self.edges.range((parent, NodeId(0))..=(parent, NodeId(u64::MAX))).map(|(_, child)| *child)
    }

    /// Rebuilds `edges` in a tree that has just been loaded.
    fn restore_edges(&mut self) {
        if self.edges.is_empty() && self.nodes.len() > self.runs.len() {
            self.edges = self.nodes.iter().filter_map(|(id, node)| Some((node.parent?, *id))).collect();
        }
    }

    fn describe(&mut self, id: NodeId, attribute: Attribute, value: Value) {
        match (attribute, &value) {
            (Attribute::Provider, Value::Name(provider)) => {
                return self.update(id, |agent| agent.provider = Some(provider.clone()));
            }
            (Attribute::ErrorReason | Attribute::HttpStatus, _) => {
                return self.update(id, |agent| agent.failure.set(attribute, value));
            }
            (Attribute::Project, Value::Text(project)) => {
                if let Some(run) = self.runs.get_mut(&id) {
                    run.project = Some(project.clone());
                }
            }
            (Attribute::Arguments, Value::Text(arguments)) => {
                if let Some(caller) = self.nodes.get(&id).and_then(|call| call.parent) {
                    self.add_to_reply(caller, Item::Arguments(id, arguments.clone()));
                }
            }
            _ => {}
        }
        self.keep(id, Item::Attribute(attribute, value));
    }

    /// Adds the agent's name and id and the run's project, for a tool, chat or continuation span under `parent`.
    fn with_owner(&self, attributes: Attributes, parent: Option<NodeId>, kind: SpanKind) -> Attributes {
        let node = |id: Option<NodeId>| self.nodes.get(&id?);
        let mut above = std::iter::successors(node(parent), |below| node(below.parent));
        let Some(agent) = above.find(|node| matches!(node.role, Role::Agent(_))) else { return attributes };
        attributes
            // A continuation is named after its agent, and gets the attribute as an agent's span does.
            .with(Attribute::AgentName, (kind != SpanKind::Continued).then(|| agent.subject.clone()))
            .with(Attribute::AgentId, agent.input_id.clone())
            .with(Attribute::Project, self.runs.get(&agent.run).and_then(|run| run.project.clone()))
    }

    fn identify(&mut self, id: NodeId, input_id: Name) {
        let Some(node) = self.nodes.get_mut(&id) else { return };
        if let Some(agent) = node.agent() {
            agent.link = self.ended_subagents.iter().rev().find(|(ended, _)| *ended == input_id).map(|(_, span)| *span);
        }
        node.input_id = Some(input_id);
    }

    /// Moves a node's end. A call's result is also what its agent was waiting for.
    fn extend(&mut self, id: NodeId, time: Time) {
        let Some(node) = self.nodes.get_mut(&id) else { return };
        node.end = node.end.max(time);
        if let Some(run) = self.runs.get_mut(&node.run) {
            run.latest = run.latest.max(time);
        }
        if let (Role::Call { inferred: false, .. }, Some(caller)) = (&node.role, node.parent) {
            self.update(caller, |agent| agent.ready = time);
        }
    }

    fn update(&mut self, id: NodeId, change: impl FnOnce(&mut Agent)) {
        if let Some(agent) = self.agent_mut(id) {
            change(agent);
        }
    }

    fn keep(&mut self, id: NodeId, item: Item) {
        if self.nodes.contains_key(&id) {
            self.contents.push(id, item);
        }
    }

    /// A subagent that has shown nothing yet counts from its call.
    fn start_of(&self, node: &Node) -> Time {
        let call = node.parent.and_then(|parent| self.nodes.get(&parent));
        call.filter(|_| node.start == Time::MAX).unwrap_or(node).start
    }
}

/// Drops the noise of binary fractions.
fn round_dollars(dollars: f64) -> f64 {
    (dollars * 1e9).round() / 1e9
}

fn new_node(run: NodeId, parent: Option<NodeId>, span_id: u64, subject: Name, role: Role) -> Node {
    Node {
        run,
        parent,
        span_id,
        subject,
        input_id: None,
        depth: 0,
        start: Time::MAX,
        end: Time::default(),
        ending: None,
        ended: false,
        children: 0,
        usage: Sum::ZERO,
        role,
        arguments_hash: 0,
        may_ask_person: None,
    }
}
