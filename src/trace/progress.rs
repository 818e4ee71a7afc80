//! Tells when an open run is not getting anywhere: an agent repeats a failing call, or the run has fallen silent.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::node::{Node, Role};
use super::{Item, Output, Tree};
use crate::model::attribute::{Attribute, Attributes, Value};
use crate::model::event::{Ending, Event, NodeId, Voice};
use crate::model::span::{Span, SpanKind, Stuck, StuckKind, TOOL_NAME};
use crate::model::time::Time;

/// The most calls that a cycle can have.
const MAX_CYCLE: usize = 4;

/// An agent's last few calls, and for how long they have been repeating.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Repeats {
    /// The latest first: a hash of tool and arguments, or 0 if those are not known, and whether the call failed.
    recent: Vec<(u64, bool)>,
    /// At index `n`: how many calls in a row were the same as the call `n + 1` before them.
    streaks: Vec<u32>,
    is_reported: bool,
}

impl Repeats {
    /// Gives whether this call, a failed one, makes a new loop: `times` rounds of one cycle.
    fn add(&mut self, hash: u64, failed: bool, times: u32) -> bool {
        self.streaks.resize(self.recent.len(), 0);
        for (streak, earlier) in self.streaks.iter_mut().zip(&self.recent) {
            *streak = if hash != 0 && *earlier == (hash, failed) { streak.saturating_add(1) } else { 0 };
        }
        self.recent.insert(0, (hash, failed));
        self.recent.truncate(MAX_CYCLE);
        let has_failure = |length: u32| self.recent.iter().take(length as usize).any(|(_, failed)| *failed);
        let mut cycles = (1..).zip(&self.streaks);
        let is_loop = cycles.any(|(length, streak)| streak / length + 1 >= times && has_failure(length));
        let is_new = is_loop && failed && !self.is_reported;
        self.is_reported = is_loop && (self.is_reported || failed);
        is_new
    }
}

/// What an open run is doing.
#[derive(Debug)]
pub struct Activity {
    pub run_start: Time,
    /// The agent that has waited longest, with the call that it waits for in its `context`.
    pub agent: Span,
    /// `false` if it has answered, or may be waiting for a person.
    pub is_working: bool,
}

impl Tree {
    pub(super) fn note_event(&mut self, event: &Event) {
        self.is_silence_judged = false;
        match event {
            Event::Fingerprinted { call, hash } => self.fingerprint(*call, || *hash),
            Event::Described { node, attribute: Attribute::Arguments, value: Value::Text(arguments) } => {
                let seed = arguments.full_length().unwrap_or(0);
                self.fingerprint(*node, || xxh3_64_with_seed(arguments.as_str().as_bytes(), seed));
            }
            Event::MayAskPerson { node, may_ask } => {
                if let Some(node) = self.nodes.get_mut(node) {
                    node.may_ask_person = Some(*may_ask);
                }
            }
            Event::ContentBlock { agent, voice: Voice::Prompt, .. } => {
                self.update(*agent, |agent| (agent.repeats, agent.is_idle) = (Repeats::default(), false));
            }
            Event::ModelCall { agent, call } if !call.late => self.update(*agent, |agent| agent.is_idle = false),
            Event::Idle { agent } => self.update(*agent, |agent| agent.is_idle = true),
            _ => {}
        }
    }

    fn fingerprint(&mut self, call: NodeId, hash: impl FnOnce() -> u64) {
        if let Some(node) = self.nodes.get_mut(&call).filter(|node| node.arguments_hash == 0) {
            node.arguments_hash = hash();
        }
    }

    /// The `context` of a span that is about to be sent. Only an agent that failed has any.
    pub(super) fn context_of(&self, id: NodeId) -> Attributes {
        match self.nodes.get(&id) {
            Some(Node { role: Role::Agent(agent), run, ending, .. })
                if ending.as_ref().is_none_or(Ending::is_failure) =>
            {
                self.place_of(*run).with(TOOL_NAME, agent.last_tool.clone())
            }
            _ => Attributes::default(),
        }
    }

    /// Adds a call that has ended to its agent's history.
    pub(super) fn note_call(&mut self, node: &Node, ending: &Ending, out: &mut Output) {
        let (failed, times) = (matches!(ending, Ending::Error(..)), out.loop_after);
        let hash = Some(node.arguments_hash).filter(|hash| *hash != 0);
        let hash = hash.map_or(0, |hash| xxh3_64_with_seed(node.subject.as_bytes(), hash));
        if let (Role::Call { .. }, Some(caller)) = (&node.role, node.parent.map(|parent| self.agent_above(parent)))
            && let Some(agent) = self.agent_mut(caller)
        {
            agent.last_tool = Some(node.subject.clone());
            if times > 0 && agent.repeats.add(hash, failed, times) {
                let kind = StuckKind::Looping { times };
                let agent = self.open_span(caller, Some(node)).map(|span| Span { end: node.end, ..span });
                out.stuck.extend(agent.map(|agent| Stuck { kind, agent, episode: node.span_id }));
            }
        }
    }

    /// An agent itself, or the agent of a call, which may stand under a script's call.
    fn agent_above(&self, mut id: NodeId) -> NodeId {
        while let Some(Node { role: Role::Call { .. }, parent: Some(parent), .. }) = self.nodes.get(&id) {
            id = *parent;
        }
        id
    }

    /// One for each open run. `is_headless` says that the format has no person at a terminal.
    pub fn activities(&self, is_headless: bool) -> Vec<Activity> {
        let is_unfinished = |node: &Node| !node.ended && node.ending.is_none();
        let unfinished = || self.nodes.iter().filter(|(_, node)| is_unfinished(node));
        let mut waiting: Vec<NodeId> = unfinished().filter_map(|(_, node)| node.parent).collect();
        waiting.sort();
        let activity = |(run, root): (NodeId, &Node)| {
            let may_ask = root.may_ask_person.unwrap_or(!is_headless);
            // These have nothing unfinished under them, so they wait for a tool, the model or a person.
            let leaves = || {
                let leaves = unfinished().filter(|(id, node)| node.run == run && waiting.binary_search(id).is_err());
                leaves.filter(|(_, node)| self.is_due_to_write(node, is_headless))
            };
            let waits_for_person = |node: &Node| match &node.role {
                Role::Call { .. } => node.may_ask_person.unwrap_or(may_ask),
                // A person who takes a prompt back before any reply leaves no mark.
                Role::Agent(agent) => node.parent.is_none() && may_ask && agent.model.is_none(),
            };
            let oldest = leaves().min_by_key(|(_, node)| node.end);
            let call = oldest.map(|(_, node)| node).filter(|node| matches!(node.role, Role::Call { .. }));
            let agent = self.agent_above(oldest.map_or(run, |(id, _)| *id));
            let is_working = oldest.is_some() && !leaves().any(|(_, node)| waits_for_person(node));
            Some(Activity { run_start: root.start, agent: self.open_span(agent, call)?, is_working })
        };
        self.runs.keys().filter_map(|run| activity((*run, self.nodes.get(run)?))).collect()
    }

    /// Whether lines are expected for an unfinished node, so that its silence can be a stall.
    fn is_due_to_write(&self, node: &Node, is_headless: bool) -> bool {
        let caller = node.parent.and_then(|parent| self.nodes.get(&parent));
        match &node.role {
            // A log may lack a subagent's lines, whereas a stream at least reports its progress.
            Role::Agent(agent) => !agent.is_idle && (agent.all_calls_visible || is_headless),
            Role::Call { background, .. } => {
                !background && !matches!(caller, Some(Node { role: Role::Agent(agent), .. }) if agent.is_idle)
            }
        }
    }

    /// Whether there has been an event since [`Self::judge_silence`].
    pub fn is_new_silence(&self) -> bool {
        !self.is_silence_judged
    }

    /// Gives the agents that the present silence has caught at work, one for each run.
    pub fn judge_silence(&mut self, is_headless: bool) -> impl Iterator<Item = Span> + use<> {
        self.is_silence_judged = true;
        self.activities(is_headless).into_iter().filter(|activity| activity.is_working).map(|activity| activity.agent)
    }

    /// An open agent's ids and task, without its events.
    fn open_span(&self, id: NodeId, call: Option<&Node>) -> Option<Span> {
        let node = self.nodes.get(&id)?;
        let run = self.runs.get(&node.run)?;
        let context = self
            .place_of(node.run)
            .with(TOOL_NAME, call.map(|call| call.subject.clone()))
            .with(Attribute::CallId, call.and_then(|call| call.input_id.clone()));
        let prompt = self.contents.get(id).iter().find_map(|item| match item {
            Item::Event(event) if event.name == super::EventName::Prompt => event.attributes.get(Attribute::Content),
            _ => None,
        });
        let task = self.attribute(id, Attribute::Description).or(prompt);
        let summary = task.and_then(Value::as_text).map(|text| text.summary());
        Some(Span {
            trace: run.trace,
            id: node.span_id,
            parent: node.parent.and_then(|parent| Some(self.nodes.get(&parent)?.span_id)),
            kind: SpanKind::Agent,
            subject: node.subject.clone(),
            conversation: self.conversation.clone(),
            service: run.service.clone(),
            start: self.start_of(node),
            end: run.latest,
            ending: Ending::Running,
            attributes: Attributes::default().with(Attribute::Summary, summary),
            events: Vec::new(),
            call_id: None,
            link: None,
            resource: None,
            protobuf: None,
            context,
        })
    }

    fn place_of(&self, run: NodeId) -> Attributes {
        let copy = |all: Attributes, attribute| all.with(attribute, self.attribute(run, attribute).cloned());
        [Attribute::Project, Attribute::Branch].into_iter().fold(Attributes::default(), copy)
    }

    fn attribute(&self, node: NodeId, wanted: Attribute) -> Option<&Value> {
        self.contents.get(node).iter().find_map(|item| match item {
            Item::Attribute(attribute, value) if *attribute == wanted => Some(value),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Repeats;

    /// Each letter is a call, which fails if it is a capital, and `?` is a failing call with unknown arguments.
    /// Gives the places of the calls that are reported, with three rounds to a loop.
    fn reports(calls: &str) -> Vec<usize> {
        let mut repeats = Repeats::default();
        let hash = |call: u8| if call == b'?' { 0 } else { call.to_ascii_lowercase().into() };
        let reported = |(_, call): &(usize, u8)| repeats.add(hash(*call), !call.is_ascii_lowercase(), 3);
        calls.bytes().enumerate().filter(reported).map(|(place, _)| place).collect()
    }

    #[test]
    fn a_loop_is_reported_once_and_at_a_failing_call() {
        assert_eq!(reports(&"T".repeat(50)), [2]);
        assert_eq!(reports("eTeTeTeT"), [5]);
        assert_eq!(reports("TeTeTeTe"), [6]);
        assert_eq!(reports(&"abcT".repeat(9)), [11]);
        assert_eq!(reports("TTTTxTTTT"), [2, 7]);
    }

    #[test]
    fn work_that_changes_or_succeeds_is_no_loop() {
        for calls in ["TaTbTcTdTeTf", "tttttttt", "TTtTTtTT", "ABCDEFG", "???????", &"abcdT".repeat(9)] {
            assert_eq!(reports(calls), [0; 0], "{calls}");
        }
    }
}
