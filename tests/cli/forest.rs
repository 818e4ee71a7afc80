//! Exported spans as trees, with the rules that every trace keeps.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::Value;

use crate::support::spans::{self, Span};
use crate::support::{self, Outcome, Scratch};

pub const AGENT: &str = "invoke_agent";
pub const TOOL: &str = "execute_tool";
pub const CHAT: &str = "chat";
pub const CONTINUED: &str = "continued";

/// In the order of their start.
pub struct Forest(pub Vec<Span>);

pub fn kind(span: &Span) -> &str {
    span.name.split(' ').next().unwrap()
}

pub fn is_inferred(span: &Span) -> bool {
    span.attributes.get("tailspan.inferred") == Some(&Value::Bool(true))
}

/// Exports bytes as a file, whatever comes of it.
pub fn export_bytes(bytes: impl AsRef<[u8]>, flags: &[&str]) -> Outcome {
    let scratch = Scratch::new();
    scratch.write("input.jsonl", bytes);
    support::run(scratch.tailspan(["export", "--output", "-", "input.jsonl"]).args(flags))
}

pub fn recorded(recording: &str) -> String {
    std::fs::read_to_string(support::stream(recording)).unwrap()
}

impl Forest {
    /// Panics unless the spans make whole, well-formed traces.
    #[track_caller]
    pub fn new(mut spans: Vec<Span>) -> Self {
        spans.sort_by_key(|span| span.start);
        let forest = Self(spans);
        let faults = forest.faults();
        assert!(faults.is_empty(), "{faults:#?}");
        forest
    }

    #[track_caller]
    pub fn of(input: &Path, flags: &[&str]) -> Self {
        Self::new(support::export(input, flags))
    }

    #[track_caller]
    pub fn of_text(text: &str, flags: &[&str]) -> Self {
        Self::of_output(&export_bytes(text, flags).expect_code(0))
    }

    #[track_caller]
    pub fn of_output(outcome: &Outcome) -> Self {
        Self::new(spans::from_lines(&outcome.stdout))
    }

    /// A recording's stream, then its transcripts.
    pub fn both(recording: &str) -> [Self; 2] {
        [support::stream(recording), support::transcripts(recording)].map(|input| Self::of(&input, &[]))
    }

    pub fn roots(&self) -> Vec<&Span> {
        self.0.iter().filter(|span| span.is_root()).collect()
    }

    #[track_caller]
    pub fn root(&self) -> &Span {
        only(self.roots())
    }

    pub fn subagents(&self) -> Vec<&Span> {
        self.0.iter().filter(|span| kind(span) == AGENT && !span.is_root()).collect()
    }

    #[track_caller]
    pub fn subagent(&self) -> &Span {
        only(self.subagents())
    }

    pub fn all(&self, wanted: &str) -> Vec<&Span> {
        self.0.iter().filter(|span| kind(span) == wanted).collect()
    }

    #[track_caller]
    pub fn call(&self, id: &str) -> &Span {
        only(self.all(TOOL).into_iter().filter(|span| span.text("gen_ai.tool.call.id") == Some(id)).collect())
    }

    /// The one subagent of a call.
    #[track_caller]
    pub fn spawned_by(&self, id: &str) -> &Span {
        only(self.under(self.call(id), AGENT))
    }

    pub fn under(&self, parent: &Span, wanted: &str) -> Vec<&Span> {
        let is_child = |span: &&Span| span.parent.as_ref() == Some(&parent.id) && span.trace == parent.trace;
        self.0.iter().filter(is_child).filter(|span| kind(span) == wanted).collect()
    }

    pub fn parent(&self, child: &Span) -> &Span {
        self.0.iter().find(|span| Some(&span.id) == child.parent.as_ref()).unwrap()
    }

    /// An agent's blocks of one name, with those that went out early.
    pub fn blocks<'a>(&'a self, agent: &'a Span, name: &str) -> Vec<&'a str> {
        self.under(agent, CONTINUED).into_iter().chain([agent]).flat_map(|span| span.blocks(name)).collect()
    }

    /// Each root's agents and calls on one line, as `name:outcome[children]`. An inferred call has a `?`.
    pub fn outline(&self) -> Vec<String> {
        self.roots().into_iter().map(|root| self.outline_of(root)).collect()
    }

    fn outline_of(&self, span: &Span) -> String {
        let below = [AGENT, TOOL].into_iter().flat_map(|kind| self.under(span, kind));
        let children: Vec<String> = below.map(|child| self.outline_of(child)).collect();
        let (name, mark) = (span.name.split_once(' ').unwrap().1, if is_inferred(span) { "?" } else { "" });
        let children = if children.is_empty() { String::new() } else { format!("[{}]", children.join(" ")) };
        format!("{name}{mark}:{}{children}", span.outcome().unwrap())
    }

    fn faults(&self) -> Vec<String> {
        let by_id: BTreeMap<&str, &Span> = self.0.iter().map(|span| (&*span.id, span)).collect();
        let mut faults = Vec::new();
        if by_id.len() != self.0.len() {
            faults.push("a span id is used twice".to_owned());
        }
        if self.0.iter().map(|span| &span.trace).collect::<BTreeSet<_>>().len() != self.roots().len() {
            faults.push("there is not one root to a trace".to_owned());
        }
        for span in &self.0 {
            let parent = span.parent.as_deref().and_then(|id| by_id.get(id)).filter(|it| it.trace == span.trace);
            let broken = rules(span, parent.copied()).into_iter().filter(|(_, holds)| !holds);
            faults.extend(broken.map(|(rule, _)| format!("{} {}: it is not so that {rule}", span.name, span.id)));
        }
        faults
    }
}

fn rules(span: &Span, parent: Option<&Span>) -> [(&'static str, bool); 10] {
    let (own, during) = (kind(span), |time: u64| (span.start..=span.end).contains(&time));
    // What a script ran stands under that script's call.
    let may_hold = |parent: &Span| {
        if kind(parent) == TOOL { matches!(own, AGENT | TOOL) } else { kind(parent) == AGENT && own != AGENT }
    };
    let has_outcome = matches!(own, AGENT | TOOL);
    let mut values = span.attributes.values().chain(span.events.iter().flat_map(|event| event.attributes.values()));
    let error_types = "api_error max_turns max_budget invalid_output tool_error permission_denied incomplete _OTHER";
    [
        ("its parent is of the right kind", parent.map_or(span.is_root() && own == AGENT, may_hold)),
        ("it ends after it starts", span.start <= span.end),
        ("its parent covers it", parent.is_none_or(|it| it.start <= span.start && span.end <= it.end)),
        ("it covers its events", span.events.iter().all(|event| during(event.time))),
        ("it names its operation", span.operation() == own),
        ("it names its conversation", span.text("gen_ai.conversation.id").is_some()),
        (
            "its status agrees with its outcome",
            !has_outcome || span.error.is_some() == matches!(span.outcome().unwrap(), "error" | "incomplete"),
        ),
        (
            "it has an error type just if it failed",
            span.error.is_some()
                == span.text("error.type").is_some_and(|kind| error_types.split(' ').any(|it| it == kind)),
        ),
        (
            "usage is on model calls only",
            own == CHAT || !span.attributes.keys().any(|it| it.starts_with("gen_ai.usage")),
        ),
        ("no value is too long", values.all(|value| value.as_str().is_none_or(|text| text.len() <= 60_000))),
    ]
}

#[track_caller]
pub fn only<T: std::fmt::Debug>(mut items: Vec<T>) -> T {
    assert_eq!(items.len(), 1, "{items:#?}");
    items.remove(0)
}

#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "`{words}` is not in: {text}");
}

/// Checks that `object` has each of the expected attributes. A null stands for one that is absent.
#[track_caller]
pub fn assert_has(attributes: &spans::Attributes, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(attributes.get(key).unwrap_or(&Value::Null), value, "{key} in {attributes:#?}");
    }
}
