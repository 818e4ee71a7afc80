//! The open runs of a conversation, with their agents and calls under the input's own ids.
//!
//! It is for inputs in which no line need end a run. Each agent is either at work or has an outcome, which further
//! work takes back. A run in which no agent is at work ends after a silence.

mod calls;

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use calls::{Call, Message};
pub use calls::{Request, Task};

use super::{BRIEF_SILENCE, Emitter, LONG_SILENCE, Timeout};
use crate::model::attribute::{Name, name};
use crate::model::event::{Ending, Event, NodeId};
use crate::model::table::{Queue, Table, Tables};
use crate::model::time::Time;

/// How many runs can be open at once. An earlier run stays open only for its background subagents.
const MAX_OPEN_RUNS: usize = 16;
const MAX_REMEMBERED: usize = 128;
const UNKNOWN_TYPE: &str = "subagent";

/// `S` is what the reader keeps for each open agent.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Runs<S: Default> {
    next: NodeId,
    /// Oldest first.
    roots: Vec<NodeId>,
    /// The root that the main agent's lines belong to.
    main: Option<NodeId>,
    latest: Option<Time>,
    agents: Table<NodeId, Agent<S>>,
    subagents: Table<Name, NodeId>,
    /// Each subagent as (owner, subagent).
    owned: Table<(NodeId, NodeId), ()>,
    /// The ids and types of the last subagents that ended.
    ended: Queue<(Name, Name)>,
    calls: Table<(NodeId, Name), Call>,
    /// The calls whose subagent has not begun, by their id and by their prompt, each with its agent.
    unclaimed: Table<Name, NodeId>,
    unclaimed_prompts: Table<(u64, NodeId), Name>,
    messages: Vec<Message>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Agent<S: Default> {
    root: NodeId,
    /// The agent that it ends with: its caller, or the root if it runs in the background.
    owner: NodeId,
    /// A subagent's id and type.
    identity: Option<(Name, Name)>,
    has_outcome: bool,
    /// On a root: how many agents of its run are at work.
    working: u64,
    /// On a root: its outcome may yet be taken back after a brief silence.
    is_doubtful: bool,
    state: S,
}

impl<S: Default + Serialize + DeserializeOwned> Runs<S> {
    pub fn tables(&mut self) -> Tables<'_> {
        vec![
            ("agents", &mut self.agents),
            ("subagents", &mut self.subagents),
            ("owned", &mut self.owned),
            ("ended", self.ended.rows()),
            ("calls", &mut self.calls),
            ("unclaimed", &mut self.unclaimed),
            ("unclaimed_prompts", &mut self.unclaimed_prompts),
        ]
    }
}

impl<S: Default> Runs<S> {
    pub fn main(&self) -> Option<NodeId> {
        self.main
    }

    pub fn subagent(&self, id: &str) -> Option<NodeId> {
        self.subagents.get(id).copied()
    }

    pub fn id_of(&self, subagent: NodeId) -> Option<Name> {
        self.agents.get(&subagent)?.identity.as_ref().map(|(id, _)| id.clone())
    }

    pub fn has_ended(&self, id: &str) -> bool {
        self.type_of_ended(id).is_some()
    }

    pub fn is_working(&self, agent: NodeId) -> bool {
        self.agents.get(&agent).is_some_and(|agent| !agent.has_outcome)
    }

    pub fn state(&mut self, agent: NodeId) -> Option<&mut S> {
        self.agents.get_mut(&agent).map(|agent| &mut agent.state)
    }

    /// The run before it is interrupted if it has not answered, and stays open for its background subagents.
    pub fn start(&mut self, program: &str, seed: Option<Name>, mid_run: bool, out: &mut Emitter) -> NodeId {
        if let Some(before) = self.main.take().filter(|before| self.is_working(*before)) {
            self.judge(before, Ending::Interrupted, out);
            self.end_calls(before, &Ending::Interrupted, out);
        }
        self.handle_timeout(Timeout::Long, out);
        if self.roots.len() == MAX_OPEN_RUNS {
            self.end(self.roots[0], &Ending::Unknown, out);
        }
        let root = self.next.advance();
        out.emit(Event::RunStarted { agent: root, name: name(program), seed, mid_run });
        self.agents.insert(root, Agent { root, working: 1, ..Agent::default() });
        self.roots.push(root);
        *self.main.insert(root)
    }

    /// Takes back the agent's outcome.
    pub fn work(&mut self, node: NodeId, out: &mut Emitter) {
        if self.set_has_outcome(node, false) {
            out.emit(Event::OutcomeSet { node, ending: None });
        }
    }

    /// Says how the agent ends if it does nothing more.
    pub fn judge(&mut self, node: NodeId, ending: Ending, out: &mut Emitter) {
        self.set_has_outcome(node, true);
        out.emit(Event::OutcomeSet { node, ending: Some(ending) });
    }

    /// The same, and that it lasted until now.
    pub fn settle(&mut self, node: NodeId, ending: Ending, out: &mut Emitter) {
        out.emit(Event::Active { node });
        self.judge(node, ending, out);
    }

    /// The agent has answered, so results that are still missing will not come.
    pub fn answer(&mut self, node: NodeId, out: &mut Emitter) {
        self.settle(node, Ending::Ok, out);
        self.end_calls(node, &Ending::Unknown, out);
    }

    /// Has the agent's run end only after a long silence, since its outcome may yet be taken back.
    pub fn doubt(&mut self, agent: NodeId) {
        let root = self.agents.get(&agent).map_or(agent, |agent| agent.root);
        if let Some(root) = self.agents.get_mut(&root) {
            root.is_doubtful = true;
        }
    }

    /// Gives whether that changed anything.
    fn set_has_outcome(&mut self, node: NodeId, has_outcome: bool) -> bool {
        let Some(agent) = self.agents.get_mut(&node) else { return false };
        agent.is_doubtful = false;
        let (root, changed) = (agent.root, std::mem::replace(&mut agent.has_outcome, has_outcome) != has_outcome);
        if let Some(root) = self.agents.get_mut(&root).filter(|_| changed) {
            root.working = if has_outcome { root.working.saturating_sub(1) } else { root.working + 1 };
        }
        changed
    }

    fn add_subagent(&mut self, link: Link, id: &str, kind: Option<Name>, out: &mut Emitter) -> NodeId {
        if let Some(earlier) = self.subagent(id) {
            self.end(earlier, &Ending::Unknown, out);
        }
        let kind = kind.or_else(|| self.type_of_ended(id)).unwrap_or_else(|| UNKNOWN_TYPE.into());
        let (node, id) = (self.next.advance(), name(id));
        out.emit(Event::SubagentStarted { agent: node, call: link.call, name: kind.clone(), sole: link.sole });
        out.emit(Event::Identified { node, id: id.clone() });
        let root = self.agents.get(&link.caller).map_or(link.caller, |caller| caller.root);
        let identity = Some((id.clone(), kind));
        self.agents.insert(node, Agent { root, owner: link.caller, identity, has_outcome: true, ..Agent::default() });
        self.set_has_outcome(node, false);
        self.owned.insert((link.caller, node), ());
        self.subagents.insert(id, node);
        node
    }

    /// For a subagent whose call the input lacks. It stands under an inferred call of `tool`.
    pub fn infer_subagent(
        &mut self,
        root: NodeId,
        tool: &str,
        id: &str,
        kind: Option<Name>,
        out: &mut Emitter,
    ) -> NodeId {
        let call = self.next.advance();
        let seed = format!("{id}\0{}", call.0).into();
        out.emit(Event::CallInferred { call, agent: root, tool: name(tool), seed });
        self.add_subagent(Link { caller: root, call, sole: true }, id, kind, out)
    }

    pub fn move_to_background(&mut self, node: NodeId, out: &mut Emitter) {
        let Some(agent) = self.agents.get_mut(&node) else { return };
        self.owned.remove(&(std::mem::replace(&mut agent.owner, agent.root), node));
        self.owned.insert((agent.root, node), ());
        out.emit(Event::Backgrounded { agent: node });
    }

    fn type_of_ended(&self, id: &str) -> Option<Name> {
        self.ended.iter().rev().find(|(ended, _)| **ended == *id).map(|(_, kind)| kind.clone())
    }

    /// Ends an agent and those that it owns. Any that is still at work ends as `cut_off`.
    pub fn end(&mut self, top: NodeId, cut_off: &Ending, out: &mut Emitter) {
        let mut due = vec![top];
        while let Some(node) = due.pop() {
            // The tree itself marks what is incomplete, unless it stands under something that was interrupted.
            if self.set_has_outcome(node, true) && *cut_off != Ending::Incomplete {
                out.emit(Event::OutcomeSet { node, ending: Some(cut_off.clone()) });
            }
            let Some(agent) = self.agents.remove(&node) else { continue };
            due.extend(self.owned.range((node, NodeId(0))..=(node, NodeId(u64::MAX))).map(|((_, owned), ())| *owned));
            self.owned.remove(&(agent.owner, node));
            while let Some(id) = self.first_call(node) {
                self.remove_call(node, &id);
            }
            if let Some(identity) = agent.identity {
                self.subagents.remove(&identity.0);
                self.ended.push(identity, MAX_REMEMBERED);
            }
        }
        self.roots.retain(|root| *root != top);
        self.main.take_if(|main| *main == top);
        out.emit(Event::Ended { node: top });
    }

    pub fn end_all(&mut self, cut_off: &Ending, out: &mut Emitter) {
        for root in self.roots.clone() {
            self.end(root, cut_off, out);
        }
    }

    /// The ids of the subagents that are at work.
    pub fn working_subagents(&self) -> Vec<(Name, NodeId)> {
        let working = self.subagents.iter().filter(|(_, node)| self.is_working(**node));
        working.map(|(id, node)| (id.clone(), *node)).collect()
    }

    pub fn poll_timeout(&self) -> Option<Timeout> {
        self.roots.iter().map(|root| self.timeout_of(*root)).min()
    }

    /// Treats a gap before a line as the silence that it was, so that a whole file gives the runs of a growing one.
    pub fn pass_time(&mut self, time: Option<Time>, out: &mut Emitter) {
        let gap = time.zip(self.latest).map_or(Duration::ZERO, |(time, latest)| time.since(latest));
        self.note_time(time);
        if gap >= BRIEF_SILENCE {
            self.handle_timeout(if gap >= LONG_SILENCE { Timeout::Long } else { Timeout::Brief }, out);
        }
    }

    pub fn note_time(&mut self, time: Option<Time>) {
        self.latest = self.latest.max(time);
    }

    fn timeout_of(&self, root: NodeId) -> Timeout {
        match self.agents.get(&root) {
            Some(root) if root.working > 0 => Timeout::Final,
            Some(root) if root.is_doubtful => Timeout::Long,
            _ => Timeout::Brief,
        }
    }

    pub fn handle_timeout(&mut self, timeout: Timeout, out: &mut Emitter) {
        while let Some(&root) = self.roots.iter().find(|root| self.timeout_of(**root) <= timeout) {
            self.end(root, &Ending::Incomplete, out);
        }
    }
}

/// Where a subagent stands.
#[derive(Clone, Copy)]
struct Link {
    caller: NodeId,
    call: NodeId,
    sole: bool,
}
