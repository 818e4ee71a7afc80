//! What spans and events say, on the recordings.

use serde_json::{Value, json};

use crate::forest::{AGENT, CHAT, Forest, TOOL, assert_has, assert_says, is_inferred, only, recorded};
use crate::support::spans::{Event, Span};
use crate::support::{self, Scratch, run};
use crate::truth::Truth;

fn lines(recording: &str, kind: &str) -> Vec<Value> {
    let stream = recorded(recording);
    stream.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).filter(|it| it["type"] == kind).collect()
}

fn events<'a>(span: &'a Span, name: &str) -> Vec<&'a Event> {
    span.events.iter().filter(|event| event.name == name).collect()
}

fn parsed(span: &Span, key: &str) -> Value {
    serde_json::from_str(span.text(key).unwrap()).unwrap()
}

#[test]
fn a_root_describes_its_run() {
    let result = only(lines("parallel-one-fails", "result"));
    for (forest, format) in Forest::both("parallel-one-fails").iter().zip(["claude-stream", "claude-transcript"]) {
        let root = forest.root();
        assert_eq!(root.name, "invoke_agent claude-code");
        let expected = json!({
            "gen_ai.conversation.id": result["session_id"], "gen_ai.agent.name": "claude-code",
            "gen_ai.provider.name": "anthropic", "tailspan.format": format, "tailspan.agent.version": "2.1.358",
            "tailspan.agent.depth": 0, "tailspan.outcome": "ok", "tailspan.subagents.count": 3,
            "tailspan.subagents.failed": 1, "tailspan.time.source": "recorded", "tailspan.cwd": "/tmp/demo",
            "tailspan.project": "demo", "gen_ai.agent.version": "2.1.358",
        });
        assert_has(&root.attributes, expected);
        assert_eq!(parsed(root, "gen_ai.output.messages")[0]["parts"][0]["content"], result["result"]);
        assert_eq!(json!(root.resource), json!({"service.name": "claude-code"}));
    }
}

#[test]
fn a_subagent_has_its_task_its_prompt_and_its_answer() {
    let truth = Truth::of("foreground");
    let real = truth.main.family()[1];
    for forest in Forest::both("foreground") {
        let agent = forest.subagent();
        let expected = json!({
            "gen_ai.agent.name": "general-purpose", "gen_ai.agent.description": "Check tax rules",
            "tailspan.summary": "Check tax rules", "tailspan.agent.id": "a6ecbf0232d6854b4",
            "tailspan.agent.depth": 1, "tailspan.agent.background": false, "tailspan.format": null,
        });
        assert_has(&agent.attributes, expected);
        let prompt = json!([{"role": "user", "parts": [{"type": "text", "content": real.prompt}]}]);
        assert_eq!(parsed(agent, "gen_ai.input.messages"), prompt);
        assert_eq!(parsed(agent, "gen_ai.output.messages")[0]["parts"][0]["content"], json!(real.text.last()));
        let names: Vec<&str> = agent.events.iter().map(|event| &*event.name).collect();
        assert_eq!(names, ["prompt", "thinking", "text", "thinking", "text", "thinking", "text"]);
        assert!(agent.events.is_sorted_by_key(|event| event.time));
        assert_has(&agent.events[1].attributes, json!({"gen_ai.response.id": "msg_01QVtHqbHedHmSaD7PmbZ7Rd"}));
    }
}

#[test]
fn tool_and_model_calls_describe_themselves() {
    let [stream, transcript] = Forest::both("foreground");
    for forest in [&stream, &transcript] {
        let expected = json!({
            "gen_ai.tool.name": "Read", "gen_ai.tool.call.arguments": r#"{"file_path":"/tmp/demo/README.md"}"#,
            "tailspan.summary": "/tmp/demo/README.md", "gen_ai.tool.call.result": null, "tailspan.inferred": null,
        });
        assert_has(&forest.call("toolu_01Grt1w71WDCOozNdVDKLAbh").attributes, expected);
        let (chat, model) = (forest.all(CHAT)[0], "claude-opus-5-6");
        assert_eq!(chat.name, format!("chat {model}"));
        let expected =
            json!({"gen_ai.provider.name": "anthropic", "gen_ai.request.model": model, "gen_ai.response.model": model});
        assert_has(&chat.attributes, expected);
    }
    assert_has(&stream.all(CHAT)[0].attributes, json!({"gen_ai.usage.output_tokens": null}));
    assert_has(&transcript.all(CHAT)[0].attributes, json!({"gen_ai.response.finish_reasons": ["tool_use"]}));
}

#[test]
fn model_calls_are_clients_in_the_scope_of_tailspan() {
    let output = run(Scratch::new().tailspan(["export", "-o", "-"]).arg(support::stream("foreground"))).stdout;
    let request: Value = serde_json::from_str(&output).unwrap();
    let scope = &request["resourceSpans"][0]["scopeSpans"][0];
    assert_eq!([&scope["scope"]["name"], &scope["scope"]["version"]], ["tailspan", env!("CARGO_PKG_VERSION")]);
    for span in scope["spans"].as_array().unwrap() {
        assert_eq!(span["kind"], if span["name"].as_str().unwrap().starts_with(CHAT) { 3 } else { 1 });
    }
}

#[test]
fn detailed_names_end_in_the_summary() {
    let forest = Forest::of(&support::stream("foreground"), &["--span-names", "detailed"]);
    let name = &forest.call("toolu_01Grt1w71WDCOozNdVDKLAbh").name;
    assert!(name.starts_with("execute_tool Read") && name.ends_with("/tmp/demo/README.md"), "{name}");
}

#[test]
fn a_failed_subagent_fails_its_call_and_nothing_above() {
    for (recording, error_type, cause) in [
        ("subagent-api-400", "api_error", "API Error"),
        ("subagent-api-529-exhausted", "api_error", "API Error"),
        ("background-fails", "api_error", "API Error"),
        ("skill-tool-fails", "api_error", "API Error"),
        ("v2.0.77-subagent-fails", "api_error", "API Error"),
        ("v2.1.219-subagent-fails", "api_error", "API Error"),
        ("subagent-max-turns", "max_turns", "turn limit"),
    ] {
        for forest in Forest::both(recording) {
            for span in [forest.subagent(), forest.parent(forest.subagent())] {
                assert_eq!(span.text("error.type"), Some(error_type), "{recording}");
                assert_says(span.error.as_ref().unwrap(), cause);
            }
            assert_has(&forest.subagent().attributes, json!({"gen_ai.output.messages": null}));
            assert_has(&forest.root().attributes, json!({"tailspan.outcome": "ok", "tailspan.subagents.failed": 1}));
        }
    }
}

#[test]
fn a_run_says_how_it_ended() {
    for (recording, error_type) in [
        ("main-400", Some("api_error")),
        ("main-401", Some("api_error")),
        ("main-max-turns", Some("max_turns")),
        ("sigterm", Some("incomplete")),
        ("sigkill", Some("incomplete")),
        ("sigint", None),
    ] {
        for forest in Forest::both(recording) {
            assert_eq!(forest.root().text("error.type"), error_type, "{recording}");
        }
    }
}

#[test]
fn an_interruption_reaches_the_calls_that_it_left_open() {
    for forest in Forest::both("sigint") {
        let last_call = *forest.under(forest.subagent(), TOOL).last().unwrap();
        for span in [last_call, forest.subagent(), forest.parent(forest.subagent())] {
            assert_eq!(span.outcome(), Some("interrupted"), "{}", span.name);
        }
    }
}

#[test]
fn a_message_that_the_cli_wrote_is_no_text_and_no_answer_of_a_model() {
    for forest in Forest::both("main-400") {
        assert_eq!(forest.root().blocks("text"), Truth::of("main-400").main.text);
        let failed = *forest.under(forest.root(), CHAT).last().unwrap();
        assert_has(&failed.attributes, json!({"error.type": "api_error", "gen_ai.usage.input_tokens": null}));
    }
    for forest in Forest::both("skill-slash") {
        assert!(forest.root().blocks("text").is_empty() && forest.under(forest.root(), CHAT).is_empty());
    }
}

#[test]
fn each_run_costs_what_it_added_to_the_running_total() {
    for recording in ["multi-turn", "resume", "resume-fork", "compact"] {
        let totals: Vec<f64> =
            lines(recording, "result").iter().map(|it| it["total_cost_usd"].as_f64().unwrap()).collect();
        let forest = Forest::of(&support::stream(recording), &[]);
        assert_eq!(forest.roots().len(), totals.len());
        let mut spent = 0.0;
        for (root, total) in forest.roots().into_iter().zip(totals) {
            spent += root.attributes["tailspan.cost.usd"].as_f64().unwrap();
            assert!((spent - total).abs() < 1e-6, "{recording}: {spent} for {total}");
        }
    }
}

#[test]
fn a_transcript_gives_a_cost_only_where_it_is_that_of_one_run() {
    let costs = |forest: &Forest| -> Vec<Option<Value>> {
        forest.roots().iter().map(|root| root.attributes.get("tailspan.cost.usd").cloned()).collect()
    };
    let [stream, transcript] = Forest::both("resume");
    assert_eq!(costs(&transcript), costs(&stream));
    assert_eq!(costs(&Forest::of(&support::transcripts("multi-turn"), &[])), [None, None]);
}

#[test]
fn a_continued_subagent_links_to_its_earlier_span() {
    for forest in Forest::both("continued-subagent") {
        let [first, second] = forest.subagents()[..] else { panic!("{:?}", forest.outline()) };
        assert_eq!(second.links, [(first.trace.clone(), first.id.clone())]);
        assert_eq!(second.text("tailspan.agent.id"), first.text("tailspan.agent.id"));
        assert_eq!(forest.parent(second).name, "execute_tool SendMessage");
    }
}

#[test]
fn a_background_call_lasts_as_long_as_its_subagent() {
    for forest in Forest::both("background") {
        assert_has(&forest.subagent().attributes, json!({"tailspan.agent.background": true}));
        assert_eq!(forest.parent(forest.subagent()).end, forest.subagent().end);
    }
}

#[test]
fn a_call_that_the_input_only_implies_is_marked() {
    for forest in Forest::both("skill-slash") {
        assert!(is_inferred(forest.parent(forest.subagent())));
    }
    let inferred = |forest: &Forest| forest.0.iter().filter(|span| is_inferred(span)).count();
    assert_eq!(Forest::both("nested-unforwarded").each_ref().map(inferred), [1, 0]);
    assert_eq!(Forest::both("v2.1.219-nested").each_ref().map(inferred), [0, 0]);
}

#[test]
fn an_unforwarded_subagent_has_its_report_as_its_text() {
    let truth = Truth::of("foreground-unforwarded");
    let forest = Forest::of(&support::stream("foreground-unforwarded"), &[]);
    assert_eq!(forest.subagent().blocks("text"), [truth.main.family()[1].text.last().unwrap()]);
}

#[test]
fn withheld_thinking_is_marked_and_has_no_content() {
    for forest in Forest::both("foreground-thinking-empty") {
        let thought = events(forest.root(), "thinking")[0];
        assert_has(&thought.attributes, json!({"tailspan.withheld": true, "content": null}));
    }
}

#[test]
fn retries_are_events_of_the_agent_that_retried() {
    let statuses = |span| events(span, "api_retry").iter().map(|it| it.attributes["error_status"].clone()).collect();
    let forests = Forest::both("retry-main");
    for forest in &forests {
        assert_eq!(Value::Array(statuses(forest.root())), json!([529, 500, 429]));
    }
    let forest = Forest::of(&support::stream("retry-subagent"), &[]);
    assert_eq!(json!([statuses(forest.root()), statuses(forest.subagent())]), json!([[], [529, 500]]));
}

#[test]
fn a_denial_is_an_event_and_the_error_of_its_call() {
    for forest in Forest::both("permission-denied") {
        for agent in forest.all(AGENT) {
            let id = only(events(agent, "permission_denied")).attributes["gen_ai.tool.call.id"].as_str().unwrap();
            assert_eq!(forest.call(id).text("error.type"), Some("permission_denied"));
            assert_eq!(forest.parent(forest.call(id)), agent);
        }
    }
}

#[test]
fn hooks_and_compactions_are_events() {
    for forest in Forest::both("hooks") {
        let expected = json!({"hook_event": "SessionStart", "exit_code": 0, "content": "session ready\n"});
        assert_has(&events(forest.root(), "hook")[0].attributes, expected);
    }
    for forest in Forest::both("compact") {
        let expected = json!({"trigger": "manual", "pre_tokens": 31026, "post_tokens": 2672});
        assert_has(&only(events(forest.roots()[1], "compaction")).attributes, expected);
    }
}

#[test]
fn partial_messages_give_the_main_agent_its_output_tokens() {
    let forest = Forest::of(&support::stream("partial-messages"), &[]);
    let counts = forest.under(forest.root(), CHAT).into_iter().map(|chat| chat.number("gen_ai.usage.output_tokens"));
    assert_eq!(
        counts.sum::<Option<u64>>(),
        only(lines("partial-messages", "result"))["usage"]["output_tokens"].as_u64()
    );
}

#[test]
fn the_flag_that_would_show_more_is_named_once() {
    let advice = |recordings: &[&str]| {
        let inputs = recordings.iter().map(|name| support::stream(name));
        let log = run(Scratch::new().tailspan(["export", "-o", "-"]).args(inputs)).expect_code(0).stderr;
        ["--forward-subagent-text", "--thinking-display summarized"].map(|flag| log.matches(flag).count())
    };
    assert_eq!(advice(&["foreground-unforwarded", "nested-unforwarded"]), [1, 0]);
    assert_eq!(advice(&["v2.0.77-foreground", "v2.1.100-parallel", "v2.1.214-nested"]), [0, 0]);
    assert_eq!(advice(&["foreground-thinking-empty"]), [0, 1]);
    let complete = ["showcase", "background", "mix-1", "subagent-api-529-exhausted", "subagent-unknown-type", "sigint"];
    assert_eq!(advice(&complete), [0, 0]);
}

#[test]
fn a_version_that_cannot_forward_is_told_which_can() {
    for (recording, needed) in [("v2.1.100-parallel", "2.1.211 or later"), ("v2.1.214-nested", "2.1.219 or later")] {
        let log = run(Scratch::new().tailspan(["export", "-o", "-"]).arg(support::stream(recording))).stderr;
        assert!(log.contains(needed), "{log}");
    }
}

#[test]
fn every_span_says_whose_it_is_and_a_model_call_has_its_words() {
    for forest in Forest::both("showcase") {
        for agent in forest.0.iter().filter(|span| span.operation() == AGENT) {
            let mut own: Vec<&Span> = forest.0.iter().filter(|span| span.parent.as_ref() == Some(&agent.id)).collect();
            own.sort_by_key(|span| span.start);
            for key in ["gen_ai.agent.name", "tailspan.agent.id", "tailspan.project"] {
                assert!(own.iter().all(|span| span.text(key) == agent.text(key)), "{key} under {}", agent.name);
            }
            assert_eq!(agent.text("tailspan.project"), Some("demo"));
            let chats = || own.iter().filter(|span| span.operation() == CHAT);
            let mut replies = chats().filter(|chat| chat.error.is_none());
            assert!(replies.all(|chat| parsed(chat, "gen_ai.output.messages")[0]["finish_reason"].is_string()));
            let parts: Vec<Value> = chats()
                .filter(|chat| chat.error.is_none())
                .flat_map(|chat| parsed(chat, "gen_ai.output.messages")[0]["parts"].as_array().unwrap().clone())
                .collect();
            let of = |kind: &str, key: &str| -> Vec<&str> {
                parts.iter().filter(|part| part["type"] == kind).filter_map(|part| part[key].as_str()).collect()
            };
            assert_eq!(
                (of("reasoning", "content"), of("text", "content")),
                (agent.blocks("thinking"), agent.blocks("text"))
            );
            let calls: Vec<&str> = own.iter().filter_map(|span| span.text("gen_ai.tool.call.id")).collect();
            assert_eq!(of("tool_call", "id"), calls);
            let prompts: Vec<&str> = chats().filter_map(|chat| chat.text("gen_ai.input.messages")).collect();
            assert_eq!(prompts, Vec::from_iter(agent.text("gen_ai.input.messages")));
            assert_eq!(agent.text("input.value"), agent.blocks("prompt").first().copied());
            let answer = agent.blocks("text").pop().filter(|_| agent.outcome() == Some("ok"));
            assert_eq!(agent.text("output.value"), answer);
        }
        assert!(forest.0.iter().all(|span| span.start < span.end));
    }
}

#[test]
fn an_estimate_from_the_transcripts_is_what_the_cli_stated() {
    let total =
        |spans: &[Span], key: &str| -> f64 { spans.iter().filter_map(|span| span.attributes.get(key)?.as_f64()).sum() };
    for recording in ["showcase", "mix-1", "resume", "v2.1.100-parallel", "v2.1.214-nested", "v2.1.219-nested"] {
        let [stream, transcripts] = Forest::both(recording);
        let stated = total(&stream.0, "tailspan.cost.usd");
        let roots: Vec<Span> = transcripts.0.iter().filter(|span| span.is_root()).cloned().collect();
        for estimate in
            [total(&transcripts.0, "tailspan.cost.estimated_usd"), total(&roots, "tailspan.usage.estimated_usd")]
        {
            assert!((estimate / stated - 1.0).abs() < 1e-6, "{recording}: {estimate} for {stated}");
        }
        // A stream's output counts are placeholders.
        assert_eq!(total(&stream.0, "tailspan.cost.estimated_usd"), 0.0);
        assert!((0.01..stated).contains(&total(&stream.0, "tailspan.cost.minimum_usd")));
    }
}

#[test]
fn a_model_with_no_price_is_named_once_and_can_be_given_one() {
    let scratch = Scratch::new();
    scratch.write("run.jsonl", recorded("partial-messages").replace("claude-opus-5-6", "acme-1.5"));
    scratch.write("prices.toml", "[prices.\"acme-1.5\"]\ninput = 0\noutput = 1000\n");
    let export = |flags: &[&str]| run(scratch.tailspan(["export", "-o", "-", "run.jsonl"]).args(flags));
    let unpriced = export(&[]).expect_code(0);
    assert_eq!(unpriced.stderr.matches("\"acme-1.5\" has no price").count(), 1, "{}", unpriced.stderr);
    assert!(!unpriced.stdout.contains("_usd"));

    let priced = export(&["--config", "prices.toml"]).expect_code(0);
    assert!(!priced.stderr.contains("no price"));
    let spans = support::spans::from_lines(&priced.stdout);
    let chat = spans.iter().find(|span| span.number("gen_ai.usage.output_tokens").is_some()).unwrap();
    let dollars = chat.number("gen_ai.usage.output_tokens").unwrap() as f64 / 1e3;
    assert_eq!(chat.attributes["tailspan.cost.estimated_usd"].as_f64(), Some(dollars));
    assert_says(&export(&["--prices", "acme-1.5.input=1"]).expect_code(2).stderr, "needs both `input` and `output`");
}

#[test]
fn the_resources_user_is_on_the_root_too() {
    for span in support::export(&support::stream("foreground"), &["--resource-attribute", "user.id=ada"]) {
        assert_eq!(span.text("user.id"), span.is_root().then_some("ada"));
    }
}
