//! The model calls of a rollout. No line opens one: a reply is what the model wrote up to the line with its usage.

use serde::{Deserialize, Serialize};

use super::line::{Payload, text_of};
use super::rollout::{At, RolloutReader};
use super::turns::Turn;
use crate::agents::{Emitter, Step};
use crate::model::attribute::{Name, name};
use crate::model::content::Kind;
use crate::model::event::{Ending, Event, ModelCall, NodeId, Voice};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub has_text: bool,
    pub has_calls: bool,
    /// One of its calls has returned, so whatever the model writes next is another reply.
    pub is_over: bool,
}

impl Turn {
    fn reply_key(&self) -> Option<Name> {
        Some(name(&self.replies.to_string()))
    }

    /// Ends the open reply along with its turn. A failure with none open is a model call that got no answer.
    pub(super) fn end_reply(&mut self, agent: NodeId, model: Option<Name>, ending: &Ending, out: &mut Emitter) {
        if let Some(reply) = self.reply.take() {
            if reply.has_calls || *ending == Ending::Ok {
                let call = ModelCall { key: self.reply_key(), late: true, ..ModelCall::default() };
                out.emit(Event::ModelCall { agent, call });
                out.emit(Event::ModelCallEnded { agent, ending: Ending::Ok });
            } else if !ending.is_failure() {
                out.emit(Event::ModelCallDropped { agent });
            }
        } else if ending.is_failure() {
            out.emit(Event::ModelCall { agent, call: ModelCall { model, pending: true, ..ModelCall::default() } });
        }
        if ending.is_failure() {
            out.emit(Event::ModelCallEnded { agent, ending: ending.clone() });
        }
    }
}

impl RolloutReader {
    /// Notes that the model wrote something, and gives the turn and its node.
    pub(super) fn replying(&mut self, at: At, is_call: bool, out: &mut Emitter) -> Option<(&mut Turn, NodeId)> {
        let model = self.threads.get(at.thread)?.model.clone();
        let (turn, agent) = self.working(at, false, out)?;
        if turn.reply.take_if(|reply| reply.is_over).is_some() {
            out.emit(Event::ModelCallEnded { agent, ending: Ending::Ok });
        }
        turn.replies += u64::from(turn.reply.is_none());
        turn.reply.get_or_insert_default().has_calls |= is_call;
        (turn.awaits_reply, turn.has_answered, turn.error) = (false, false, None);
        let call = ModelCall { key: turn.reply_key(), model, pending: !is_call, ..ModelCall::default() };
        out.emit(Event::ModelCall { agent, call });
        Some((turn, agent))
    }

    pub(super) fn reasoning(&mut self, at: At, payload: &Payload, out: &mut Emitter) -> Step {
        let Some((_, agent)) = self.replying(at, false, out) else { return Step::Ignored };
        let text = [payload.summary, payload.content].into_iter().map(text_of).find(|text| !text.is_empty());
        out.think(agent, &text.unwrap_or_default());
        Step::Used
    }

    /// Messages of other roles are mostly Codex's own, and a prompt has another line.
    pub(super) fn message(&mut self, at: At, payload: &Payload, out: &mut Emitter) -> Step {
        if payload.role.text() == "user" && !self.links.is_empty() {
            return self.notification(at, &text_of(payload.content), out);
        } else if payload.role.text() != "assistant" {
            return Step::Ignored;
        } else if payload.id.text() == "review_rollout_assistant" {
            return self.review_result(at, &text_of(payload.content), out);
        }
        let Some((turn, agent)) = self.replying(at, false, out) else { return Step::Ignored };
        turn.has_answered = payload.phase.text() == "final_answer";
        turn.reply.get_or_insert_default().has_text = true;
        out.say(agent, Voice::Text, &text_of(payload.content), None);
        Step::Used
    }

    /// Codex writes a reviewer's findings as if this thread's model had said them.
    fn review_result(&mut self, at: At, findings: &str, out: &mut Emitter) -> Step {
        let Some((turn, agent)) = self.working(at, false, out) else { return Step::Ignored };
        (turn.awaits_reply, turn.has_answered) = (false, true);
        out.emit(Event::Reported { agent, answer: out.policy.text(Kind::Text, findings) });
        Step::Used
    }

    /// A plan is also in the message that follows it, so this line only shows that the model has answered.
    pub(super) fn plan(&mut self, at: At, out: &mut Emitter) -> Step {
        Step::used_if(self.replying(at, false, out).is_some())
    }

    pub(super) fn usage_record(&mut self, at: At, payload: &Payload, out: &mut Emitter) -> Step {
        let Some((thread, tokens)) = self.threads.get_mut(at.thread).zip(payload.usage.get()) else {
            return Step::Ignored;
        };
        thread.has_usage_records = true;
        let (response, model) = (payload.response_id.name(), payload.model.name());
        self.count(at, ModelCall { response, model, usage: tokens.usage(), ..ModelCall::default() }, out)
    }

    /// Older versions have only this line, which comes after the reply's tools, and is repeated.
    pub(super) fn token_count(&mut self, at: At, payload: &Payload, out: &mut Emitter) -> Step {
        let usage = payload.info.get().and_then(|info| info.total_token_usage.get().zip(info.last_token_usage.get()));
        let Some((thread, (total, last))) = self.threads.get_mut(at.thread).zip(usage) else { return Step::Ignored };
        let before = thread.total.replace(total.sum());
        let turn = self.turns.get(at.thread).filter(|turn| turn.aborted.is_none());
        // A thread's first total may be inherited.
        let is_new = before != thread.total && turn.is_some_and(|turn| before.is_some() || turn.reply.is_some());
        if !is_new || thread.is_copying || thread.has_usage_records || last.sum().input == 0 {
            return Step::Ignored;
        }
        let reply = turn.and_then(|turn| turn.reply.as_ref());
        let ends_turn = !thread.has_turn_lines && reply.is_some_and(|reply| reply.has_text && !reply.has_calls);
        let step = self.count(at, ModelCall { usage: last.usage(), late: true, ..ModelCall::default() }, out);
        if ends_turn {
            self.end_turn(at.thread, Ending::Ok, out);
        }
        step
    }

    /// Ends the open reply with its usage. With none open, the reply was empty, or it was a compaction.
    fn count(&mut self, at: At, call: ModelCall, out: &mut Emitter) -> Step {
        if self.turns.get(at.thread).is_none_or(|turn| turn.reply.is_none()) {
            self.replying(at, false, out);
        }
        let Some((turn, agent)) = self.working(at, false, out) else { return Step::Ignored };
        turn.reply = None;
        out.emit(Event::ModelCall { agent, call: ModelCall { key: turn.reply_key(), ..call } });
        out.emit(Event::ModelCallEnded { agent, ending: Ending::Ok });
        Step::Used
    }
}
