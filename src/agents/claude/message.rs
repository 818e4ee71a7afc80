//! The blocks of an assistant message, and the model call that they came from.

use std::borrow::Cow;

use super::index::Key;
use super::line::{ApiUsage, Line, Message};
use super::session::Session;
use super::wording;
use crate::agents::lenient::decode;
use crate::agents::{Advice, Emitter};
use crate::model::attribute::{Attribute, Attributes, Name};
use crate::model::content::Kind;
use crate::model::event::{Ending, ErrorType, Event, ModelCall, NodeId, Note, Usage, Voice};

const THINKING_WITHHELD: Advice = "thinking was withheld; pass `--thinking-display summarized` to claude to trace it \
    (in interactive use, the setting `showThinkingSummaries`)";

/// The API opens a message with an output count of a few tokens, and some CLI versions store that for good.
/// In published transcripts those reach 42, while final counts on lines with no stop reason start at 49.
const MAX_PLACEHOLDER_TOKENS: u64 = 45;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Output counts are placeholders, and other lines say when an agent is done.
    Stream,
    Transcript,
}

/// `output` is left out unless the caller knows it to be final.
pub fn usage(counts: &ApiUsage, output: Option<u64>) -> Usage {
    let (cache_read, cache_creation) = (counts.cache_read_input_tokens.0, counts.cache_creation_input_tokens.0);
    let cached = cache_read.unwrap_or(0).saturating_add(cache_creation.unwrap_or(0));
    let input = counts.input_tokens.map(|input| input.saturating_add(cached));
    let cache_creation_1h = counts.cache_creation.get().and_then(|writes| writes.ephemeral_1h_input_tokens.0);
    // The CLI also writes 0 where the API gave no count.
    let reasoning =
        output.and(counts.output_details.get()).and_then(|it| it.thinking_tokens.filter(|count| *count > 0));
    Usage { input, output, cache_read, cache_creation, cache_creation_1h, reasoning }
}

/// The CLI files a refusal and an overlong prompt under `invalid_request`, though it has words for both.
fn error_reason(line: &Line, message: &Message) -> Option<Name> {
    match message.stop_reason.text() {
        "refusal" => Some("refusal".into()),
        _ if wording::is_prompt_too_long(&line.text()) => Some("prompt_too_long".into()),
        _ => decode::<Cow<str>>(line.error).name(),
    }
}

impl Session {
    pub fn assistant(&mut self, agent: NodeId, line: &Line, source: Source, out: &mut Emitter) {
        let Some(message) = line.message() else { return };
        if line.is_api_error() {
            let ending = out.error(ErrorType::Api, &line.text());
            out.describe_failure(agent, error_reason(line, message), line.api_error_status.0);
            // In a transcript, the reply that was refused has lines of its own.
            let is_answered = source == Source::Transcript && message.stop_reason.text() == "refusal";
            if !is_answered || self.agents.get(&agent).is_some_and(|agent| agent.message.is_none()) {
                out.emit(Event::ModelCallEnded { agent, ending: ending.clone() });
            }
            self.agents
                .get_mut(&agent)
                .into_iter()
                .for_each(|agent| agent.stopped_at = line.time().unwrap_or_default());
            return self.set_own_ending(agent, Some(ending), out);
        }
        if line.is_made_up() {
            return;
        }
        let is_same_message = self.agents.get(&agent).is_some_and(|agent| agent.message.as_deref() == message.id.id());
        self.retract(agent, line, out);
        self.model_call(agent, message, source, out);
        if line.is_aborted.is_set() && message.stop_reason.get().is_none() {
            let call =
                ModelCall { key: message.id.name(), finish_reason: Some("aborted".into()), ..ModelCall::default() };
            out.events.extend(call.key.is_some().then_some(Event::ModelCall { agent, call }));
        }
        let mut ends_in_text = false;
        for block in line.blocks() {
            let (voice, kind, words) = match (block.kind.text(), block.thinking.text().trim()) {
                ("tool_use", _) => {
                    self.start_call(agent, block, line, out);
                    ends_in_text = false;
                    continue;
                }
                ("server_tool_use" | "mcp_tool_use", _) => {
                    self.start_server_call(agent, block, line, out);
                    ends_in_text = false;
                    continue;
                }
                (kind, _) if kind.ends_with("_tool_result") => {
                    self.end_server_call(agent, block, line, out);
                    continue;
                }
                ("text", _) => (Voice::Text, Kind::Text, block.text.text()),
                ("thinking" | "redacted_thinking", "") => (Voice::WithheldThinking, Kind::Thinking, ""),
                ("thinking", _) => (Voice::Thinking, Kind::Thinking, block.thinking.text()),
                ("" | "image" | "compaction" | "container_upload" | "fallback", _) => continue,
                (kind, _) => {
                    out.unknown_block(kind);
                    continue;
                }
            };
            ends_in_text = voice == Voice::Text;
            if voice == Voice::WithheldThinking && block.kind.text() == "thinking" && out.policy.allows(kind) {
                out.advise(THINKING_WITHHELD);
            }
            if voice == Voice::WithheldThinking || !words.trim().is_empty() {
                out.emit(Event::ContentBlock {
                    agent,
                    voice,
                    content: out.policy.text(kind, words),
                    response: message.id.name(),
                });
            }
            self.mark_calls_visible(agent, out);
        }
        if let Some(counts) = message.usage.get() {
            self.count_advisor(agent, counts, line, out);
        }
        match source {
            Source::Stream => self.set_own_ending(agent, None, out),
            Source::Transcript => self.infer_ending(agent, line, ends_in_text, is_same_message, out),
        }
    }

    /// A transcript does not say that an agent is done. It is if its reply calls no tool, in whichever order the
    /// lines of that reply come.
    fn infer_ending(
        &mut self,
        node: NodeId,
        line: &Line,
        ends_in_text: bool,
        is_same_message: bool,
        out: &mut Emitter,
    ) {
        let is_idle = self.calls.newest(Key::SeenCallOf(node)).is_none();
        let (Some(agent), Some(message)) = (self.agents.get_mut(&node), line.message()) else { return };
        let was_written_earlier = |time| time < agent.stopped_at || is_same_message && time == agent.stopped_at;
        if !matches!(agent.own, None | Some(Ending::Ok)) && line.time().is_some_and(was_written_earlier) {
            return;
        }
        agent.fallback = agent.fallback.take().filter(|_| is_same_message || agent.spawn.is_some());
        let stop_reason = message.stop_reason.get();
        let has_answered = is_same_message && agent.own == Some(Ending::Ok) && !agent.has_calls;
        let has_text = ends_in_text || has_answered;
        let answers = (has_text || stop_reason == Some("end_turn") && !agent.has_calls)
            && (is_idle || !agent.has_calls)
            && !matches!(stop_reason, Some("tool_use" | "pause_turn"));
        let is_certain = answers && has_text && stop_reason.is_some() || is_idle && agent.tool_ends_turn;
        if is_certain {
            agent.server_tools.abandon(out);
        }
        if answers {
            self.overtake_calls(node, out);
        }
        self.set_own_ending(node, (answers || is_certain).then_some(Ending::Ok), out);
        self.agents.get_mut(&node).into_iter().for_each(|agent| agent.tentative = answers && !is_certain);
    }

    /// A message can replace earlier ones, as after a refusal. Their calls will get no result.
    fn retract(&mut self, node: NodeId, line: &Line, out: &mut Emitter) {
        let Some(replaced) = line.supersedes.as_ref().filter(|replaced| !replaced.is_empty()) else { return };
        let attributes = Attributes::default().with(Attribute::RetractedMessages, Some(replaced.len() as u64));
        out.emit(Event::Noted { agent: node, note: Note::Retraction, attributes });
        let Some(agent) = self.agents.get_mut(&node) else { return };
        if agent.message.as_deref() == line.message().and_then(|message| message.id.id()) {
            return;
        }
        agent.server_tools.abandon(out);
        let unanswered = self.find_calls(Key::SeenCallOf(node)).filter(|call| call.subagent.is_none());
        for call in unanswered.map(|call| call.node).collect::<Vec<NodeId>>() {
            self.calls.remove(&call);
            out.finish(call, Ending::Interrupted);
        }
    }

    pub fn model_call(&mut self, node: NodeId, message: &Message, source: Source, out: &mut Emitter) {
        if self.provider.read_message(message) {
            self.describe_provider(out);
        }
        let Some(agent) = self.agents.get_mut(&node) else { return };
        if agent.message.as_deref() != message.id.id() {
            agent.message = message.id.name();
            agent.server_tools.begin_message();
            (agent.has_calls, agent.tool_ends_turn) = (false, false);
            if agent.spawn.is_none() {
                self.unread.retain(|unread| !unread.in_time);
            }
        }
        let finish_reason = message.stop_reason.name();
        let is_final =
            |tokens: &u64| finish_reason.is_some() || source == Source::Transcript && *tokens > MAX_PLACEHOLDER_TOKENS;
        let usage =
            message.usage.get().map(|counts| usage(counts, counts.output_tokens.filter(is_final))).unwrap_or_default();
        let (key, response) = (agent.message.clone(), agent.message.clone());
        let model = message.model.name();
        let request_model = self.provider.request_model(message.model.text(), agent.spawn.is_none());
        let call = ModelCall { key, response, model, request_model, finish_reason, usage, ..ModelCall::default() };
        out.emit(Event::ModelCall { agent: node, call });
    }

    pub fn prompt(&mut self, agent: NodeId, text: &str, out: &mut Emitter) {
        out.emit(Event::ContentBlock {
            agent,
            voice: Voice::Prompt,
            content: out.policy.text(Kind::Prompts, text),
            response: None,
        });
        if let Some(agent) = self.agents.get_mut(&agent) {
            agent.prompted = true;
        }
    }

    /// An input that shows an agent's own words shows all of its model calls.
    pub fn mark_calls_visible(&mut self, node: NodeId, out: &mut Emitter) {
        if let Some(agent) = self.agents.get_mut(&node).filter(|agent| !agent.all_calls_visible) {
            agent.all_calls_visible = true;
            out.emit(Event::AllCallsVisible { agent: node });
        }
    }
}
