//! Open tool calls, among them those that start a subagent or send it a message.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Link, Runs};
use crate::agents::emit::usual_gist;
use crate::agents::lenient::Raw;
use crate::agents::{Emitter, Marks};
use crate::model::attribute::{Name, clip, name};
use crate::model::content::Kind;
use crate::model::event::{Ending, Event, NodeId};

/// How many messages wait for the subagents that they may continue.
const MAX_MESSAGES: usize = 32;

/// A tool call as the model made it.
pub struct Request<'a> {
    pub id: &'a str,
    pub tool: &'a str,
    pub arguments: Raw<'a>,
}

/// What a call asks of a subagent.
#[derive(Default)]
pub struct Task<'a> {
    pub prompt: &'a str,
    pub description: &'a str,
    pub agent_type: &'a str,
    /// For a message to a subagent that exists: its id, or nothing if the message is for several.
    pub recipient: Option<&'a str>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Call {
    node: NodeId,
    /// The fingerprint of its prompt, if it is to start a subagent.
    prompt: Option<u64>,
    agent_type: Option<Name>,
    subagent: Option<NodeId>,
}

/// A message can return before its recipient goes on, so its span stays open.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Message {
    caller: NodeId,
    call: NodeId,
    recipient: Name,
    prompt: u64,
    has_returned: bool,
}

fn fingerprint(prompt: &str) -> u64 {
    xxh3_64(prompt.trim().as_bytes())
}

impl<'a> Request<'a> {
    /// Empty unless the arguments are an object.
    pub fn fields(&self) -> Marks<'a> {
        Marks::of_value(self.arguments)
    }
}

impl<S: Default> Runs<S> {
    pub fn start_call(&mut self, agent: NodeId, request: &Request, task: Option<Task>, out: &mut Emitter) {
        self.work(agent, out);
        // Gateways repeat ids, and the next result with this one is for the later call.
        self.end_call(agent, request.id, Ending::Unknown, out);
        let (node, id) = (self.next.advance(), name(request.id));
        let tool = name(if request.tool.is_empty() { "unknown" } else { request.tool });
        out.emit(Event::CallStarted { call: node, agent, tool, id: Some(id.clone()).filter(|id| !id.is_empty()) });
        out.describe_input(node, request.arguments.unwrap_or_default(), task.is_some(), usual_gist);
        let mut call = Call { node, ..Call::default() };
        if let Some(task) = task {
            let text = |words| out.policy.text(Kind::Prompts, words);
            out.emit(Event::Briefed { call: node, description: text(task.description), prompt: text(task.prompt) });
            let prompt = fingerprint(task.prompt);
            if let Some(recipient) = task.recipient.map(name) {
                self.messages.drain(..self.messages.len().saturating_sub(MAX_MESSAGES));
                self.messages.push(Message { caller: agent, call: node, recipient, prompt, has_returned: false });
            } else {
                call.prompt = Some(prompt);
                call.agent_type = Some(task.agent_type).filter(|kind| !kind.is_empty()).map(name);
                self.unclaimed.insert(id.clone(), agent);
                self.unclaimed_prompts.insert((prompt, node), id.clone());
            }
        }
        self.calls.insert((agent, id), call);
    }

    pub fn has_call(&self, agent: NodeId, id: &str) -> bool {
        self.calls.contains_key(&(agent, name(id)))
    }

    pub fn has_calls(&self, agent: NodeId) -> bool {
        self.first_call(agent).is_some()
    }

    /// The open subagent of an open call.
    pub fn subagent_of(&self, agent: NodeId, call: &str) -> Option<NodeId> {
        self.calls.get(&(agent, name(call)))?.subagent.filter(|subagent| self.agents.contains_key(subagent))
    }

    /// The agent of a call that is to start a subagent and has not yet.
    pub fn unclaimed_caller(&self, call: &str) -> Option<NodeId> {
        self.unclaimed.get(clip(call)).copied()
    }

    /// The type of subagent that such a call asks for.
    pub fn unclaimed_type(&self, agent: NodeId, call: &str) -> Option<Name> {
        self.calls.get(&(agent, name(call))).filter(|call| call.prompt.is_some())?.agent_type.clone()
    }

    /// The id of the oldest such call with this prompt.
    pub fn unclaimed_with_prompt(&self, prompt: &str) -> Option<Name> {
        let prompt = fingerprint(prompt);
        let mut calls = self.unclaimed_prompts.range((prompt, NodeId(0))..=(prompt, NodeId(u64::MAX)));
        calls.next().map(|(_, id)| id.clone())
    }

    /// The id of such a call, if there is just one.
    pub fn only_unclaimed(&self) -> Option<Name> {
        self.unclaimed.keys().next().filter(|_| self.unclaimed.len() == 1).cloned()
    }

    /// Starts a subagent for each such call, under the call's id.
    pub fn claim_all(&mut self, out: &mut Emitter) {
        while let Some((call, caller)) = self.unclaimed.pop_first() {
            self.start_subagent(caller, &call, &call, None, out);
        }
    }

    /// Starts a subagent under an open call. Without `kind`, it is of the type that the call asked for.
    pub fn start_subagent(
        &mut self,
        caller: NodeId,
        call: &str,
        id: &str,
        kind: Option<Name>,
        out: &mut Emitter,
    ) -> Option<NodeId> {
        let mut open = self.remove_call(caller, call)?;
        let link = Link { caller, call: open.node, sole: true };
        let subagent = self.add_subagent(link, id, kind.or(open.agent_type.clone()), out);
        open.subagent = Some(subagent);
        self.calls.insert((caller, name(call)), open);
        Some(subagent)
    }

    /// Delivers a message that names `recipient` or has this prompt. Unless the subagent `id` is at work, it goes on
    /// in the background, in a new span under the message's call.
    pub fn deliver(&mut self, id: &str, recipient: &str, prompt: &str, out: &mut Emitter) -> Option<NodeId> {
        self.messages.retain(|message| self.agents.contains_key(&message.caller));
        let prompt = fingerprint(prompt);
        let place = self.messages.iter().position(|message| *message.recipient == *recipient);
        let place = place.or_else(|| self.messages.iter().rposition(|message| message.prompt == prompt))?;
        let sole = !self.messages[place].recipient.is_empty();
        let message = if sole { self.messages.remove(place) } else { self.messages[place].clone() };
        let subagent = self.subagent(id).filter(|subagent| self.is_working(*subagent)).unwrap_or_else(|| {
            let subagent = self.add_subagent(Link { caller: message.caller, call: message.call, sole }, id, None, out);
            self.move_to_background(subagent, out);
            subagent
        });
        if sole && message.has_returned {
            out.emit(Event::Ended { node: message.call });
        }
        Some(subagent)
    }

    /// Takes the result of a call, if that is open.
    pub fn return_call(&mut self, agent: NodeId, id: &str, ending: Ending, output: &str, out: &mut Emitter) {
        let Some(node) = self.calls.get(&(agent, name(id))).map(|call| call.node) else { return };
        out.describe_result(node, &ending, output);
        out.emit(Event::Active { node });
        self.end_call(agent, id, ending, out);
    }

    /// A subagent that is still at work ends with a call that failed or was stopped, and outlives any other.
    fn end_call(&mut self, agent: NodeId, id: &str, ending: Ending, out: &mut Emitter) {
        let Some(call) = self.remove_call(agent, id) else { return };
        let went_well = matches!(ending, Ending::Ok | Ending::Unknown);
        let subagent = call.subagent.and_then(|node| Some((node, self.agents.get(&node)?.has_outcome)));
        // A subagent that has ended has given the call its own outcome.
        if !went_well || subagent.is_some() == call.subagent.is_some() {
            out.emit(Event::OutcomeSet { node: call.node, ending: Some(ending.clone()) });
        }
        match subagent {
            Some((node, false)) if went_well => self.move_to_background(node, out),
            Some((node, _)) => self.end(node, &ending, out),
            None => {}
        }
        match self.messages.iter().position(|message| message.call == call.node) {
            Some(place) if went_well => return self.messages[place].has_returned = true,
            Some(place) => _ = self.messages.remove(place),
            None => {}
        }
        out.emit(Event::Ended { node: call.node });
    }

    /// Interrupts the agent's open calls now.
    pub fn stop_calls(&mut self, agent: NodeId, out: &mut Emitter) {
        while let Some(id) = self.first_call(agent) {
            self.return_call(agent, &id, Ending::Interrupted, "", out);
        }
    }

    pub(super) fn end_calls(&mut self, agent: NodeId, ending: &Ending, out: &mut Emitter) {
        while let Some(id) = self.first_call(agent) {
            self.end_call(agent, &id, ending.clone(), out);
        }
    }

    pub(super) fn first_call(&self, agent: NodeId) -> Option<Name> {
        let ((owner, id), _) = self.calls.range((agent, Name::default())..).next()?;
        (*owner == agent).then(|| id.clone())
    }

    pub(super) fn remove_call(&mut self, agent: NodeId, id: &str) -> Option<Call> {
        let mut call = self.calls.remove(&(agent, name(id)))?;
        if let Some(prompt) = call.prompt.take() {
            self.unclaimed.remove(clip(id));
            self.unclaimed_prompts.remove(&(prompt, call.node));
        }
        Some(call)
    }
}
