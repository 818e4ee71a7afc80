//! The blocks of an assistant message, and the model call that they came from.

use super::line::{ApiUsage, Line, Message};
use super::session::Session;
use crate::agents::{Advice, Emitter};
use crate::model::content::Kind;
use crate::model::event::{Ending, ErrorType, Event, ModelCall, NodeId, Usage, Voice};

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
    Usage { input, output, cache_read, cache_creation, cache_creation_1h, reasoning: None }
}

impl Session {
    pub fn assistant(&mut self, agent: NodeId, line: &Line, source: Source, out: &mut Emitter) {
        let Some(message) = line.message() else { return };
        if line.is_api_error() {
            let ending = out.error(ErrorType::Api, &line.text());
            out.emit(Event::ModelCallEnded { agent, ending: ending.clone() });
            return self.judge(agent, Some(ending), out);
        }
        if line.is_made_up() {
            return;
        }
        self.model_call(agent, message, source, out);
        let mut ends_in_text = false;
        for block in line.blocks() {
            let (voice, kind, words) = match (block.kind.text(), block.thinking.text().trim()) {
                ("tool_use", _) => {
                    self.start_call(agent, block, line, out);
                    ends_in_text = false;
                    continue;
                }
                ("text", _) => (Voice::Text, Kind::Text, block.text.text()),
                ("thinking" | "redacted_thinking", "") => (Voice::WithheldThinking, Kind::Thinking, ""),
                ("thinking", _) => (Voice::Thinking, Kind::Thinking, block.thinking.text()),
                _ => continue,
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
            self.witness(agent, out);
        }
        let stop_reason = message.stop_reason.get();
        let idle = self.agents.get(&agent).is_some_and(|agent| agent.calls.iter().all(|call| call.inferred));
        let answers = source == Source::Transcript
            && ends_in_text
            && idle
            && !matches!(stop_reason, Some("tool_use" | "pause_turn"));
        self.judge(agent, answers.then_some(Ending::Ok), out);
        if let Some(agent) = self.agents.get_mut(&agent) {
            agent.tentative = answers && stop_reason.is_none();
        }
    }

    pub fn model_call(&mut self, node: NodeId, message: &Message, source: Source, out: &mut Emitter) {
        let Some(agent) = self.agents.get_mut(&node) else { return };
        if agent.message.as_deref() != message.id.get() {
            agent.message = message.id.name();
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
        let call =
            ModelCall { key, response, model: message.model.name(), finish_reason, usage, ..ModelCall::default() };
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
    pub fn witness(&mut self, node: NodeId, out: &mut Emitter) {
        if let Some(agent) = self.agents.get_mut(&node).filter(|agent| !agent.witnessed) {
            agent.witnessed = true;
            out.emit(Event::AllCallsVisible { agent: node });
        }
    }
}
