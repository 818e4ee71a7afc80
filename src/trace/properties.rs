//! Random agent trees, written as a stream, through the reader and the tree.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::{EventName, Output, Span, SpanKind, Stamp, Timeline, Tree, id};
use crate::agents::{self, Context, Decoder, Emitter, Timeout};
use crate::model::attribute::Attribute;
use crate::model::content::Policy;
use crate::model::event::Ending;
use crate::model::time::Time;

#[derive(Clone, Debug)]
struct Script {
    steps: Vec<Action>,
    fails: bool,
}

#[derive(Clone, Debug)]
enum Action {
    Think,
    Say,
    Tool {
        fails: bool,
    },
    /// Subagents that run side by side, each in the background or not.
    Delegate(Vec<(Script, bool)>),
}

fn script() -> impl Strategy<Value = Script> {
    let plain =
        || prop_oneof![Just(Action::Think), Just(Action::Say), any::<bool>().prop_map(|fails| Action::Tool { fails })];
    let of = |action: BoxedStrategy<Action>| {
        (prop::collection::vec(action, 1..5), prop::bool::weighted(0.2))
            .prop_map(|(steps, fails)| Script { steps, fails })
    };
    of(plain().boxed()).prop_recursive(5, 40, 3, move |inner| {
        let delegate = prop::collection::vec((inner, any::<bool>()), 1..3).prop_map(Action::Delegate);
        of(prop_oneof![plain(), delegate].boxed())
    })
}

/// A line, and what a trace must show once it has been read.
#[derive(Clone, Debug)]
struct Line {
    json: Value,
    fact: Option<Fact>,
}

#[derive(Clone, Debug)]
enum Fact {
    /// `under` is the call that started the agent; `None` for the main agent.
    Block {
        under: Option<String>,
        words: String,
    },
    Call {
        under: Option<String>,
        id: String,
    },
    Ended {
        call: String,
        failed: bool,
    },
}

struct Writer {
    random: Rng,
    names: u32,
}

impl Writer {
    fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    /// Merges at random, keeping the order within each.
    fn interleave(&mut self, mut strands: Vec<Vec<Line>>) -> Vec<Line> {
        let mut merged = Vec::new();
        loop {
            strands.retain(|strand| !strand.is_empty());
            let Some(strand) = self.random.choice(strands.iter_mut()) else { return merged };
            merged.push(strand.remove(0));
        }
    }

    fn block(&mut self, under: &Option<String>, block: Value, fact: Fact) -> Line {
        let message =
            json!({ "id": self.name("msg"), "model": "m", "content": [block], "usage": { "input_tokens": 1 } });
        Line { json: json!({ "type": "assistant", "parent_tool_use_id": under, "message": message }), fact: Some(fact) }
    }

    fn call(&mut self, under: &Option<String>, tool: &str) -> (String, Line) {
        let id = self.name("call");
        let block = json!({ "type": "tool_use", "id": id, "name": tool, "input": { "prompt": "go" } });
        (id.clone(), self.block(under, block, Fact::Call { under: under.clone(), id }))
    }

    /// The agent's own lines, and those of its background subagents that come after its end.
    fn agent(&mut self, steps: &[Action], under: &Option<String>) -> (Vec<Line>, Vec<Line>) {
        let Some((step, later)) = steps.split_first() else { return Default::default() };
        let result = |id: &str, failed: bool, status: &str| {
            let content = json!([{ "type": "tool_result", "tool_use_id": id, "is_error": failed, "content": "done" }]);
            let json = json!({ "type": "user", "parent_tool_use_id": under, "message": { "content": content }, "tool_use_result": { "status": status } });
            Line { json, fact: None }
        };
        let (mut lines, mut background) = (Vec::new(), Vec::new());
        match step {
            Action::Think | Action::Say => {
                let (kind, words) =
                    (if matches!(step, Action::Think) { "thinking" } else { "text" }, self.name("words"));
                lines.push(self.block(
                    under,
                    json!({ "type": kind, kind: words }),
                    Fact::Block { under: under.clone(), words },
                ));
            }
            Action::Tool { fails } => {
                let (id, call) = self.call(under, "Bash");
                lines.extend([call, result(&id, *fails, "")]);
            }
            Action::Delegate(subagents) => {
                let mut strands = Vec::new();
                for (script, in_background) in subagents {
                    let (id, call) = self.call(under, "Agent");
                    let task = |subtype: &str, status: &str| {
                        json!({ "type": "system", "subtype": subtype, "task_id": format!("agent-{id}"), "tool_use_id": id,
                            "task_type": "local_agent", "is_backgrounded": in_background, "status": status })
                    };
                    lines.extend([call, Line { json: task("task_started", ""), fact: None }]);
                    let (mut own, outliving) = self.agent(&script.steps, &Some(id.clone()));
                    let fact = Some(Fact::Ended { call: id.clone(), failed: script.fails });
                    own.push(Line {
                        json: task("task_notification", if script.fails { "failed" } else { "completed" }),
                        fact,
                    });
                    if *in_background {
                        lines.push(result(&id, false, "async_launched"));
                        background.push([own, outliving].concat());
                    } else {
                        own.push(result(&id, false, "completed"));
                        strands.push(own);
                        background.push(outliving);
                    }
                }
                lines.extend(self.interleave(strands));
            }
        }
        let (rest, outliving) = self.agent(later, under);
        let mut background = self.interleave(background);
        let late = background.split_off(self.random.usize(..=background.len()));
        lines.extend(self.interleave(vec![rest, background]));
        (lines, self.interleave(vec![late, outliving]))
    }
}

fn stream(script: &Script, seed: u64) -> Vec<Line> {
    let (own, outliving) = Writer { random: Rng::with_seed(seed), names: 0 }.agent(&script.steps, &None);
    let bare = |json| vec![Line { json, fact: None }];
    let (init, result) =
        (json!({ "type": "system", "subtype": "init" }), json!({ "type": "result", "is_error": script.fails }));
    [bare(init), own, bare(result), outliving].concat()
}

/// With `restart_at`, the open state goes through its saved form before that line.
fn trace(lines: &[Line], restart_at: Option<usize>) -> Vec<Span> {
    let format = agents::format("claude-stream").unwrap();
    let (mut reader, mut timeline) = ((format.new_reader)(), Timeline::default());
    let (mut tree, mut out) = (Tree::new("claude-stream", "session".into()), Output::default());
    let (policy, mut events, mut advice) = (Policy::default(), Vec::new(), Vec::new());
    for index in 0..=lines.len() {
        if restart_at == Some(index) {
            let saved = serde_json::to_string(&(&timeline, &tree)).unwrap();
            let contents: Vec<_> =
                tree.contents.unsaved().map(|(node, items)| (node, postcard::to_stdvec(items).unwrap())).collect();
            reader = (format.restore_reader)(reader.save().unwrap().get(), format.reader_version).unwrap();
            (timeline, tree) = serde_json::from_str::<(Timeline, Tree)>(&saved).unwrap();
            contents
                .iter()
                .for_each(|(node, items)| tree.contents.restore(*node, postcard::from_bytes(items).unwrap()));
        }
        let mut emitter =
            Emitter { policy: &policy, events: &mut events, advice: &mut advice, unknown_blocks: &mut Vec::new() };
        let context = Context { conversation: "session", ..Context::without_line(&()) };
        match lines.get(index).map(|line| line.json.to_string()) {
            Some(json) => {
                let batch = Decoder { format: Some(format), at_end: true, ..Decoder::default() }.decode(json.into(), 0);
                batch.records().next().unwrap().record().offer(&mut *reader, &context, &mut emitter);
            }
            None => reader.handle_timeout(Timeout::Final, &context, &mut emitter),
        }
        let stamp = Stamp { recorded: Some(Time(1_000 + index as u64)), ..Stamp::default() };
        timeline.admit(stamp, &mut events, |moment, event| tree.apply(moment, event, &mut out));
    }
    assert_eq!(tree.open_runs(), 0);
    assert_eq!(tree.contents.unsaved().count(), 0, "content was left behind");
    out.spans
}

/// One root for each trace, no orphan, the right kinds under each other, and parents that cover their children.
fn assert_whole(spans: &[Span]) {
    let by_id: BTreeMap<u64, (usize, &Span)> =
        spans.iter().enumerate().map(|(place, span)| (span.id, (place, span))).collect();
    assert_eq!(by_id.len(), spans.len(), "a span id repeats");
    let traces: BTreeSet<u128> = spans.iter().map(|span| span.trace).collect();
    assert_eq!(spans.iter().filter(|span| span.is_root()).count(), traces.len());
    for (place, span) in spans.iter().enumerate() {
        assert!(
            span.start <= span.end && span.events.iter().all(|event| (span.start..=span.end).contains(&event.time))
        );
        let Some(parent) = span.parent else { continue };
        let (parent_place, parent) = by_id.get(&parent).expect("an orphan");
        assert!(place < *parent_place && parent.trace == span.trace);
        assert_eq!(parent.kind, if span.kind == SpanKind::Agent { SpanKind::Tool } else { SpanKind::Agent });
        assert!(parent.start <= span.start && span.end <= parent.end);
    }
}

/// The words of the script's blocks, in the order of the span's events.
fn words(span: &Span) -> Vec<&str> {
    let blocks = span.events.iter().filter(|event| matches!(event.name, EventName::Thinking | EventName::Text));
    blocks
        .filter_map(|event| event.attributes.text(Attribute::Content))
        .filter(|words| words.starts_with("words"))
        .collect()
}

fn scripted_words(lines: &[Line], wanted: impl Fn(&Option<String>) -> bool) -> Vec<&str> {
    let facts = lines.iter().filter_map(|line| line.fact.as_ref());
    facts
        .filter_map(
            |fact| if let Fact::Block { under, words } = fact { wanted(under).then_some(&**words) } else { None },
        )
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_stream_cut_off_at_any_line_gives_a_whole_and_true_tree(script in script(), seed: u64) {
        let all = stream(&script, seed);
        // Every cut of a short stream, and an even sample of a long one's.
        for cut in (1..=all.len()).rev().step_by(all.len() / 25 + 1) {
            let (lines, spans) = (&all[..cut], trace(&all[..cut], None));
            assert_whole(&spans);
            let agent = |under: Option<&str>| {
                let mut found = spans.iter().filter(|span| span.kind == SpanKind::Agent && span.call_id.as_deref() == under);
                found.next().filter(|_| found.next().is_none()).expect("exactly one agent")
            };
            let mut ended = BTreeSet::new();
            for fact in lines.iter().filter_map(|line| line.fact.as_ref()) {
                match fact {
                    Fact::Block { under, .. } => assert_eq!(words(agent(under.as_deref())), scripted_words(lines, |other| other == under)),
                    Fact::Call { under, id } => {
                        let call = spans.iter().find(|span| span.attributes.text(Attribute::CallId) == Some(id)).expect("a lost call");
                        assert_eq!(call.parent, Some(agent(under.as_deref()).id));
                    }
                    Fact::Ended { call, failed } => {
                        assert_eq!(agent(Some(call)).ending.outcome(), if *failed { "error" } else { "ok" });
                        ended.insert(agent(Some(call)).id);
                    }
                }
            }
            for cut_off in spans.iter().filter(|span| span.is_subagent() && !ended.contains(&span.id)) {
                assert_eq!(cut_off.ending, Ending::Incomplete);
                assert!(agent(None).ending.is_failure());
            }
            if cut == all.len() {
                assert_eq!(agent(None).ending.outcome(), if script.fails { "error" } else { "ok" });
            }
        }
    }

    #[test]
    fn a_restart_at_any_line_changes_no_span(script in script(), seed: u64, at: prop::sample::Index) {
        let lines = stream(&script, seed);
        prop_assert_eq!(trace(&lines, Some(at.index(lines.len()))), trace(&lines, None));
    }

    #[test]
    fn lines_that_are_missing_or_out_of_order_cost_no_other_block(script in script(), seed: u64) {
        let (mut lines, mut random) = (stream(&script, seed), Rng::with_seed(seed));
        lines.retain(|_| random.u8(..8) > 0);
        for _ in 0..lines.len() / 8 {
            let (from, to) = (random.usize(..lines.len()), random.usize(..lines.len()));
            lines.swap(from, to);
        }
        let spans = trace(&lines, None);
        assert_whole(&spans);
        let (mut got, mut due): (Vec<&str>, _) = (spans.iter().flat_map(words).collect(), scripted_words(&lines, |_| true));
        got.sort_unstable();
        due.sort_unstable();
        prop_assert_eq!(got, due);
    }
}

/// Backends drop a resent span only if a later version gives it the same id.
#[test]
fn the_id_hashes_are_pinned() {
    let trace = id::trace("claude-stream", "first-line");
    assert_eq!(
        format!("{trace:032x} {:016x}", id::span(trace, 7, SpanKind::Tool, "call_0", 2)),
        "28ae06c42d88f2b5d2133ca2357162d5 67f7c0541648a059"
    );
}
