//! What the tests of Codex and OpenCode share: a comparison with a recording's truth, and a daemon to follow files.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::daemon::Daemon;
use crate::support::receiver::Receiver;
use crate::support::spans::{Span, by_id};
use crate::support::{Scratch, fixture, wait_until};

pub fn recording(agent: &str, name: &str) -> PathBuf {
    fixture(&format!("agents/recordings/{agent}/{name}"))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The spans of one kind under a span, or the roots, oldest first.
fn under<'a>(spans: &'a [Span], parent: Option<&Span>, operation: &str) -> Vec<&'a Span> {
    let is_child = |span: &&Span| span.parent.as_ref() == parent.map(|parent| &parent.id);
    let mut found: Vec<&Span> = spans.iter().filter(is_child).filter(|span| span.operation() == operation).collect();
    found.sort_by_key(|span| span.start);
    found
}

/// The agents and tools as `name:outcome(children)`, with a string for each run.
pub fn outline(spans: &[Span]) -> Vec<String> {
    fn draw(spans: &[Span], span: &Span) -> String {
        let children = ["invoke_agent", "execute_tool"].into_iter().flat_map(|kind| under(spans, Some(span), kind));
        let children: Vec<String> = children.map(|child| draw(spans, child)).collect();
        let own = format!("{}:{}", span.name.split_once(' ').unwrap().1, span.outcome().unwrap());
        if children.is_empty() { own } else { format!("{own}({})", children.join(" ")) }
    }
    under(spans, None, "invoke_agent").into_iter().map(|root| draw(spans, root)).collect()
}

/// Compares the trace of a log with what the scripted model knows to have happened.
pub fn assert_true(spans: &[Span], recording: &Path) {
    let truth: Value = serde_json::from_slice(&fs::read(recording.join("truth.json")).unwrap()).unwrap();
    let roots = under(spans, None, "invoke_agent");
    assert_eq!(roots.len(), list(&truth["user_prompts"]).len(), "{recording:?}");
    assert_agent(spans, &truth["main"], &roots, &truth["visible"]["transcripts"]);
}

fn assert_agent(spans: &[Span], truth: &Value, turns: &[&Span], hidden: &Value) {
    let below = |kind| turns.iter().flat_map(|turn| under(spans, Some(turn), kind)).collect::<Vec<_>>();
    let is_hidden = |key: &str, id: &Value| list(&hidden[key]).contains(id);
    assert_eq!(turns.last().unwrap().outcome(), truth["outcome"].as_str(), "{}", truth["id"]);
    for kind in ["thinking", "text"] {
        let due = list(&truth[kind]).iter().filter(|block| !is_hidden("missing_blocks", block));
        let found: Vec<&str> = turns.iter().flat_map(|turn| turn.blocks(kind)).collect();
        assert_eq!(found, due.map(|block| block.as_str().unwrap()).collect::<Vec<_>>());
    }
    let is_counted =
        |call: &&Value| !call["message_id"].is_null() && !is_hidden("missing_message_ids", &call["message_id"]);
    let due = list(&truth["model_calls"]).iter().filter(is_counted).map(|call| {
        let count = |key: &str| call["usage"][key].as_u64().unwrap();
        let cached = count("cache_read_input_tokens") + count("cache_creation_input_tokens");
        (count("input_tokens") + cached, count("output_tokens"))
    });
    let counts = |chat: &&Span| chat.number("gen_ai.usage.input_tokens").zip(chat.number("gen_ai.usage.output_tokens"));
    assert_eq!(below("chat").iter().filter_map(counts).collect::<Vec<_>>(), due.collect::<Vec<_>>());

    let (tools, calls) = (below("execute_tool"), list(&truth["tool_calls"]));
    let span_of =
        |call: &Value| *tools.iter().find(|tool| tool.text("gen_ai.tool.call.id") == call["id"].as_str()).unwrap();
    assert_eq!(tools.len(), calls.len());
    for call in calls {
        let inner = under(spans, Some(span_of(call)), "execute_tool");
        assert_eq!(inner.len(), list(&call["inner"]).len(), "{call}");
        for (call, tool) in [(call, span_of(call))].into_iter().chain(list(&call["inner"]).iter().zip(inner)) {
            assert_eq!(tool.text("gen_ai.tool.name"), call["name"].as_str());
            let failed = call["is_error"] == true || call["subagent"]["outcome"] == "error";
            assert_eq!(tool.outcome() == Some("error"), failed, "{tool:#?}");
        }
        if call["subagent"].is_object() {
            let callers = calls.iter().filter(|other| other["id"] == call["id"] || other["resumes"] == call["id"]);
            let turns: Vec<&Span> =
                callers.flat_map(|call| under(spans, Some(span_of(call)), "invoke_agent")).collect();
            assert_eq!(turns[0].text("tailspan.agent.id"), call["subagent"]["id"].as_str());
            assert_agent(spans, &call["subagent"], &turns, hidden);
        }
    }
}

/// A folder `logs`, a state directory and a receiver.
pub struct Site {
    pub scratch: Scratch,
    pub receiver: Receiver,
}

impl Site {
    pub fn new() -> Self {
        let site = Self { scratch: Scratch::new(), receiver: Receiver::start() };
        fs::create_dir(site.scratch.path("logs")).unwrap();
        site
    }

    pub fn watch(&self, path: &str, flags: &[&str]) -> Daemon {
        let mut command = self.scratch.tailspan(["watch", path, "--state-dir", "state", "--since", "100years"]);
        Daemon::start(command.args(["--endpoint", &self.receiver.url()]).args(flags))
    }

    pub fn wait_for_runs(&self, count: usize) {
        let runs = || by_id(self.receiver.spans()).values().filter(|span| span.is_root()).count();
        wait_until(&format!("{count} runs are received"), || runs() >= count);
    }

    /// Reads what is left and ends what is open.
    pub fn finish(&self, path: &str) -> Vec<Span> {
        self.watch(path, &["--close-on-exit", "--shutdown-timeout", "1m"]).stop();
        self.receiver.spans()
    }
}
