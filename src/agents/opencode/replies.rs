//! An assistant message: one model call, with the parts that the model wrote.

use serde::{Deserialize, Serialize};

use super::line::{Failure, Part};
use super::sessions::{At, Sessions};
use crate::agents::{Emitter, Step};
use crate::model::attribute::{Attribute, Attributes, Name, name};
use crate::model::event::{Ending, ErrorType, Event, ModelCall, NodeId, Note, Usage, Voice};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub id: Name,
    /// The turn that it belongs to. A message that no turn has asked for has none until the model writes something.
    pub agent: Option<NodeId>,
    pub model: Option<Name>,
    pub provider: Option<Name>,
    /// It is the summary that a compaction asks for.
    pub is_summary: bool,
    /// How many of its model calls have been counted.
    pub steps: u64,
    pub is_calling: bool,
    pub has_tools: bool,
    pub was_declined: bool,
    pub last_text: Option<Name>,
}

impl Reply {
    /// Adds to the open model call.
    pub fn note(&mut self, call: ModelCall, out: &mut Emitter) {
        let Some(agent) = self.agent else { return };
        let key = Some(name(&format!("{}/{}", self.id, self.steps)));
        out.emit(Event::ModelCall { agent, call: ModelCall { key, model: self.model.clone(), ..call } });
        self.is_calling = true;
    }

    /// The counts are written only after the reply's tools have ended.
    pub fn count(&mut self, usage: Option<Usage>, cost: Option<f64>, reason: Option<Name>, out: &mut Emitter) {
        let Some(agent) = self.agent else { return };
        // A model with no known price has the cost 0.
        let (usage, cost) = (usage.unwrap_or_default(), cost.filter(|cost| *cost > 0.0));
        self.note(ModelCall { usage, cost, finish_reason: reason, late: self.has_tools, ..ModelCall::default() }, out);
        out.emit(Event::ModelCallEnded { agent, ending: Ending::Ok });
        (self.steps, self.is_calling) = (self.steps + 1, false);
    }
}

impl Sessions {
    /// Gives the session's open reply to a turn. The session's earlier turns will get no more.
    pub fn answer(&mut self, at: At, agent: NodeId, out: &mut Emitter) {
        let earlier = self.turns_of(at.session).map(|(earlier, _)| earlier).take_while(|earlier| *earlier < agent);
        for earlier in earlier.collect::<Vec<NodeId>>() {
            self.end_turn(at.session, earlier, Ending::Interrupted, out);
        }
        if let Some(turn) = self.turn_mut(at.session, agent) {
            (turn.has_reply, turn.ending, turn.is_final) = (true, None, false);
        }
        let Some(reply) = self.replies.get_mut(at.session) else { return };
        reply.agent = Some(agent);
        out.describe(agent, Attribute::Provider, reply.provider.clone());
    }

    /// Takes a part of the session's open reply.
    pub fn part(&mut self, at: At, part: &Part, is_whole_tree: bool, out: &mut Emitter) -> Step {
        let Some(reply) = self.replies.get_mut(at.session) else { return Step::Ignored };
        let Some(agent) = reply.agent else { return Step::Ignored };
        let pending = ModelCall { pending: true, ..ModelCall::default() };
        match part.kind.text() {
            "step-start" => reply.note(pending, out),
            "step-finish" => {
                reply.count(part.tokens.get().and_then(|tokens| tokens.usage()), part.cost.0, part.reason.name(), out)
            }
            "tool" => return self.tool(at, part, is_whole_tree, out),
            // A text is written first empty and then whole.
            kind @ ("text" | "reasoning") if part.time.period().end.is_some() && reply.last_text != part.id.name() => {
                reply.last_text = part.id.name();
                if reply.is_calling {
                    reply.note(pending, out);
                }
                match kind {
                    _ if reply.is_summary => {}
                    "text" => out.say(agent, Voice::Text, part.text.text(), None),
                    _ => out.think(agent, part.text.text()),
                }
            }
            "retry" => {
                let attributes = Attributes::default().with(Attribute::Attempt, part.attempt.0);
                out.emit(Event::Noted { agent, note: Note::ApiRetry, attributes });
            }
            "text" | "reasoning" | "patch" | "snapshot" | "file" | "agent" => return Step::Ignored,
            kind => return Step::Unknown(name(kind)),
        }
        Step::Used
    }

    /// Ends the session's open reply, and notes how its turn ends if this was its last.
    pub fn end_reply(&mut self, at: At, finish: &str, failure: Option<&Failure>, out: &mut Emitter) {
        let Some(reply) = self.replies.get(at.session) else { return };
        let Some(agent) = reply.agent else { return self.drop_reply(at.session, &Ending::Unknown, out) };
        let (ending, is_final) = match (failure, finish) {
            (Some(failure), _) => (Some(ending_of(agent, failure, out)), failure.name.text() != "ContextOverflowError"),
            _ if reply.was_declined => (Some(Ending::Interrupted), true),
            (_, "tool-calls") => (None, false),
            (_, "stop") => (Some(Ending::Ok), !reply.has_tools && !reply.is_summary),
            _ => (Some(Ending::Unknown), false),
        };
        let is_call_failed = ending.as_ref().is_some_and(Ending::is_failure) || reply.is_calling && !reply.has_tools;
        if let Some(ending) = ending.clone().filter(|_| failure.is_some() && is_call_failed) {
            out.emit(Event::ModelCallEnded { agent, ending });
        }
        self.drop_reply(at.session, ending.as_ref().unwrap_or(&Ending::Unknown), out);
        out.emit(Event::Active { node: agent });
        out.emit(Event::OutcomeSet { node: agent, ending: ending.clone() });
        let has_failed = is_final && ending.as_ref().is_some_and(Ending::is_failure);
        if let Some(turn) = self.turn_mut(at.session, agent) {
            (turn.ending, turn.is_final) = (ending.map(|ending| (ending, at.time)), is_final);
        }
        if has_failed {
            self.end_turn(at.session, agent, Ending::Unknown, out);
        }
    }

    /// Forgets the open reply, in a turn that ends as `ending`.
    pub fn drop_reply(&mut self, session: &Name, ending: &Ending, out: &mut Emitter) {
        let Some(reply) = self.replies.remove(session) else { return };
        let left_over =
            if matches!(ending, Ending::Ok | Ending::Unknown) { Ending::Unknown } else { Ending::Interrupted };
        if let Some(agent) = reply.agent.filter(|_| reply.is_calling) {
            out.emit(Event::ModelCallEnded {
                agent,
                ending: if reply.has_tools { Ending::Ok } else { left_over.clone() },
            });
        }
        self.end_calls(session, &left_over, out);
    }
}

fn ending_of(agent: NodeId, failure: &Failure, out: &mut Emitter) -> Ending {
    let details = failure.data.get().unwrap_or(failure);
    let kind = match failure.name.text() {
        "MessageAbortedError" => return Ending::Interrupted,
        "StructuredOutputError" => ErrorType::InvalidOutput,
        "UnknownError" => ErrorType::Other,
        _ => ErrorType::Api,
    };
    out.describe_failure(agent, failure.name.name(), details.status.0);
    out.error(kind, details.message.text())
}
