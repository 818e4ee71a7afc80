//! What `/metrics` says.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use serde_json::json;

use crate::site::{Site, kinds};
use crate::support::receiver::Answer;
use crate::support::script::{MAIN, Script};
use crate::support::{self, wait_until};

const RUNS_OK: &str = r#"runs_total{outcome="ok"}"#;

fn series<const N: usize>(samples: [(&str, u32); N]) -> BTreeMap<String, f64> {
    samples.into_iter().map(|(series, value)| (series.to_owned(), value.into())).collect()
}

#[test]
fn a_new_daemon_serves_zeros() {
    let site = Site::new();
    let expected = series([
        ("export_failures_total", 0),
        ("files_watched", 0),
        (r#"lines_total{result="ignored"}"#, 0),
        (r#"lines_total{result="malformed"}"#, 0),
        (r#"lines_total{result="oversized"}"#, 0),
        (r#"lines_total{result="used"}"#, 0),
        ("oldest_open_subagent_seconds", 0),
        ("open_subagents", 0),
        ("outbox_spans", 0),
        (r#"runs_total{outcome="error"}"#, 0),
        (r#"runs_total{outcome="incomplete"}"#, 0),
        (r#"runs_total{outcome="interrupted"}"#, 0),
        (RUNS_OK, 0),
        ("spans_exported_total", 0),
        ("spans_rejected_total", 0),
        ("unknown_kinds_total", 0),
        ("unread_bytes", 0),
        ("alerts_sent_total", 0),
        ("alerts_refused_total", 0),
        ("alert_failures_total", 0),
        ("outbox_alerts", 0),
    ]);
    assert_eq!(site.watch(&[]).metrics(), expected);
}

#[test]
fn subagents_are_counted_by_type_outcome_and_cause() {
    let site = Site::new();
    let daemon = site.watch(&[]);
    let mut script = Script::new("s");
    script.spawn(MAIN, "a", "Explore", "Look");
    (0..6).for_each(|_| _ = script.think("a", "Hm."));
    script.finish(MAIN, "a", Ok("Found.")).failure("b", "Plan", "Plan", "API Error: 500").end("Done.");
    site.append("run", script.take());
    daemon.wait_for(RUNS_OK, 1);

    let counted = series([
        (r#"subagents_total{agent_type="Explore",outcome="ok",error_type=""}"#, 1),
        (r#"subagents_total{agent_type="Plan",outcome="error",error_type="api_error"}"#, 1),
    ]);
    assert_eq!(daemon.family("subagents_total"), counted);
    let explore = site.backend_span("invoke_agent Explore");
    let (metrics, labels) = (daemon.metrics(), r#"agent_type="Explore",outcome="ok""#);
    assert_eq!(
        metrics[&format!("subagent_duration_seconds_sum{{{labels}}}")],
        (explore.end - explore.start) as f64 / 1e9
    );
    assert_eq!(metrics[&format!("subagent_duration_seconds_count{{{labels}}}")], 1.0);
    assert_eq!(metrics[&format!(r#"subagent_duration_seconds_bucket{{{labels},le="5"}}"#)], 0.0);
    assert_eq!(metrics[&format!(r#"subagent_duration_seconds_bucket{{{labels},le="15"}}"#)], 1.0);
    let last_failures: Vec<String> = daemon.family("last_").into_keys().collect();
    assert_eq!(last_failures, [r#"last_subagent_failure_timestamp_seconds{agent_type="Plan"}"#]);
}

#[test]
fn runs_are_counted_by_outcome() {
    let site = Site::new();
    ["foreground", "parallel", "main-400", "sigint", "sigkill"].into_iter().for_each(|name| site.replay(name));
    let began = jiff::Timestamp::now().as_second() as f64;
    let daemon = site.watch(&["--idle-timeout", "1s"]);
    site.wait_for_runs(5);
    let expected = series([
        (RUNS_OK, 2),
        (r#"runs_total{outcome="error"}"#, 1),
        (r#"runs_total{outcome="interrupted"}"#, 1),
        (r#"runs_total{outcome="incomplete"}"#, 1),
    ]);
    assert_eq!(daemon.family("runs_total"), expected);
    assert!(daemon.metrics()["last_run_failure_timestamp_seconds"] >= began);
    daemon.wait_for("files_watched", 5);
}

#[test]
fn failures_are_counted_by_agent_type_and_reason_and_runs_are_timed() {
    let site = Site::new();
    ["main-401", "main-400", "background-fails", "sigint"].into_iter().for_each(|name| site.replay(name));
    let daemon = site.watch(&[]);
    site.wait_for_runs(4);
    let expected = series([
        (r#"agent_failures_total{agent_type="claude-code",error_type="api_error",reason="authentication_failed"}"#, 1),
        (r#"agent_failures_total{agent_type="claude-code",error_type="api_error",reason="unknown"}"#, 1),
        (r#"agent_failures_total{agent_type="general-purpose",error_type="api_error",reason="unknown"}"#, 1),
    ]);
    assert_eq!(daemon.family("agent_failures_total"), expected);
    let timed = series([
        (r#"run_duration_seconds_count{agent_type="claude-code",outcome="error"}"#, 2),
        (r#"run_duration_seconds_count{agent_type="claude-code",outcome="interrupted"}"#, 1),
        (r#"run_duration_seconds_count{agent_type="claude-code",outcome="ok"}"#, 1),
    ]);
    assert_eq!(daemon.family("run_duration_seconds_count"), timed);
}

#[test]
fn lines_are_counted_by_what_became_of_them() {
    let site = Site::new();
    let daemon = site.watch(&[]);
    let mut script = Script::new("s");
    let opening = script.think(MAIN, "Hm.").take();
    let unknown = json!({ "type": "system", "subtype": "novelty", "session_id": "s" });
    site.append("run", format!("{opening}{unknown}\nnot JSON\n{}", script.end("Done.").take()));
    daemon.wait_for(r#"lines_total{result="used"}"#, 4);
    let expected = series([
        (r#"lines_total{result="used"}"#, 4),
        (r#"lines_total{result="ignored"}"#, 1),
        (r#"lines_total{result="malformed"}"#, 1),
        (r#"lines_total{result="oversized"}"#, 0),
    ]);
    assert_eq!(daemon.family("lines_total"), expected);
}

#[test]
fn open_subagents_are_measured_until_they_end() {
    let site = Site::new();
    let daemon = site.watch(&[]);
    let mut script = Script::at("s", jiff::Timestamp::now() - Duration::from_secs(7200));
    site.append("run", script.spawn(MAIN, "a", "Plan", "Plan").spawn("a", "b", "Explore", "Look").take());
    daemon.wait_for("open_subagents", 2);
    wait_until("the age is there", || (7190.0..9000.0).contains(&daemon.metrics()["oldest_open_subagent_seconds"]));
    site.append("run", script.finish("a", "b", Ok("Found.")).take());
    daemon.wait_for("open_subagents", 1);
    site.append("run", script.finish(MAIN, "a", Ok("Planned.")).take());
    daemon.wait_for("open_subagents", 0);
    daemon.wait_for("oldest_open_subagent_seconds", 0);
}

#[test]
fn an_outage_shows_in_the_outbox_and_the_failures() {
    let site = Site::new();
    site.backend.behave(|_| Answer::status(503));
    site.webhook.behave(|_| Answer::status(503));
    let daemon = site.watch(&[]);
    site.replay("subagent-api-400");
    let spans = support::export(&support::stream("subagent-api-400"), &[]).len();
    daemon.wait_for("outbox_spans", spans);
    daemon.wait_for("outbox_alerts", 1);
    wait_until("both fail", || {
        ["export_failures_total", "alert_failures_total"].iter().all(|name| daemon.metrics()[*name] > 0.0)
    });
    assert_eq!(daemon.metrics()["spans_exported_total"], 0.0);

    site.backend.behave(|_| Answer::status(200));
    site.webhook.behave(|_| Answer::status(200));
    for (series, value) in
        [("spans_exported_total", spans), ("outbox_spans", 0), ("alerts_sent_total", 1), ("outbox_alerts", 0)]
    {
        daemon.wait_for(series, value);
    }
    daemon.wait_for("export_failures_total", site.backend.attempts() - site.backend.received().len());
    daemon.wait_for("alert_failures_total", site.webhook.attempts() - 1);
}

#[test]
fn a_refused_span_counts_as_rejected_and_not_as_exported() {
    let site = Site::new();
    site.backend
        .behave(|request| Answer::status(if request.spans().iter().any(|span| span.is_root()) { 400 } else { 200 }));
    let daemon = site.watch(&[]);
    site.replay("foreground");
    daemon.wait_for("spans_rejected_total", 1);
    daemon.wait_for("spans_exported_total", support::export(&support::stream("foreground"), &[]).len() - 1);
}

#[test]
fn input_that_waits_behind_a_full_outbox_is_unread() {
    let site = Site::new();
    site.backend.behave(|_| Answer::status(503));
    let daemon = site.watch(&["--outbox-limit", "1"]);
    let mut script = Script::new("s");
    // The outbox is compressed, so only random text takes room in it.
    let mut random = fastrand::Rng::with_seed(0);
    (0..40).for_each(|_| _ = script.think(MAIN, &(0..50_000).map(|_| random.alphanumeric()).collect::<String>()));
    site.append("large", script.end("Done.").take());
    daemon.wait_for(RUNS_OK, 1);
    site.replay("foreground");
    daemon.wait_for("unread_bytes", fs::read(support::stream("foreground")).unwrap().len());
    site.backend.behave(|_| Answer::status(200));
    daemon.wait_for("unread_bytes", 0);
    daemon.wait_for(RUNS_OK, 2);
}

#[test]
fn labels_from_the_input_are_capped_in_number() {
    let site = Site::new();
    let daemon = site.watch(&[]);
    let mut script = Script::new("s");
    for (id, number) in (0..130).chain([0]).enumerate() {
        let (agent, call) = (format!("a{id}"), format!("c{id}"));
        script.spawn(MAIN, &agent, &format!("type-{number}"), "Work");
        script.call(&agent, &call, &format!("tool-{number}"), json!({})).result(&agent, &call, Ok("Fine."));
        script.say_with(&agent, &format!("model-{number}"), "Done.").finish(MAIN, &agent, Ok("Done."));
    }
    site.append("run", script.end("Done.").take());
    daemon.wait_for(RUNS_OK, 1);

    let subagents = daemon.family("subagents_total");
    assert_eq!(subagents.len(), 101);
    assert_eq!(subagents[r#"subagents_total{agent_type="other",outcome="ok",error_type=""}"#], 30.0);
    assert_eq!(subagents[r#"subagents_total{agent_type="type-0",outcome="ok",error_type=""}"#], 2.0);
    assert_eq!(daemon.family("subagent_duration_seconds_count").len(), 101);
    assert_eq!(daemon.family("tool_calls_total").len(), 101);
    assert_eq!(daemon.family("tokens_total").keys().filter(|series| series.contains(r#"type="input""#)).count(), 101);
}

#[test]
fn a_label_is_short_and_plain() {
    let site = Site::new();
    let daemon = site.watch(&[]);
    let mut script = Script::new("s");
    script.failure("a", "a\"} 9\n<@all>\\", "Work", "No.").failure("b", &"x".repeat(200), "Work", "No.");
    site.append("run", script.end("Done.").take());
    daemon.wait_for(RUNS_OK, 1);
    let labels: Vec<String> =
        daemon.family("last_subagent").keys().map(|series| series.split('"').nth(1).unwrap().into()).collect();
    assert_eq!(labels, ["a__ 9___all__".to_owned(), "x".repeat(80)]);
}

#[test]
fn history_is_exported_but_neither_alerts_nor_counts() {
    let site = Site::new();
    for name in ["subagent-api-400", "main-400", "sigkill"] {
        site.replay(name);
        site.age(name);
    }
    let daemon = site.watch(&[]);
    site.wait_for_runs(3);
    for family in ["subagent", "tool_calls", "tokens", "last_"] {
        assert_eq!(daemon.family(family), BTreeMap::new());
    }
    assert_eq!(daemon.family("runs_total").values().sum::<f64>(), 0.0);
    daemon.stop();
    assert_eq!(site.webhook.attempts(), 0);
}

#[test]
fn an_open_run_of_history_stays_history_across_a_restart() {
    let site = Site::new();
    site.replay("sigkill");
    site.age("sigkill");
    site.watch(&["--idle-timeout", "24h"]).stop();
    let daemon = site.watch(&[]);
    site.wait_for_runs(1);
    assert_eq!(daemon.family("runs_total").values().sum::<f64>(), 0.0);
    daemon.stop();
    assert_eq!(site.webhook.attempts(), 0);
}

#[test]
fn what_is_added_to_a_file_of_history_is_news() {
    let site = Site::new();
    let mut script = Script::new("s");
    site.append("run", script.failure("a", "old", "Work", "No.").spawn(MAIN, "b", "new", "Work").take());
    site.age("run");
    let daemon = site.watch(&["--idle-timeout", "24h"]);
    site.append("run", script.finish(MAIN, "b", Err("No.")).end("Done.").take());
    daemon.wait_for(RUNS_OK, 1);
    let counted = series([(r#"subagents_total{agent_type="new",outcome="error",error_type="_OTHER"}"#, 1)]);
    assert_eq!(daemon.family("subagents_total"), counted);
    daemon.stop();
    assert_eq!(site.alerts().iter().map(|alert| &alert["agent_type"]).collect::<Vec<_>>(), ["new"]);
}

#[test]
fn a_failure_while_the_daemon_was_down_is_news() {
    let site = Site::new();
    site.watch(&[]).stop();
    site.replay("main-400");
    site.age("main-400");
    let daemon = site.watch(&[]);
    daemon.wait_for(r#"runs_total{outcome="error"}"#, 1);
    daemon.stop();
    assert_eq!(kinds(&site.alerts()), ["run-error"]);
}

#[test]
fn cost_is_counted_as_it_is_estimated_on_spans() {
    let site = Site::new();
    let daemon = site.watch(&["--prices", "own.input=2", "--prices", "own.output=10"]);
    let usage = json!({ "input_tokens": 500_000, "output_tokens": 50_000 });
    let text = json!({ "type": "text", "text": "Done." });
    let reply = json!({ "id": "m", "model": "own", "content": [text], "stop_reason": "end_turn", "usage": usage });
    for (kind, message) in [("user", json!({ "content": "Go." })), ("assistant", reply)] {
        let time = "2026-01-02T12:00:00Z";
        let line = json!({ "type": kind, "sessionId": "s", "uuid": kind, "timestamp": time, "message": message });
        site.append("s", format!("{line}\n"));
    }
    wait_until("the cost is counted", || !daemon.family("estimated_cost").is_empty());
    assert_eq!(daemon.metrics()[r#"estimated_cost_usd_total{model="own"}"#], 1.5);
}
