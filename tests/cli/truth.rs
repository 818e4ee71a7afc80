//! Compares traces with a `truth.json`, which the scripted model wrote without reading the agent's output.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::forest::{AGENT, CHAT, Forest, TOOL, assert_has, is_inferred, only};
use crate::support::spans::Span;

#[derive(Deserialize)]
pub struct Truth {
    pub main: Agent,
    #[serde(default)]
    pub cli_version: String,
    #[serde(default)]
    pub user_prompts: Vec<String>,
    #[serde(default)]
    visible: Value,
}

#[derive(Deserialize)]
pub struct Agent {
    id: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    pub prompt: Option<String>,
    outcome: String,
    pub thinking: Vec<String>,
    pub text: Vec<String>,
    model_calls: Vec<ModelCall>,
    tool_calls: Vec<Call>,
}

#[derive(Deserialize)]
struct ModelCall {
    /// A failed attempt has none.
    message_id: Option<String>,
    #[serde(default)]
    usage: Value,
}

#[derive(Deserialize)]
struct Call {
    id: Option<String>,
    name: String,
    is_error: Option<bool>,
    #[serde(default)]
    synthetic: bool,
    /// The subagent that a Claude Code call exists to run.
    subagent: Option<Agent>,
    /// Those that an Axon command starts.
    #[serde(default)]
    subagents: Vec<Agent>,
    resumes: Option<String>,
}

impl ModelCall {
    fn count(&self, name: &str) -> u64 {
        self.usage[name].as_u64().unwrap()
    }

    fn input(&self) -> u64 {
        self.count("input_tokens") + self.count("cache_read_input_tokens") + self.count("cache_creation_input_tokens")
    }
}

impl Call {
    fn children(&self) -> impl Iterator<Item = &Agent> {
        self.subagent.iter().chain(&self.subagents)
    }

    fn is(&self, tool: &Span) -> bool {
        if self.synthetic { is_inferred(tool) } else { tool.text("gen_ai.tool.call.id") == self.id.as_deref() }
    }
}

impl Agent {
    /// This agent and all under it.
    pub fn family(&self) -> Vec<&Self> {
        let below = self.tool_calls.iter().flat_map(Call::children).flat_map(Self::family);
        [self].into_iter().chain(below).collect()
    }

    fn answered_calls(&self) -> impl Iterator<Item = &ModelCall> {
        self.model_calls.iter().filter(|call| call.message_id.is_some())
    }

    /// The input and output tokens of this agent and all under it.
    fn tokens(&self) -> [u64; 2] {
        let calls = self.family().into_iter().flat_map(Self::answered_calls);
        calls.fold([0, 0], |[input, output], call| [input + call.input(), output + call.count("output_tokens")])
    }
}

impl Truth {
    pub fn load(path: &Path) -> Self {
        serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
    }

    pub fn of(recording: &str) -> Self {
        Self::load(&crate::support::fixture(&format!("recordings/{recording}/truth.json")))
    }

    /// `input` is the key in `visible` that says what the traced input lacks.
    pub fn check(&self, forest: &Forest, input: &str) {
        let roots = forest.roots();
        assert_eq!(roots.len(), self.user_prompts.len().max(1), "one trace for each prompt");
        let comparison = Comparison { truth: self, forest, input };
        comparison.agent(&self.main, &roots);
        let is_given = |key| roots.iter().any(|root| root.number(key).is_some());
        if self.main.answered_calls().next().is_some() && self.counts_every_call() {
            assert!(self.main.outcome == "incomplete" || TOTALS.into_iter().all(is_given), "a run lacks its totals");
            comparison.totals(&self.main, &roots);
        }
    }

    /// Compaction and the warm-up agents of 2.0 are billed, but are not in the truth.
    fn counts_every_call(&self) -> bool {
        !self.user_prompts.iter().any(|prompt| prompt == "/compact") && !self.cli_version.starts_with("2.0.")
    }
}

const TOTALS: [&str; 2] = ["tailspan.usage.input_tokens", "tailspan.usage.output_tokens"];

struct Comparison<'a> {
    truth: &'a Truth,
    forest: &'a Forest,
    input: &'a str,
}

impl Comparison<'_> {
    fn lacks(&self, list: &str, item: &str) -> bool {
        self.truth.visible[self.input][list].as_array().is_some_and(|items| items.iter().any(|it| it == item))
    }

    fn below(&self, spans: &[&Span], kind: &str) -> Vec<&Span> {
        spans.iter().flat_map(|span| self.forest.under(span, kind)).collect()
    }

    /// One agent has several spans if it had several runs or was continued.
    fn agent(&self, agent: &Agent, spans: &[&Span]) {
        assert_eq!(spans.last().unwrap().outcome(), Some(&*agent.outcome), "the outcome of {}", spans[0].name);
        let everyone = self.truth.main.family();
        let was_said =
            |block: &&str| everyone.iter().any(|it| it.thinking.iter().chain(&it.text).any(|it| it == block));
        for (name, said) in [("thinking", &agent.thinking), ("text", &agent.text)] {
            let found: Vec<&str> = spans.iter().flat_map(|it| self.forest.blocks(it, name)).filter(was_said).collect();
            let is_due = |block: &&str| found.contains(block) || !self.lacks("missing_blocks", block);
            assert_eq!(found, said.iter().map(String::as_str).filter(is_due).collect::<Vec<_>>(), "{name} events");
        }
        self.model_calls(agent, self.below(spans, CHAT));
        let tools = self.below(spans, TOOL);
        for tool in &tools {
            assert!(agent.tool_calls.iter().any(|call| call.is(tool)), "{tool:#?} is not this agent's");
        }
        for call in &agent.tool_calls {
            let found: Vec<&Span> = tools.iter().copied().filter(|tool| call.is(tool)).collect();
            if !found.is_empty() || !call.id.as_deref().is_some_and(|id| self.lacks("missing_tool_ids", id)) {
                self.call(agent, call, only(found));
            }
        }
    }

    /// A total that is given is exact.
    fn totals(&self, agent: &Agent, spans: &[&Span]) {
        for (key, due) in TOTALS.into_iter().zip(agent.tokens()) {
            let given: Option<u64> = spans.iter().map(|span| span.number(key)).sum();
            assert!(given.is_none_or(|given| given == due), "{key} of {} is {given:?}, not {due}", spans[0].name);
        }
    }

    fn model_calls(&self, agent: &Agent, chats: Vec<&Span>) {
        let is = |chat: &Span, call: &ModelCall| chat.text("gen_ai.response.id") == call.message_id.as_deref();
        for chat in chats.iter().filter(|chat| chat.error.is_none() && !agent.model_calls.is_empty()) {
            assert!(agent.answered_calls().any(|call| is(chat, call)), "{chat:#?} is not this agent's");
        }
        for call in agent.answered_calls() {
            let found: Vec<&Span> = chats.iter().copied().filter(|chat| is(chat, call)).collect();
            if found.is_empty() && self.lacks("missing_message_ids", call.message_id.as_deref().unwrap()) {
                continue;
            }
            let chat = only(found);
            let has_output = self.input == "transcripts" || chat.number("gen_ai.usage.output_tokens").is_some();
            let usage = json!({
                "gen_ai.usage.input_tokens": call.input(),
                "gen_ai.usage.output_tokens": has_output.then(|| call.count("output_tokens")),
                "gen_ai.usage.cache_read.input_tokens": call.count("cache_read_input_tokens"),
                "gen_ai.usage.cache_creation.input_tokens": call.count("cache_creation_input_tokens"),
            });
            assert_has(&chat.attributes, usage);
        }
    }

    fn call(&self, agent: &Agent, call: &Call, tool: &Span) {
        assert!(is_inferred(tool) || tool.text("gen_ai.tool.name") == Some(&call.name), "{tool:#?}");
        let is_answered = !self.lacks("missing_tool_results", call.id.as_deref().unwrap_or_default());
        if let Some(is_error) = call.is_error.filter(|_| is_answered && matches!(&*agent.outcome, "ok" | "error")) {
            let failed = is_error || call.subagent.as_ref().is_some_and(|subagent| subagent.outcome == "error");
            assert_eq!(tool.outcome() == Some("error"), failed, "{tool:#?}");
        }
        let spawned = self.forest.under(tool, AGENT);
        assert_eq!(spawned.len(), call.children().count() + usize::from(call.resumes.is_some()), "{tool:#?}");
        let resumers = agent.tool_calls.iter().filter(|other| other.resumes.is_some() && other.resumes == call.id);
        let continued: Vec<&Span> = resumers.map(|it| self.forest.spawned_by(it.id.as_deref().unwrap())).collect();
        for child in call.children() {
            let is_own = |span: &&Span| child.id.is_none() || span.text("tailspan.agent.id") == child.id.as_deref();
            let first = only(spawned.iter().copied().filter(is_own).collect());
            if child.kind.is_some() && !call.synthetic && call.name != "Skill" {
                assert_eq!(first.text("gen_ai.agent.name"), child.kind.as_deref());
                assert_eq!(first.blocks("prompt").first().copied(), child.prompt.as_deref());
            }
            let spans: Vec<&Span> = [first].into_iter().chain(continued.iter().copied()).collect();
            self.agent(child, &spans);
            if child.answered_calls().next().is_some() {
                self.totals(child, &spans);
            }
        }
    }
}
