//! An agent's model calls: one `chat` span and one count for each, however its lines are ordered or repeated.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::node::{Agent, Chat, Node, SentChat, Sum};
use super::{Item, Output, Span, SpanKind, Tree, round_dollars};
use crate::model::attribute::{Attribute, Attributes, Name, Value};
use crate::model::content::{Part, Text};
use crate::model::event::{Ending, ModelCall, NodeId, Usage, Voice};
use crate::model::time::Time;

/// How many model calls an agent keeps open beside its current one, and how many sent ones it remembers.
const MAX_KEPT_CHATS: usize = 4;
/// Replies are kept under ids from here on, which no reader's counter reaches.
const FIRST_REPLY_ID: u64 = 1 << 62;
/// Far longer than a model takes for one output token, and for a pause in its reply.
const MAX_TOKEN_MILLIS: u64 = 50;
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// No model takes this long to begin a reply: the machine slept, or the line was stamped anew.
const MAX_WAIT_FOR_REPLY: Duration = Duration::from_secs(3600);

impl Tree {
    pub(super) fn model_call(&mut self, id: NodeId, call: ModelCall, time: Time, out: &mut Output) {
        self.extend_agent(id, time, true);
        self.send_callers_chat(id, time, out);
        let Some(node) = self.nodes.get_mut(&id) else { return };
        let last_run = if node.parent.is_none() { &self.last_run_chats[..] } else { &[] };
        let Some(agent) = node.agent() else { return };
        if call.nested {
            // It takes no place among the agent's own calls, whose span ids follow from their numbers.
            let start = time - call.duration.unwrap_or_default();
            let chat = Chat { call, start, end: time, number: u64::MAX, counted: None, reply: None };
            return self.send_chat(id, chat, Ending::Ok, out);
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
        let ready = if time.since(ready) > MAX_WAIT_FOR_REPLY { time } else { ready.min(time) };
        let start = call.duration.map_or(ready, |duration| time - duration);
        let counted = find_sent(&call, &agent.sent_chats, last_run).map(|sent| sent.output);
        agent.chat = Some(Chat { call, start, end: time, number: 0, counted, reply: None });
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

    pub(super) fn drop_model_call(&mut self, id: NodeId) {
        if let Some(chat) = self.agent_mut(id).and_then(|agent| agent.chat.take()) {
            self.take_reply(&chat);
        }
    }

    /// Sends the agent's current model call if its counts are final.
    pub(super) fn send_whole_chat(&mut self, id: NodeId, out: &mut Output) {
        let Some(agent) = self.agent_mut(id) else { return };
        let Some(chat) = agent.chat.take_if(|chat| chat.is_whole()) else { return };
        agent.ready = agent.ready.max(chat.end);
        self.send_chat(id, chat, Ending::Ok, out);
    }

    /// Keeps the model call that started a subagent from waiting for all of that subagent's work. A subagent can begin
    /// while its caller's reply is still being written, so this waits for as long as the whole reply could take.
    fn send_callers_chat(&mut self, subagent: NodeId, time: Time, out: &mut Output) {
        let parent = |id: NodeId| self.nodes.get(&id)?.parent;
        let Some(caller) = parent(subagent).and_then(parent) else { return };
        let Some(chat) = self.agent_mut(caller).and_then(|agent| agent.chat.as_ref()) else { return };
        let writing = Duration::from_millis(chat.call.usage.output.unwrap_or(0).saturating_mul(MAX_TOKEN_MILLIS));
        if time > chat.end + writing + MAX_PAUSE {
            self.send_whole_chat(caller, out);
        }
    }

    pub(super) fn add_words_to_reply(
        &mut self,
        id: NodeId,
        voice: Voice,
        words: Option<&Text>,
        response: Option<&Name>,
    ) {
        let part = match (voice, words) {
            (Voice::Thinking, Some(words)) => Part::Reasoning(words.clone()),
            (Voice::Text, Some(words)) => Part::Text(words.clone()),
            _ => return,
        };
        let current = self.agent_mut(id).and_then(|agent| agent.chat.as_ref()?.call.response.as_ref());
        if current.zip(response).is_none_or(|(current, response)| current == response) {
            self.add_to_reply(id, Item::Part(part, None));
        }
    }

    /// Adds to the reply of the agent's current model call, if it has one.
    pub(super) fn add_to_reply(&mut self, id: NodeId, item: Item) {
        let Some(chat) = self.nodes.get_mut(&id).and_then(Node::agent).and_then(|agent| agent.chat.as_mut()) else {
            return;
        };
        let reply = chat.reply.get_or_insert_with(|| {
            self.replies += 1;
            NodeId(FIRST_REPLY_ID + self.replies)
        });
        self.contents.push(*reply, item);
    }

    fn take_reply(&mut self, chat: &Chat) -> Vec<Part> {
        let (mut parts, mut calls) = (Vec::new(), Vec::new());
        for item in chat.reply.map(|reply| self.contents.take(reply)).unwrap_or_default() {
            match item {
                Item::Part(part, call) => {
                    calls.extend(call.map(|call| (call, parts.len())));
                    parts.push(part);
                }
                // Node ids rise, so `calls` is sorted.
                Item::Arguments(call, text) => {
                    if let Ok(found) = calls.binary_search_by_key(&call, |(call, _)| *call)
                        && let Part::ToolCall { arguments, .. } = &mut parts[calls[found].1]
                    {
                        *arguments = Some(text);
                    }
                }
                _ => {}
            }
        }
        parts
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
        let parts = self.take_reply(&chat);
        let Some(agent) = self.agent_mut(id) else { return };
        agent.remember(&chat);
        if !chat.keep_uncounted() {
            return;
        }
        agent.number(&mut chat);
        let Chat { call, start, end, number, .. } = chat;
        let failure = |attribute| agent.failure.get(attribute).filter(|_| matches!(ending, Ending::Error(..))).cloned();
        let (reason, status) = (failure(Attribute::ErrorReason), failure(Attribute::HttpStatus));
        let (usage, provider) = (call.usage, agent.provider.clone());
        let model = call.model.as_ref().filter(|_| !call.pending && usage.input.is_some());
        let cost = model.and_then(|model| out.prices.cost(model, end, &usage)).map(round_dollars);
        let estimated_cost = cost.filter(|_| usage.output.is_some());
        let prompt = (number == 1).then(|| self.prompt_of(id)).flatten();
        let reply = Text::of_reply(&parts, call.finish_reason.as_deref());
        let attributes = Attributes::with_capacity(20)
            .with(Attribute::Provider, provider)
            .with(Attribute::RequestModel, call.request_model.or(call.model.clone()))
            .with(Attribute::ResponseModel, call.model.clone().filter(|_| !call.pending))
            .with(Attribute::ResponseId, call.response)
            .with(Attribute::FinishReasons, call.finish_reason.map(|reason| Value::List(vec![reason])))
            .with(Attribute::InputTokens, usage.input)
            .with(Attribute::OutputTokens, usage.output)
            .with(Attribute::CacheReadTokens, usage.cache_read)
            .with(Attribute::CacheCreationTokens, usage.cache_creation)
            .with(Attribute::CacheWriteTokens, usage.cache_creation)
            .with(Attribute::CacheWrite1hTokens, usage.cache_creation_1h.filter(|tokens| *tokens > 0))
            .with(Attribute::ReasoningTokens, usage.reasoning)
            .with(Attribute::CallCost, call.cost)
            .with(Attribute::ErrorReason, reason)
            .with(Attribute::HttpStatus, status)
            .with(if estimated_cost.is_some() { Attribute::EstimatedCost } else { Attribute::MinimumCost }, cost)
            .with(Attribute::InputMessages, prompt.map(|prompt| prompt.as_message(None)))
            .with(Attribute::OutputMessages, reply);
        if let Some(node) = self.nodes.get_mut(&id).filter(|_| !call.pending) {
            node.usage.add(Sum {
                input: usage.input,
                output: usage.output,
                stated_cost: call.cost,
                estimated_cost,
                any_call: true,
            });
        }
        let key = (call.key.as_deref().unwrap_or_default(), number);
        if let Some(span) = self.leaf(id, SpanKind::Chat, call.model.unwrap_or_default(), key, start..end, attributes) {
            out.spans.push(Span { ending, ..span });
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
        let is_over = |chat: &Chat| chat.is_whole() || chat.call.key.is_none() || self.ready >= chat.end;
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
    /// Whether its counts are final. More blocks may still follow.
    fn is_whole(&self) -> bool {
        self.call.usage.output.is_some() && (self.call.finish_reason.is_some() || self.call.duration.is_some())
    }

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
