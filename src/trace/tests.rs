//! Short scenes of events, for what no single format shows.

use super::{Moment, Output, Span, SpanKind, TimeSource, Tree};
use crate::model::attribute::{Attribute, Value};
use crate::model::content::{Kind, Policy};
use crate::model::event::{Ending, ErrorType, Event, ModelCall, NodeId, Usage, Voice};
use crate::model::time::Time;

const MAIN: NodeId = NodeId(1);

/// A tree with one open run. Each event comes a second after the one before.
struct Scene {
    tree: Tree,
    out: Output,
    seconds: u64,
}

impl Scene {
    fn new() -> Self {
        let mut scene = Self { tree: Tree::new("test", "conversation".into()), out: Output::default(), seconds: 0 };
        scene.start_run(MAIN);
        scene
    }

    fn play(&mut self, event: Event) {
        self.seconds += 1;
        let moment = Moment { time: Time(self.seconds * 1_000_000_000), source: TimeSource::Recorded };
        self.tree.apply(moment, event, &mut self.out);
    }

    fn start_run(&mut self, agent: NodeId) {
        self.play(Event::RunStarted { agent, name: "main".into(), seed: None, mid_run: false });
    }

    fn call(&mut self, call: u64, agent: NodeId, tool: &str) -> NodeId {
        self.play(Event::CallStarted { call: NodeId(call), agent, tool: tool.into(), id: None });
        NodeId(call)
    }

    fn reply(&mut self, agent: NodeId, key: &str, input: u64, output: Option<u64>) {
        let usage = Usage { input: Some(input), output, ..Usage::default() };
        self.play(Event::ModelCall { agent, call: ModelCall { key: Some(key.into()), usage, ..ModelCall::default() } });
    }

    fn finish(&mut self, node: NodeId, ending: Ending) {
        self.play(Event::Active { node });
        self.play(Event::OutcomeSet { node, ending: Some(ending) });
        self.play(Event::Ended { node });
    }

    fn span(&self, subject: &str) -> &Span {
        self.out.spans.iter().find(|span| &*span.subject == subject).expect(subject)
    }

    /// The input and output tokens of each model call.
    fn counts(&self) -> Vec<(Option<u64>, Option<u64>)> {
        let chats = self.out.spans.iter().filter(|span| span.kind == SpanKind::Chat).map(|span| &span.attributes);
        chats.map(|chat| (chat.count(Attribute::InputTokens), chat.count(Attribute::OutputTokens))).collect()
    }
}

#[test]
fn model_calls_whose_lines_alternate_are_counted_once() {
    let mut scene = Scene::new();
    scene.reply(MAIN, "a", 100, None);
    scene.reply(MAIN, "b", 200, Some(20));
    scene.reply(MAIN, "a", 100, Some(10));
    scene.finish(MAIN, Ending::Ok);
    assert_eq!(scene.counts(), [(Some(200), Some(20)), (Some(100), Some(10))]);
    assert_eq!(scene.span("main").attributes.count(Attribute::TotalOutputTokens), Some(30));
}

#[test]
fn a_line_of_a_sent_model_call_adds_only_what_is_new() {
    let mut scene = Scene::new();
    for output in [10, 10, 25, 25] {
        scene.reply(MAIN, "a", 100, Some(output));
        scene.play(Event::ModelCallEnded { agent: MAIN, ending: Ending::Ok });
    }
    scene.finish(MAIN, Ending::Ok);
    let next = NodeId(2);
    scene.start_run(next);
    scene.reply(next, "a", 100, Some(25));
    scene.play(Event::ModelCallEnded { agent: next, ending: Ending::Ok });
    // The same key with another input is another call.
    scene.reply(next, "a", 300, Some(5));
    scene.finish(next, Ending::Ok);
    assert_eq!(scene.counts(), [(Some(100), Some(10)), (Some(0), Some(15)), (Some(300), Some(5))]);
}

#[test]
fn late_counts_leave_the_end_alone_and_stated_costs_add_up() {
    let mut scene = Scene::new();
    for (key, cost) in [("a", 0.25), ("b", 0.5)] {
        scene.reply(MAIN, key, 1, None);
        let call = ModelCall { key: Some(key.into()), cost: Some(cost), late: true, ..ModelCall::default() };
        scene.play(Event::ModelCall { agent: MAIN, call });
        scene.play(Event::ModelCallEnded { agent: MAIN, ending: Ending::Ok });
    }
    assert_eq!(scene.out.spans[0].end, Time(2_000_000_000));
    scene.finish(MAIN, Ending::Ok);
    assert_eq!(scene.span("main").attributes.get(Attribute::Cost), Some(&Value::Float(0.75)));
}

#[test]
fn a_call_inside_a_call_has_its_own_outcome_and_can_outlive_it() {
    let mut scene = Scene::new();
    let script = scene.call(2, MAIN, "script");
    let command = scene.call(3, script, "command");
    scene.play(Event::Backgrounded { agent: command });
    scene.finish(script, Ending::Ok);
    scene.finish(command, Ending::Error(ErrorType::Tool, None));
    let (script, command) = (scene.span("script"), scene.span("command"));
    assert_eq!((command.parent, command.end), (Some(script.id), script.end));
    assert_eq!((script.ending.outcome(), command.ending.outcome()), ("ok", "error"));
}

#[test]
fn an_unknown_outcome_fails_nothing() {
    let mut scene = Scene::new();
    let (call, agent) = (scene.call(2, MAIN, "spawn"), NodeId(3));
    scene.play(Event::SubagentStarted { agent, call, name: "helper".into(), sole: true });
    scene.call(4, agent, "open");
    scene.play(Event::OutcomeSet { node: agent, ending: Some(Ending::Unknown) });
    scene.finish(call, Ending::Ok);
    scene.finish(MAIN, Ending::Ok);
    let outcomes = ["open", "helper", "spawn", "main"].map(|subject| scene.span(subject).ending.outcome());
    assert_eq!(outcomes, ["unknown", "unknown", "ok", "ok"]);
    assert_eq!(scene.span("main").attributes.count(Attribute::FailedSubagents), Some(0));
}

#[test]
fn a_preview_calls_open_spans_running() {
    let mut scene = Scene::new();
    scene.call(2, MAIN, "open");
    let endings: Vec<Ending> = scene.tree.preview(&scene.out.prices).into_iter().map(|span| span.ending).collect();
    assert_eq!(endings, [Ending::Running, Ending::Running]);
}

#[test]
fn the_call_that_started_a_subagent_does_not_wait_for_all_its_work() {
    let mut scene = Scene::new();
    let usage = Usage { input: Some(1), output: Some(200), ..Usage::default() };
    let call = ModelCall { key: Some("a".into()), finish_reason: Some("tool_use".into()), usage, ..Default::default() };
    scene.play(Event::ModelCall { agent: MAIN, call });
    let (call, agent) = (scene.call(2, MAIN, "spawn"), NodeId(3));
    scene.play(Event::SubagentStarted { agent, call, name: "helper".into(), sole: true });
    scene.reply(agent, "b", 2, None);
    assert_eq!(scene.counts(), [], "the rest of the reply may still come");
    scene.seconds += 30;
    scene.reply(agent, "b", 2, None);
    assert_eq!(scene.counts(), [(Some(1), Some(200))]);
}

#[test]
fn a_reply_of_any_size_is_valid_json_that_fits_in_a_value() {
    for (blocks, calls) in [(3, 1), (0, 2_000)] {
        let (mut scene, policy) = (Scene::new(), Policy::default());
        scene.reply(MAIN, "a", 1, None);
        for _ in 0..blocks {
            let content = policy.text(Kind::Thinking, &"é\"\n".repeat(20_000));
            scene.play(Event::ContentBlock { agent: MAIN, voice: Voice::Thinking, content, response: None });
        }
        for call in 0..calls {
            let (node, value) = (scene.call(2 + call, MAIN, "script"), policy.text(Kind::ToolInput, "ls {").unwrap());
            scene.play(Event::Described { node, attribute: Attribute::Arguments, value: value.into() });
        }
        scene.play(Event::ModelCallEnded { agent: MAIN, ending: Ending::Ok });
        let reply = scene.out.spans[0].attributes.get(Attribute::OutputMessages).and_then(Value::as_text).unwrap();
        assert!(reply.as_str().len() <= 60_000 && reply.full_length().is_some());
        let messages: serde_json::Value = serde_json::from_str(reply.as_str()).unwrap();
        assert_eq!(messages[0]["parts"][blocks]["name"], "script");
    }
}
