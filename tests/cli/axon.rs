//! Axon's documented thread entries, and the session logs of its runtime.

use serde_json::{Value, json};

use crate::forest::{CHAT, Forest, TOOL, assert_has, assert_says, export_bytes, only};
use crate::script::{jsonl, merged, nanos};
use crate::support::{Scratch, fixture, spans};
use crate::truth::Truth;

/// Its millisecond, type and body.
type Entry = (u64, &'static str, Value);

fn time(millisecond: u64, sequence: u64) -> Value {
    json!({"ms": nanos(0) / 1_000_000 + millisecond, "seq": sequence})
}

fn thread(entries: impl IntoIterator<Item = Entry>) -> String {
    jsonl((0..).zip(entries).map(|(seq, (ms, kind, payload))| {
        json!({"id": format!("e{seq}"), "type": kind, "time": time(ms, seq), "threadId": "t1", "payload": payload})
    }))
}

fn v1(session: &str, entries: impl IntoIterator<Item = Entry>) -> String {
    jsonl((0..).zip(entries).map(|(seq, (ms, kind, data))| {
        let context = json!({"agentId": "shop", "sessionId": session});
        json!({"id": format!("e{seq}"), "type": kind, "time": time(ms, seq), "context": context, "data": data})
    }))
}

fn v2(header: Value, entries: impl IntoIterator<Item = Entry>) -> String {
    let header = merged(json!({"type": "session:header", "version": 2, "agentId": null, "sessionId": "s1"}), header);
    let line = |(seq, (ms, kind, data)): (u64, Entry)| json!({"type": kind, "time": time(ms, seq), "data": data});
    jsonl([header].into_iter().chain((0..).zip(entries).map(line)))
}

#[test]
fn documented_threads_give_what_happened() {
    for name in ["error", "nested", "parallel", "request", "stream"] {
        let forest = Forest::of(&fixture(&format!("axon/{name}.jsonl")), &[]);
        Truth::load(&fixture(&format!("axon/{name}.truth.json"))).check(&forest, "thread");
        assert_has(&forest.root().attributes, json!({"tailspan.format": "axon-thread", "gen_ai.agent.name": "axon"}));
    }
}

#[test]
fn a_thread_that_is_cut_off_at_any_line_gives_a_whole_incomplete_trace() {
    let whole = std::fs::read_to_string(fixture("axon/nested.jsonl")).unwrap();
    let lines: Vec<&str> = whole.split_inclusive('\n').collect();
    let end = lines.iter().rposition(|line| line.contains("pathway:complete")).unwrap();
    for length in 3..=end {
        assert_eq!(Forest::of_text(&lines[..length].concat(), &[]).root().outcome(), Some("incomplete"), "{length}");
    }
}

fn turn_with_open_subagent(end: Entry) -> Forest {
    let entries = [
        (0, "user:message", json!({"content": "Go"})),
        (1, "pathway:start", json!({})),
        (2, "capsule:stdin", json!({"commandId": "c", "lang": "ts", "code": "ask()"})),
        (3, "subagent:start", json!({"id": "s", "commandId": "c", "prompt": "Look", "mode": "request"})),
        end,
    ];
    Forest::of_text(&thread(entries), &[])
}

#[test]
fn an_abort_is_an_interruption() {
    let outline = turn_with_open_subagent((9, "pathway:abort", json!({}))).outline();
    assert_eq!(outline, ["axon:interrupted[ts:interrupted[subagent:interrupted]]"]);
}

#[test]
fn a_handler_that_throws_fails_its_run() {
    let forest = turn_with_open_subagent((9, "pathway:error", json!({"error": "no route"})));
    assert_eq!((forest.root().error.as_deref(), forest.subagent().outcome()), (Some("no route"), Some("incomplete")));
}

#[test]
fn deltas_count_only_where_their_block_never_comes() {
    let words = |text: &str| json!({"content": text});
    let entries = [
        (0, "pathway:start", json!({})),
        (1, "axon:agent:thinking:delta", words("Let me ")),
        (2, "axon:agent:thinking", words("Let me see")),
        (3, "axon:agent:message:delta", words("It is ")),
        (4, "axon:agent:message:delta", words("sk-ant-api03-")),
        (5, "axon:agent:message:delta", words("abcdefghijklmnop")),
    ];
    let forest = Forest::of_text(&thread(entries), &[]);
    assert_eq!(["thinking", "text"].map(|name| forest.root().blocks(name)), [["Let me see"], ["It is [REDACTED]"]]);
}

#[test]
fn a_command_fails_whether_its_error_comes_before_or_after_its_calls() {
    let calls = (3, "capsule:calls", json!({"commandId": "c", "calls": []}));
    let error = (3, "axon:agent:error", json!({"kind": "capsule:error", "commandId": "c", "message": "boom"}));
    for ending in [[calls.clone(), error.clone()], [error, calls]] {
        let start = [(0, "pathway:start", json!({})), (1, "capsule:stdin", json!({"commandId": "c", "lang": "shell"}))];
        let entries = start.into_iter().chain(ending).chain([(4, "pathway:complete", json!({}))]);
        let forest = Forest::of_text(&thread(entries), &[]);
        assert_eq!(forest.outline(), ["axon:ok[shell:error]"]);
        assert_eq!(forest.call("c").error.as_deref(), Some("boom"));
    }
}

#[test]
fn entries_are_unwrapped_to_any_depth_within_the_limit() {
    let nested = |depth: usize| {
        let opening = r#"{"id":"s","commandId":"c","entry":{"type":"subagent:entry","payload":"#.repeat(depth - 1);
        let core = r#"{"id":"s","commandId":"c","entry":{"type":"axon:agent:message","payload":{"content":"Deep"}}}"#;
        let entries =
            [(0, "pathway:start", json!({})), (1, "subagent:entry", json!("BODY")), (2, "pathway:complete", json!({}))];
        thread(entries).replace("\"BODY\"", &format!("{opening}{core}{}", "}}".repeat(depth - 1)))
    };
    let forest = Forest::of_text(&nested(100), &[]);
    let speaker = only(forest.subagents().into_iter().filter(|agent| agent.blocks("text") == ["Deep"]).collect());
    assert_eq!(speaker.number("tailspan.agent.depth"), Some(100));

    let too_deep = export_bytes(nested(1_001), &[]).expect_code(0);
    assert_says(&too_deep.stderr, "input.jsonl:2: skipped this line: its subagent is nested deeper than the limit");
    assert_eq!(Forest::of_output(&too_deep).outline(), ["axon:ok"]);
}

fn request(at: u64, prompt: &str) -> Entry {
    (at, "capsule:fn:start", json!({"commandId": "c", "fn": "subagents.request", "args": [prompt]}))
}

fn answered(at: u64, took: f64, answer: &str) -> Entry {
    let data = json!({"commandId": "c", "fn": "subagents.request", "durationMs": took, "result": answer});
    (at, "capsule:fn:complete", data)
}

fn failed(at: u64, took: f64) -> Entry {
    let error = json!({"message": "refused", "stack": "at /srv/shop/agent.ts"});
    (at, "capsule:fn:failed", json!({"commandId": "c", "fn": "subagents.request", "durationMs": took, "error": error}))
}

/// A turn up to the start of its one command.
fn opening() -> Vec<Entry> {
    let meta = json!({"model": "m1", "tokens": {"in": 70, "out": 7}, "cost": {"total": 0.25}});
    let chunk = |text: &str, last: bool| json!({"content": text, "chunk": {"of": "k", "final": last}});
    vec![
        (0, "cognet:stimulus:text", json!({"content": "Count the stock"})),
        (1, "kernel:run:start", json!({})),
        (2, "kernel:engine:start", json!({"provider": "mock"})),
        (3, "cognet:output:text", chunk("I will ", false)),
        (4, "cognet:output:text", chunk("ask", false)),
        (5, "cognet:output:text", chunk("", true)),
        (6, "kernel:engine:complete", json!({"text": "<text>I will ask</text>", "thinking": "Delegate", "meta": meta})),
        (7, "cognet:action:typescript", json!({"id": "c", "content": "await ask()"})),
        (8, "capsule:cmd:start", json!({"id": "c"})),
    ]
}

fn turn(work: impl IntoIterator<Item = Entry>) -> Vec<Entry> {
    let closing =
        [(900, "cognet:action:result", json!({"for": "c", "ok": true})), (901, "kernel:run:complete", json!({}))];
    opening().into_iter().chain(work).chain(closing).collect()
}

#[test]
fn each_dialect_of_the_log_gives_the_same_trace() {
    let entries = turn([request(10, "Count apples"), answered(50, 40.2, "Five")]);
    let second = v2(json!({}), entries.clone());
    for log in [v1("s1", entries), second.replace("capsule:", "process:"), second] {
        let forest = Forest::of_text(&log, &[]);
        assert_eq!(forest.outline(), ["axon:ok[typescript:ok[subagent:ok]]"]);
        let said = ["prompt", "thinking", "text"].map(|name| forest.root().blocks(name));
        assert_eq!(said, [["Count the stock"], ["Delegate"], ["I will ask"]]);
        let expected = json!({"tailspan.format": "axon-log", "gen_ai.conversation.id": "s1"});
        assert_has(&forest.root().attributes, expected);
        let usage =
            json!({"gen_ai.response.model": "m1", "gen_ai.usage.input_tokens": 70, "gen_ai.usage.output_tokens": 7});
        assert_has(&only(forest.all(CHAT)).attributes, usage);
        let agent = forest.spawned_by("c");
        assert_eq!([agent.blocks("prompt"), agent.blocks("text")], [["Count apples"], ["Five"]]);
        assert_eq!((agent.start - nanos(0), agent.end - nanos(0)), (10_000_000, 50_000_000));
    }
}

#[test]
fn a_run_has_totals_only_if_no_subagent_spent_more_in_another_file() {
    let totals = |work: Vec<Entry>| {
        let forest = Forest::of_text(&v1("s1", turn(work)), &[]);
        json!(["tailspan.usage.input_tokens", "tailspan.cost.usd"].map(|key| forest.root().attributes.get(key)))
    };
    assert_eq!(totals(vec![]), json!([70, 0.25]));
    assert_eq!(totals(vec![request(10, "Count"), answered(50, 40.0, "Five")]), json!([null, null]));
}

#[test]
fn a_prompt_goes_with_an_outcome_only_where_the_times_settle_it() {
    let pairs = |second_start: u64| {
        let took = (300 - second_start) as f64;
        let work =
            [request(10, "North"), request(second_start, "South"), failed(300, took), answered(400, 390.0, "Cold")];
        let forest = Forest::of_text(&v1("s1", turn(work)), &[]);
        assert_eq!(forest.outline(), ["axon:ok[typescript:ok[subagent:ok subagent:error]]"]);
        json!(forest.subagents().iter().map(|agent| (agent.blocks("prompt"), &agent.error)).collect::<Vec<_>>())
    };
    assert_eq!(pairs(100), json!([[["North"], null], [["South"], "refused"]]));
    assert_eq!(pairs(11), json!([[[], null], [[], "refused"]]));
}

#[test]
fn a_subagent_that_fails_after_an_interrupt_was_interrupted() {
    let rest = [
        request(10, "Count"),
        (20, "capsule:cmd:interrupt:requested", json!({"id": "c"})),
        failed(21, 11.0),
        (22, "cognet:action:result", json!({"for": "c", "ok": false, "error": {"kind": "interrupt"}})),
        (23, "kernel:run:interrupted", json!({"reason": "user"})),
    ];
    let outline = Forest::of_text(&v1("s1", opening().into_iter().chain(rest)), &[]).outline();
    assert_eq!(outline, ["axon:interrupted[typescript:interrupted[subagent:interrupted]]"]);
}

#[test]
fn a_run_fails_with_the_fault_of_its_model() {
    let fault = json!({"fault": {"message": "slow down", "status": 429, "model": "m1"}, "attempt": 1});
    let rest = [
        (3, "kernel:engine:retry", fault.clone()),
        (4, "kernel:engine:failed", fault),
        (5, "axon:error", json!({"error": {"message": "the run failed"}})),
        (6, "kernel:run:failed", json!({})),
    ];
    let forest = Forest::of_text(&v1("s1", opening().into_iter().take(3).chain(rest)), &[]);
    for span in [forest.root(), only(forest.all(CHAT))] {
        assert_eq!((span.error.as_deref(), span.text("error.type")), (Some("slow down"), Some("api_error")));
    }
    assert_has(&forest.root().events[1].attributes, json!({"error_status": 429}));
}

#[test]
fn the_file_of_a_child_is_a_trace_of_its_own() {
    let scratch = Scratch::new();
    scratch.write("sessions/s1.jsonl", v1("s1", opening().into_iter().chain([request(10, "Count")])));
    scratch.write("sessions/s2.jsonl", v1("s2", turn([]).into_iter().map(|(ms, kind, data)| (ms + 20, kind, data))));
    scratch.write("sessions/chronicle.jsonl", "{\"event\":\"open\",\"sessionId\":\"s1\"}\n");
    let outline = Forest::of(&scratch.path("sessions"), &[]).outline();
    assert_eq!(outline, ["axon:incomplete[typescript:incomplete[subagent:incomplete]]", "axon:ok[typescript:ok]"]);
}

#[test]
fn the_events_that_a_fork_copied_are_skipped() {
    let later = turn([]).into_iter().map(|(ms, kind, data)| (ms + 5_000, kind, data));
    let header = json!({"sessionId": "s2", "forkedFrom": {"sessionId": "s1", "at": crate::script::timestamp(2)}});
    let forest = Forest::of_text(&v2(header, turn([]).into_iter().chain(later)), &[]);
    assert_eq!((forest.root().start, forest.all(TOOL).len()), (nanos(5), 1));
}

#[test]
fn a_log_that_is_written_again_under_a_new_header_counts_once() {
    let whole = v2(json!({"title": "Stock"}), turn([]));
    let twice = Forest::of_text(&(v2(json!({}), opening()) + &whole), &[]);
    assert_eq!(spans::by_id(twice.0), spans::by_id(Forest::of_text(&whole, &[]).0));
}

#[test]
fn what_a_script_streamed_does_not_hide_the_log_of_the_same_session() {
    let log = v1("s1", turn([request(10, "Count apples"), answered(50, 40.2, "Five")]));
    let streamed: String = log.split_inclusive('\n').filter(|line| line.contains("cognet:")).collect();
    let scratch = Scratch::new();
    scratch.write("logs/a-stream.jsonl", streamed);
    scratch.write("logs/s1.jsonl", log);
    let mut outline = Forest::of(&scratch.path("logs"), &[]).outline();
    outline.retain(|run| run.contains("subagent"));
    assert_eq!(outline, ["axon:ok[typescript:ok[subagent:ok]]"]);
}

#[test]
fn a_subagent_with_no_times_lasts_as_long_as_it_states() {
    let lines = [
        ("pathway:start", json!({})),
        ("capsule:stdin", json!({"commandId": "c"})),
        ("subagent:start", json!({"id": "s", "commandId": "c", "prompt": "Look"})),
        ("subagent:complete", json!({"id": "s", "commandId": "c", "durationMs": 1500})),
        ("pathway:complete", json!({"durationMs": 4500})),
    ];
    let text = crate::script::jsonl(lines.map(|(kind, body)| json!({"type": kind, "threadId": "t", "payload": body})));
    let forest = Forest::of_text(&text, &[]);
    let millis = [forest.subagent(), forest.root()].map(|span| (span.end - span.start) / 1_000_000);
    assert_eq!(millis, [1500, 4500]);
}

#[test]
fn hundreds_of_commands_that_never_report_are_each_one_span() {
    let entry = |kind: &str, body| json!({"type": kind, "threadId": "t", "time": {"ms": 1000}, "payload": body});
    let round = |number: u32| {
        [entry("capsule:stdin", json!({"commandId": number.to_string()})), entry("axon:agent:message", json!({}))]
    };
    let work = (0..300).flat_map(round).chain([entry("pathway:complete", json!({}))]);
    let forest =
        Forest::of_text(&crate::script::jsonl([entry("pathway:start", json!({}))].into_iter().chain(work)), &[]);
    assert_eq!(forest.0.iter().filter(|span| span.outcome() == Some("ok")).count(), 301);
}
