//! When alerts are sent, and that none is lost.

use std::io::Write;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, RwLock};

use crate::site::{Site, kinds};
use crate::support::receiver::{Answer, Receiver};
use crate::support::script::{MAIN, Script};
use crate::support::{self, run, wait_until};

/// A run in which this many subagents fail, each with its number as its call's id.
fn burst(count: usize) -> String {
    let mut script = Script::new("burst");
    (0..count).for_each(|number| _ = script.failure(&number.to_string(), "Plan", "Plan", "No."));
    script.end("Done.").take()
}

fn calls(site: &Site) -> Vec<usize> {
    site.alerts().iter().map(|alert| alert["tool_call_id"].as_str().unwrap().parse().unwrap()).collect()
}

fn slow_down(seconds: u32) -> Answer {
    Answer::Reply { status: 429, headers: vec![("Retry-After", seconds.to_string())], body: Vec::new() }
}

/// Gives these answers first, and then accepts.
fn answer_first(receiver: &Receiver, answers: Vec<Answer>) {
    let next = AtomicUsize::new(0);
    receiver.behave(move |_| answers.get(next.fetch_add(1, Ordering::Relaxed)).cloned().unwrap_or(Answer::status(200)));
}

#[test]
fn an_alert_does_not_wait_for_its_run_to_end() {
    let site = Site::new();
    let opening = Script::new("s").failure("a", "Plan", "Plan", "No.").take();
    let daemon = site.watch(&[]);
    site.append("run", &opening);
    site.wait_for_alerts(1);
    daemon.stop();

    for (count, command, input) in [(2, "export", &["-"][..]), (4, "exec", &["--", "cat"])] {
        let mut command = site.command(command);
        let mut child =
            command.args(input).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        child.stdin.as_ref().unwrap().write_all(opening.as_bytes()).unwrap();
        assert_eq!(site.wait_for_alerts(count)[count - 1]["kind"], "subagent-error");
        assert!(child.wait().unwrap().success());
        assert_eq!(site.wait_for_alerts(count + 1)[count]["kind"], "incomplete");
    }
}

#[test]
fn a_run_that_is_cut_off_raises_one_alert_however_many_subagents_were_open() {
    let site = Site::new();
    site.append("run", Script::new("s").spawn(MAIN, "a", "Plan", "Plan").spawn("a", "b", "Explore", "Look").take());
    let daemon = site.watch(&["--idle-timeout", "1s"]);
    site.wait_for_runs(1);
    daemon.stop();
    assert_eq!(kinds(&site.alerts()), ["incomplete"]);
}

#[test]
fn an_alert_survives_a_kill_and_is_not_sent_again_after_a_clean_stop() {
    let site = Site::new();
    site.webhook.behave(|_| Answer::status(503));
    let daemon = site.watch(&[]);
    site.append("run", burst(3));
    wait_until("all is saved", || site.status()["outbox_alerts"] == 3 && site.webhook.attempts() > 0);
    drop(daemon);
    std::fs::remove_file(site.scratch.path("in/run.jsonl")).unwrap();
    site.webhook.behave(|_| Answer::status(200));
    site.watch(&[]).stop();
    site.watch(&[]).stop();
    assert_eq!(calls(&site), [0, 1, 2]);
}

#[test]
fn an_alert_whose_answer_was_lost_comes_again_unchanged() {
    let site = Site::new();
    answer_first(&site.webhook, vec![Answer::HangUp { stored: true }, Answer::status(500)]);
    site.export(&support::stream("main-400"), &[]).expect_code(0);
    let [first, second] = site.alerts().try_into().unwrap();
    assert_eq!(first, second);
}

#[test]
fn spans_and_alerts_do_not_wait_on_each_other() {
    for backend_hangs in [true, false] {
        let site = Site::new();
        let gate = Arc::new(RwLock::new(()));
        let (closed, waiting) = (gate.write().unwrap(), gate.clone());
        if backend_hangs { &site.backend } else { &site.webhook }.behave(move |_| {
            drop(waiting.read());
            Answer::status(200)
        });
        let _daemon = site.watch(&[]);
        site.append("run", burst(3));
        if backend_hangs {
            _ = site.wait_for_alerts(3)
        } else {
            site.wait_for_runs(1)
        }
        drop(closed);
        site.wait_for_alerts(3);
        site.wait_for_runs(1);
    }
}

#[test]
fn an_output_that_nobody_reads_holds_up_neither_alerts_nor_probes() {
    let site = Site::new();
    let daemon = site.watch(&["--output", "-"]);
    let mut script = Script::new("large");
    (0..10).for_each(|_| _ = script.think(MAIN, &"word ".repeat(10_000)));
    site.append("large", script.end("Done.").take());
    site.wait_for_runs(1);
    site.replay("main-400");
    site.wait_for_alerts(1);
    assert_eq!(daemon.get("/healthz").0, 200);
}

#[test]
fn a_burst_comes_whole_and_in_order_through_a_rate_limit() {
    let site = Site::new();
    answer_first(&site.webhook, [vec![Answer::status(200); 5], vec![slow_down(1), Answer::status(429)]].concat());
    let daemon = site.watch(&[]);
    site.append("run", burst(30));
    site.wait_for_alerts(30);
    daemon.stop();
    assert_eq!(calls(&site), Vec::from_iter(0..30));
}

#[test]
fn export_waits_as_long_as_the_webhook_asks() {
    let site = Site::new();
    answer_first(&site.webhook, vec![slow_down(7)]);
    site.export(&site.scratch.write("run.jsonl", burst(2)), &[]).expect_code(0);
    assert_eq!(calls(&site), [0, 1]);
}

#[test]
fn exec_does_not_lose_a_last_burst_to_its_own_pacing() {
    let site = Site::new();
    run(site.command("exec").args(["--", "cat"]).arg(site.scratch.write("run.jsonl", burst(40)))).expect_code(0);
    assert_eq!(calls(&site), Vec::from_iter(0..40));
}

#[test]
fn an_alert_that_is_refused_does_not_block_the_next() {
    let site = Site::new();
    answer_first(&site.webhook, vec![Answer::status(400)]);
    let daemon = site.watch(&[]);
    site.append("run", burst(2));
    daemon.wait_for("alerts_sent_total", 1);
    daemon.wait_for("alerts_refused_total", 1);
    let log = daemon.stop();
    assert_eq!(calls(&site), [1]);
    assert!(
        log.contains("the alert webhook refused an alert, which is set aside in state/set-aside.alerts.jsonl"),
        "{log}"
    );
    assert_eq!(site.status()["set_aside_alerts"], 1);
    site.export(&site.scratch.path("state/set-aside.alerts.jsonl"), &[]).expect_code(0);
    assert_eq!(calls(&site), [1, 0]);
}

#[test]
fn export_fails_when_an_alert_is_not_delivered() {
    let site = Site::new();
    site.webhook.behave(|_| Answer::status(403));
    let outcome = site.export(&support::stream("main-400"), &[]).expect_code(1);
    assert!(outcome.stderr.contains("1 alert not delivered"), "{}", outcome.stderr);
    site.wait_for_runs(1);
}

#[test]
fn export_and_exec_keep_an_alert_that_they_could_not_post() {
    for (command, code) in [(&["export"][..], 1), (&["exec", "--", "cat"], 0)] {
        let site = Site::new();
        site.webhook.behave(|_| Answer::status(403));
        let input = site.scratch.write("run.jsonl", burst(2));
        let log = run(site.command(command[0]).args(&command[1..]).arg(input)).expect_code(code).stderr;
        let (_, advice) = log.split_once("kept 2 alerts; to send them, run: tailspan export ").expect(&log);
        let kept = site.scratch.path(advice.split_once(" --alert-webhook URL").unwrap().0);
        run(site.command("export").arg(&kept).env_remove("TAILSPAN_ALERT_WEBHOOK")).expect_code(2);
        site.webhook.behave(|_| Answer::status(200));
        site.export(&kept, &[]).expect_code(0);
        assert_eq!(calls(&site), [0, 1]);
    }
}

#[test]
fn an_accepted_alert_is_not_posted_again_when_the_answer_breaks_off() {
    let site = Site::new();
    let headers = vec![("Transfer-Encoding", "chunked".to_owned())];
    site.webhook.behave(move |_| Answer::Reply { status: 200, headers: headers.clone(), body: b"no chunk".into() });
    site.export(&site.scratch.write("run.jsonl", burst(1)), &[]).expect_code(0);
    assert_eq!(site.webhook.attempts(), 1);
}

#[test]
fn a_narrower_content_holds_for_an_alert_that_waited() {
    let site = Site::new();
    site.webhook.behave(|_| Answer::status(503));
    site.append("run", Script::new("s").failure("call", "Plan", "Quokka", "API Error: wombat").end("Done.").take());
    site.watch(&["--shutdown-timeout", "300ms"]).stop();
    site.webhook.behave(|_| Answer::status(200));
    site.watch(&["--content", "none"]).stop();
    let posted = site.wait_for_alerts(1)[0].to_string();
    assert!(!["Quokka", "wombat", "shop"].iter().any(|word| posted.contains(word)), "{posted}");
}

#[test]
fn a_failed_subagent_fails_a_job_that_asks_for_it() {
    let site = Site::new();
    for (recording, code) in
        [("background-fails", 3), ("sigkill", 3), ("tool-error-recovers", 0), ("sigint", 0), ("main-400", 0)]
    {
        let input = support::stream(recording);
        site.export(&input, &["--fail-on-subagent-error"]).expect_code(code);
        run(site.command("exec").args(["--fail-on-subagent-error", "--", "cat"]).arg(&input)).expect_code(code);
    }
    site.export(&support::stream("background-fails"), &[]).expect_code(0);
    let mut command = site.command("exec");
    command.args(["--fail-on-subagent-error", "--", "sh", "-c", "cat \"$0\"; exit 7"]);
    run(command.arg(support::stream("background-fails"))).expect_code(7);
}
