//! An agent's model calls: one `chat` span and one count for each, however its lines are ordered or repeated.

use xxhash_rust::xxh3::xxh3_64;

use super::node::{Agent, Chat, Node, SentChat, Sum};
use super::{Output, Span, SpanKind, Tree};
use crate::model::attribute::{Attribute, Attributes, Value};
use crate::model::event::{Ending, ModelCall, NodeId, Usage};
use crate::model::time::Time;

/// How many model calls an agent keeps open beside its current one, and how many sent ones it remembers.
const MAX_KEPT_CHATS: usize = 4;

impl Tree {
    pub(super) fn model_call(&mut self, id: NodeId, call: ModelCall, time: Time, out: &mut Output) {
        self.touch(id, time, true);
        let Some(node) = self.nodes.get_mut(&id) else { return };
        let last_run = if node.parent.is_none() { &self.last_run_chats[..] } else { &[] };
        let Some(agent) = node.agent() else { return };
        if call.nested {
            // It takes no place among the agent's own calls, whose span ids follow from their numbers.
            let start = time - call.duration.unwrap_or_default();
            return self.send_chat(
                id,
                Chat { call, start, end: time, number: u64::MAX, counted: None },
                Ending::Ok,
                out,
            );
        }
        if !call.pending {
            agent.failure = Attributes::default();
        }
        if call.model.is_some() {
            agent.model.clone_from(&call.model);
        }
        let has_key = |chat: &Chat| call.key.is_some() && chat.call.key == call.key;
        if !agent.chat.as_ref().is_some_and(has_key) {
            agent.set_chat_aside();
            agent.chat = agent.other_chats.iter().position(has_key).map(|place| agent.other_chats.remove(place));
        }
        if let Some(chat) = &mut agent.chat {
            return chat.merge(call, time);
        }

        let ready = agent.other_chats.iter().fold(agent.ready, |ready, chat| ready.max(chat.end));
        let start = call.duration.map_or(ready.min(time), |duration| time - duration);
        let counted = find_sent(&call, &agent.sent_chats, last_run).map(|sent| sent.output);
        agent.chat = Some(Chat { call, start, end: time, number: 0, counted });
        while let Some(chat) = self.agent_mut(id).and_then(Agent::take_finished_chat) {
            self.send_chat(id, chat, Ending::Ok, out);
        }
    }

    pub(super) fn end_model_call(&mut self, id: NodeId, ending: Ending, time: Time, out: &mut Output) {
        let Some(agent) = self.agent_mut(id) else { return };
        if ending.is_failure() && !agent.chat.as_ref().is_some_and(|chat| chat.call.pending) {
            let call = ModelCall { model: agent.model.clone(), pending: true, ..ModelCall::default() };
            self.model_call(id, call, time, out);
        }
        let Some(agent) = self.agent_mut(id) else { return };
        let Some(mut chat) = agent.chat.take() else { return };
        if chat.call.pending {
            chat.end = chat.end.max(time);
        }
        agent.ready = agent.ready.max(chat.end);
        self.send_chat(id, chat, ending, out);
    }

    /// Sends all model calls of an agent that has ended. One that still waits for its answer ends as the agent did.
    pub(super) fn end_chats(&mut self, id: NodeId, out: &mut Output) {
        let Some(node) = self.nodes.get_mut(&id) else { return };
        let (end, ending) = (node.end, node.ending.clone());
        let Some(agent) = node.agent() else { return };
        let (others, current) = (std::mem::take(&mut agent.other_chats), agent.chat.take());
        for chat in others {
            self.send_chat(id, chat, Ending::Ok, out);
        }
        let Some(mut chat) = current else { return };
        if chat.call.pending {
            chat.end = chat.end.max(end);
        }
        let ending = ending.filter(|_| chat.call.pending).unwrap_or(Ending::Ok);
        self.send_chat(id, chat, ending, out);
    }

    fn send_chat(&mut self, id: NodeId, mut chat: Chat, ending: Ending, out: &mut Output) {
        let Some(agent) = self.agent_mut(id) else { return };
        agent.remember(&chat);
        if !chat.keep_uncounted() {
            return;
        }
        agent.number(&mut chat);
        let Chat { call, start, end, number, .. } = chat;
        let usage = call.usage;
        let failure = |attribute| agent.failure.get(attribute).filter(|_| matches!(ending, Ending::Error(..))).cloned();
        let attributes = Attributes::with_capacity(9)
            .with(Attribute::Provider, agent.provider.clone())
            .with(Attribute::RequestModel, call.request_model.or(call.model.clone()))
            .with(Attribute::ResponseModel, call.model.clone().filter(|_| !call.pending))
            .with(Attribute::ResponseId, call.response)
            .with(Attribute::FinishReasons, call.finish_reason.map(|reason| Value::List(vec![reason])))
            .with(Attribute::InputTokens, usage.input)
            .with(Attribute::OutputTokens, usage.output)
            .with(Attribute::CacheReadTokens, usage.cache_read)
            .with(Attribute::CacheCreationTokens, usage.cache_creation)
            .with(Attribute::CacheWrite1hTokens, usage.cache_creation_1h.filter(|tokens| *tokens > 0))
            .with(Attribute::ReasoningTokens, usage.reasoning)
            .with(Attribute::CallCost, call.cost)
            .with(Attribute::ErrorReason, failure(Attribute::ErrorReason))
            .with(Attribute::HttpStatus, failure(Attribute::HttpStatus));
        if let Some(node) = self.nodes.get_mut(&id).filter(|_| !call.pending) {
            node.usage.add(Sum { input: usage.input, output: usage.output, stated_cost: call.cost, any_call: true });
        }
        let key = (call.key.as_deref().unwrap_or_default(), number);
        if let Some(span) = self.leaf(id, SpanKind::Chat, call.model.unwrap_or_default(), key, start, end) {
            out.spans.push(Span { attributes, ending, ..span });
        }
    }

    pub(super) fn agent_mut(&mut self, id: NodeId) -> Option<&mut Agent> {
        self.nodes.get_mut(&id).and_then(Node::agent)
    }
}

/// The sent call that a line belongs to. Some gateways give every reply the same id, so input counts must match too.
fn find_sent<'a>(call: &ModelCall, own: &'a [SentChat], last_run: &'a [SentChat]) -> Option<&'a SentChat> {
    let key = xxh3_64(call.key.as_ref().filter(|_| !call.pending)?.as_bytes());
    let input = call.usage.input.filter(|input| *input > 0);
    let last_run = if input.is_some() { last_run } else { &[] };
    last_run.iter().chain(own).rfind(|sent| sent.key == key && (input.is_none() || sent.input == input))
}

impl Agent {
    /// Keeps the current model call open, since more of its lines may follow another call's.
    fn set_chat_aside(&mut self) {
        if let Some(mut chat) = self.chat.take() {
            if chat.counted.is_none() {
                self.number(&mut chat);
            }
            self.other_chats.push(chat);
        }
    }

    /// An earlier model call that is over, given that a new one has begun: its counts are final, or the agent has
    /// had a result or a prompt since.
    fn take_finished_chat(&mut self) -> Option<Chat> {
        let is_over = |Chat { call, end, .. }: &Chat| {
            let is_whole = call.usage.output.is_some() && (call.finish_reason.is_some() || call.duration.is_some());
            is_whole || call.key.is_none() || self.ready >= *end
        };
        let oldest = (self.other_chats.len() > MAX_KEPT_CHATS).then_some(0);
        Some(self.other_chats.remove(self.other_chats.iter().position(is_over).or(oldest)?))
    }

    fn number(&mut self, chat: &mut Chat) {
        if chat.number == 0 {
            self.chats += 1;
            chat.number = self.chats;
        }
    }

    fn remember(&mut self, Chat { call, counted, .. }: &Chat) {
        let Some(key) = call.key.as_ref().filter(|_| !call.pending) else { return };
        let key = xxh3_64(key.as_bytes());
        let before = self.sent_chats.iter().rposition(|sent| counted.is_some() && sent.key == key);
        let input = before.map_or(call.usage.input, |place| self.sent_chats.remove(place).input);
        if self.sent_chats.len() == MAX_KEPT_CHATS {
            self.sent_chats.remove(0);
        }
        self.sent_chats.push(SentChat { key, input, output: call.usage.output.max(*counted).unwrap_or(0) });
    }
}

impl Chat {
    fn merge(&mut self, later: ModelCall, time: Time) {
        match (later.late, later.duration) {
            (false, _) => self.end = self.end.max(time),
            (true, Some(duration)) => self.start = self.start.max(self.end - duration),
            (true, None) => {}
        }
        let (new, old, call) = (later.usage, self.call.usage, &mut self.call);
        call.response = later.response.or(call.response.take());
        call.model = later.model.or(call.model.take());
        call.finish_reason = later.finish_reason.or(call.finish_reason.take());
        call.cost = later.cost.or(call.cost);
        call.pending &= later.pending;
        call.usage = Usage {
            input: new.input.or(old.input),
            output: new.output.or(old.output),
            cache_read: new.cache_read.or(old.cache_read),
            cache_creation: new.cache_creation.or(old.cache_creation),
            cache_creation_1h: new.cache_creation_1h.or(old.cache_creation_1h),
            reasoning: new.reasoning.or(old.reasoning),
        };
    }

    /// Drops the counts that an earlier span of this call had, and says whether anything is left to send.
    /// A sent span cannot be amended, so output tokens that come after it need a span of their own.
    fn keep_uncounted(&mut self) -> bool {
        let Some(counted) = self.counted else { return true };
        let output = self.call.usage.output.unwrap_or(0).saturating_sub(counted);
        self.call.usage = Usage { input: Some(0), output: Some(output), ..Usage::default() };
        self.call.cost = self.call.cost.filter(|_| counted == 0);
        output > 0
    }
}
