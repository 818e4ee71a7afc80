//! The formats of chat and paging services, against mocks that refuse what each service documents as refused.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::site::Site;
use crate::support::receiver::Answer;
use crate::support::script::{MAIN, Script};
use crate::support::{run, wait_until};

const CHATS: [&str; 3] = ["text", "discord", "teams"];
const ROUTING_KEY: &str = "0123456789abcdef0123456789abcdef";
const TRACE_URL: &str = "--trace-url=https://jaeger.example.com/trace/{trace_id}?uiFind={span_id}";

fn is_valid(format: &str, body: &Value) -> bool {
    let fits =
        |text: &Value, limit| text.as_str().is_some_and(|text| (1..=limit).contains(&text.encode_utf16().count()));
    let (attachment, payload) = (&body["attachments"][0], &body["payload"]);
    match format {
        // Google Chat refuses any field that it does not know.
        "text" => body.as_object().unwrap().len() == 1 && fits(&body["text"], 4000),
        "discord" => fits(&body["content"], 2000) && body["allowed_mentions"] == json!({ "parse": [] }),
        "teams" => {
            body.to_string().len() <= 28_000
                && body["type"] == "message"
                && attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
                && attachment["content"]["type"] == "AdaptiveCard"
        }
        _ => {
            body["routing_key"] == ROUTING_KEY
                && body["event_action"] == "trigger"
                && fits(&body["dedup_key"], 255)
                && fits(&payload["summary"], 1024)
                && fits(&payload["source"], 255)
                && ["critical", "error", "warning", "info"].iter().any(|severity| payload["severity"] == *severity)
                && payload["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok()
                && body.to_string().len() <= 512_000
        }
    }
}

fn service(format: &'static str) -> Site {
    let (site, last) = (Site::new(), Mutex::new(None));
    let gap = Duration::from_millis(match format {
        "discord" => 2000,
        "pagerduty" => 500,
        _ => 1000,
    });
    site.webhook.behave(move |request| match last.lock().unwrap().replace(Instant::now()) {
        Some(last) if last.elapsed() < gap => Answer::status(429),
        _ => Answer::status(if is_valid(format, &request.json()) { 200 } else { 400 }),
    });
    site
}

/// Exports the site's folder, and gives the posts, of which none may have been refused.
fn posts(site: &Site, format: &str) -> Vec<String> {
    let webhook = format!("{}/hook?routing_key={ROUTING_KEY}", site.webhook.url());
    let flags = ["--alert-format", format, "--alert-webhook", &webhook, TRACE_URL, "--resource-attribute=team=tax"];
    site.export(&site.scratch.path("in"), &flags).expect_code(0);
    assert_eq!(site.webhook.attempts(), site.alerts().len(), "{format}");
    site.alerts().iter().map(Value::to_string).collect()
}

fn failing_run(name: &str, kind: &str, task: &str, cause: &str) -> String {
    let mut script = Script::new(name);
    script.spawn(MAIN, "a", kind, task).call("a", "b", "Grep", json!({})).result("a", "b", Ok("Found."));
    script.finish(MAIN, "a", Err(cause)).end("Done.").take()
}

#[test]
fn each_service_takes_an_alert_that_says_whose_run_it_is_in_plain_text() {
    for format in CHATS.into_iter().chain(["pagerduty"]) {
        let site = service(format);
        site.append("run", failing_run("s", "Plan", "<!channel> @everyone **now**", "[a](https://x.test) `b`"));
        let [post] = posts(&site, format).try_into().unwrap();
        for word in ["Plan failed", "shop", "Grep", "tax", "2026-01-02T12:00:", "https://jaeger.example.com/trace/"] {
            assert!(post.contains(word), "{word} is not in {post}");
        }
        assert!(!["<!", "@", "**", "](", "https://x.test", "`"].iter().any(|markup| post.contains(markup)), "{post}");
    }
}

#[test]
fn the_longest_words_still_fit() {
    for format in CHATS.into_iter().chain(["pagerduty"]) {
        let (site, long) = (service(format), "🦀".repeat(5_000));
        site.append("run", failing_run("s", &long, &long, &long));
        assert!(posts(&site, format)[0].contains("jaeger.example.com"));
    }
}

#[test]
fn an_outage_of_thirty_runs_is_one_message_and_a_summary_that_names_the_rest() {
    for format in CHATS {
        let site = service(format);
        for run in 0..30 {
            site.append(
                &run.to_string(),
                failing_run(&run.to_string(), "Plan", "Plan", &format!("API Error: 529 req_{run}")),
            );
        }
        let [first, summary] = posts(&site, format).try_into().unwrap();
        assert!(summary.contains("29 × Subagent Plan failed, such as: API Error: 529"), "{summary}");
        for root in site.backend.spans().iter().filter(|span| span.is_root()) {
            assert_ne!(first.contains(&root.trace[..8]), summary.contains(&root.trace[..8]), "{format}");
        }
    }
}

#[test]
fn causes_that_do_not_fit_in_one_summary_take_several() {
    let site = service("discord");
    for run in 0..9 {
        site.append(&run.to_string(), failing_run(&run.to_string(), &format!("Kind{run}"), "Plan", &"no ".repeat(200)));
    }
    let posts = posts(&site, "discord");
    assert_eq!(posts.len(), 3);
    assert!((0..9).all(|run| posts.concat().matches(&format!("Kind{run} failed")).count() == 1), "{posts:?}");
}

#[test]
fn alerts_that_wait_for_a_summary_survive_a_kill_and_go_out_at_a_stop() {
    let site = service("text");
    let daemon = site.watch(&["--alert-format", "text"]);
    site.append("0", failing_run("0", "Plan", "Plan", "No."));
    wait_until("the first is through", || site.alerts().len() == 1 && site.status()["outbox_alerts"] == 0);
    (1..5).for_each(|run| site.append(&run.to_string(), failing_run(&run.to_string(), "Plan", "Plan", "No.")));
    site.wait_for_runs(5);
    drop(daemon);
    site.watch(&["--alert-format", "text"]).stop();
    let posted = json!(site.alerts()).to_string();
    assert!(site.backend.spans().iter().all(|span| posted.contains(&span.trace[..8])), "{posted}");
}

#[test]
fn pagerduty_gets_each_alert_and_its_key_in_the_body_alone() {
    let site = service("pagerduty");
    (0..3).for_each(|run| site.append(&run.to_string(), failing_run(&run.to_string(), "Plan", "Plan", "No.")));
    assert_eq!(posts(&site, "pagerduty").len(), 3);
    assert_eq!(site.webhook.received()[0].path, "/hook");
    let misuse = run(site.command("export").args(["in", "--alert-format", "pagerduty"])).expect_code(2);
    assert!(misuse.stderr.contains("routing_key=KEY"), "{}", misuse.stderr);
}

#[test]
fn a_link_that_alertmanager_would_refuse_is_refused_at_the_start() {
    let site = Site::new();
    site.export(&site.scratch.path("in"), &["--trace-url", "jaeger:16686/trace/{trace_id}"]).expect_code(2);
}
