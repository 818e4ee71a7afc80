//! What an alert says, and what it must not.

use std::fs;

use serde_json::{Value, json};

use crate::site::{SECRET, Site, kinds};
use crate::support::receiver::Answer;
use crate::support::script::Script;
use crate::support::{self, run, wait_until};

const TRACE_URL: [&str; 2] = ["--trace-url", "http://jaeger.test/trace/{trace_id}?uiFind={span_id}"];
const CAUSE: &str = "API Error: 400 The request could not be processed: malformed content block.";

fn time_of(span: &support::spans::Span) -> String {
    format!("{:.0}", jiff::Timestamp::from_nanosecond(span.end.into()).unwrap())
}

/// The alert for one failed subagent.
fn alert_for(kind: &str, description: &str, cause: &str, flags: &[&str]) -> Value {
    let site = Site::new();
    let input =
        site.scratch.write("run.jsonl", Script::new("s").failure("call", kind, description, cause).end("Done.").take());
    site.export(&input, flags).expect_code(0);
    let [alert] = site.alerts().try_into().unwrap();
    alert
}

#[test]
fn an_alert_names_the_failure_its_span_and_its_job() {
    let site = Site::new();
    let mut command = site.command("export");
    command.arg(support::stream("subagent-api-400")).args(TRACE_URL);
    run(command.env("OTEL_RESOURCE_ATTRIBUTES", "k8s.job.name=nightly,team=shop")).expect_code(0);

    let span = site.backend_span("invoke_agent general-purpose");
    let link = format!("http://jaeger.test/trace/{}?uiFind={}", span.trace, span.id);
    let expected = json!({
        "id": format!("{}-{}", span.trace, span.id),
        "kind": "subagent-error",
        "text": format!("Subagent general-purpose failed in nightly (Check refund totals): {CAUSE} {link}"),
        "agent_type": "general-purpose",
        "description": "Check refund totals",
        "outcome": "error",
        "error": CAUSE,
        "error_type": "api_error",
        "tool_call_id": "toolu_016p0BE6G9iGbovCeriy4EFV",
        "conversation_id": "ba9251be-7410-4f6f-88a8-556f2be11298",
        "trace_id": span.trace,
        "span_id": span.id,
        "trace_url": link,
        "resource": { "service.name": "claude-code", "k8s.job.name": "nightly", "team": "shop" },
        "time": time_of(&span), "project": "demo", "branch": null, "tool": "Read", "reason": "unknown",
    });
    assert_eq!(site.alerts(), [expected]);
    assert_eq!(site.webhook.received()[0].path, format!("/hooks/{SECRET}?key={SECRET}"));
}

#[test]
fn every_command_gives_the_same_alert() {
    let (site, input) = (Site::new(), support::stream("subagent-api-400"));
    site.export(&input, &[]).expect_code(0);
    run(site.command("exec").args(["--", "cat"]).arg(&input)).expect_code(0);
    site.replay("subagent-api-400");
    site.watch(&[]).stop();
    let alerts = site.wait_for_alerts(3);
    assert_eq!(alerts, [alerts[0].clone(), alerts[0].clone(), alerts[0].clone()]);
}

#[test]
fn under_a_traceparent_the_alert_names_the_trace_that_was_sent() {
    let (site, trace) = (Site::new(), "0af7651916cd43dd8448eb211c80319c");
    let mut command = site.command("export");
    command.arg(support::stream("main-400")).env("TRACEPARENT", format!("00-{trace}-b7ad6b7169203331-01"));
    run(&mut command).expect_code(0);
    let (alert, span) = (&site.alerts()[0], site.backend_span("invoke_agent claude-code"));
    assert_eq!([&alert["kind"], &alert["trace_id"], &alert["span_id"]], ["run-error", trace, &span.id]);
}

#[test]
fn alert_on_picks_the_kinds() {
    let alerts = |list: &str| {
        let site = Site::new();
        ["subagent-api-400", "main-400", "sigkill"].into_iter().for_each(|name| site.replay(name));
        site.export(&site.scratch.path("in"), &["--alert-on", list]).expect_code(0);
        kinds(&site.alerts()).join(",")
    };
    for list in ["incomplete", "run-error", "subagent-error", "incomplete,subagent-error"] {
        assert_eq!(alerts(list), list);
    }
    let misuse = Site::new().export(&support::stream("main-400"), &["--alert-on", "tool-error"]).expect_code(2);
    assert!(misuse.stderr.contains("subagent-error"), "{}", misuse.stderr);
}

#[test]
fn the_alertmanager_format_goes_to_its_api() {
    let site = Site::new();
    let mut command = site.command("export");
    command.args(["--alert-format", "alertmanager", "--alert-webhook", &format!("{}/prefix/", site.webhook.url())]);
    command.arg(support::stream("subagent-api-400")).args(TRACE_URL);
    run(command.env("OTEL_RESOURCE_ATTRIBUTES", "k8s.job.name=nightly,1st=x,kind=mine")).expect_code(0);

    let span = site.backend_span("invoke_agent general-purpose");
    let link = format!("http://jaeger.test/trace/{}?uiFind={}", span.trace, span.id);
    let ends = site.alerts()[0][0]["endsAt"].clone();
    let lasts = jiff::Timestamp::now().duration_until(ends.as_str().unwrap().parse().unwrap());
    assert!((3000..=3600).contains(&lasts.as_secs()), "{ends}");
    let expected = json!([{
        "labels": {
            "alertname": "TailspanSubagentFailed", "kind": "subagent-error", "severity": "warning",
            "id": format!("{}-{}", span.trace, span.id),
            "agent_type": "general-purpose", "outcome": "error", "error_type": "api_error",
            "service_name": "claude-code", "k8s_job_name": "nightly", "_1st": "x", "project": "demo", "reason": "unknown",
        },
        "annotations": {
            "summary": format!("Subagent general-purpose failed in nightly (Check refund totals): {CAUSE} {link}"),
            "description": "Check refund totals", "error": CAUSE,
            "trace_id": span.trace, "span_id": span.id, "trace_url": link,
            "conversation_id": "ba9251be-7410-4f6f-88a8-556f2be11298", "tool_call_id": "toolu_016p0BE6G9iGbovCeriy4EFV",
            "time": time_of(&span), "tool": "Read",
        },
        "generatorURL": link,
        "endsAt": ends,
    }]);
    assert_eq!(site.alerts(), [expected]);
    assert_eq!(site.webhook.received()[0].path, "/prefix/api/v2/alerts");
}

#[test]
fn mentions_and_markup_are_made_harmless() {
    let description = "<!channel> @here *now* _it_ `x` ~y~ &amp;";
    let cause = "see [this](https://x.test/a_b)\nor <https://x.test|that>\x1b[2J";
    let alert = alert_for("<@U1>", description, cause, &[]);
    let text = "Subagent ‹＠U1› failed (‹!channel› ＠here ∗now∗ ＿it＿ 'x' ∼y∼ ＆amp;): \
        see [this]（https꞉//x.test/a_b) or ‹https꞉//x.test∣that› [2J";
    assert_eq!([&alert["text"], &alert["description"], &alert["error"]], [text, description, cause]);

    let posted = alert_for("<@U1>", description, cause, &["--alert-format", "alertmanager"]).to_string();
    assert!(posted.contains("channel") && !posted.contains(['<', '@', '*', '`', '|']), "{posted}");
}

#[test]
fn the_text_is_short_however_long_the_cause() {
    let alert = alert_for("Plan", "Plan", &"語".repeat(50_000), &["--content", "all"]);
    assert_eq!(alert["text"], format!("Subagent Plan failed (Plan): {}…", "語".repeat(300)));
}

#[test]
fn credentials_are_redacted() {
    let alert = alert_for(
        "Plan",
        "Use ticket-42",
        &format!("bad key sk-ant-api03-{}", "a1B2".repeat(20)),
        &["--redact", r"ticket-\d+"],
    );
    assert_eq!(alert["text"], "Subagent Plan failed (Use [REDACTED]): bad key [REDACTED]");
}

#[test]
fn with_no_content_an_alert_has_no_word_of_the_conversation() {
    for format in ["json", "alertmanager"] {
        let posted = alert_for("Plan", "Quokka", "API Error: wombat", &["--content", "none", "--alert-format", format]);
        assert!(!["Quokka", "wombat", "shop"].iter().any(|word| posted.to_string().contains(word)), "{posted}");
    }
    let site = Site::new();
    site.export(&support::fixture("recordings"), &["--content", "none"]).expect_code(0);
    let ours = [
        "the model call failed",
        "stopped at its turn limit",
        "failed",
        "the input ended while this was still at work",
    ];
    for alert in site.wait_for_alerts(20) {
        assert!(alert["description"].is_null() && ours.iter().any(|cause| alert["error"] == *cause), "{alert}");
    }
}

#[test]
fn the_url_is_neither_logged_nor_stored() {
    let site = Site::new();
    // Error pages tend to repeat the path.
    site.webhook.behave(|request| Answer::Reply {
        status: 404,
        headers: Vec::new(),
        body: request.path.clone().into(),
    });
    site.replay("main-400");
    let daemon = site.watch(&["--shutdown-timeout", "1s"]);
    wait_until("the failure is noted", || site.status()["last_error"].is_string());
    let mut said = vec![daemon.get("/metrics").1, daemon.stop(), site.status().to_string()];
    assert!(said[1].contains("cannot deliver alerts to the alert webhook: HTTP 404"), "{}", said[1]);
    for file in fs::read_dir(site.scratch.path("state")).unwrap() {
        said.push(String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap()).into_owned());
    }

    site.scratch.write("unquoted.toml", format!("alert_webhook = {}/{SECRET}\n", site.webhook.url()));
    site.scratch.write("misspelt.toml", format!("alert_webhok = '{}/{SECRET}'\n", site.webhook.url()));
    for (command, flags, code) in [
        ("export", &["in"][..], 1),
        ("exec", &["--", "cat", "in/main-400.jsonl"], 0),
        ("check", &["in", "--protocol", "http/json"], 0),
        ("watch", &["--help"], 0),
        ("export", &["in", "--alert-webhook", &format!("hooks/{SECRET}")], 2),
        ("export", &["in", "--config", "unquoted.toml"], 2),
        ("export", &["in", "--config", "misspelt.toml"], 2),
    ] {
        let outcome = run(site.command(command).args(flags)).expect_code(code);
        said.extend([outcome.stdout, outcome.stderr]);
    }
    for text in said {
        assert!(!text.contains(SECRET), "{text}");
    }
}
