//! The logs of container runtimes, written, rotated and removed as the kubelet does it.

use std::fs;

use serde_json::{Value, json};

use crate::lines::runs;
use crate::rig::{Rig, assert_same_spans};
use crate::support::spans::Span;
use crate::support::{export, stream};

const LOG: &str = "pods/team_review-1_0b5c/agent/0.log";
const FRAGMENT_BYTES: usize = 16 << 10;

/// The showcase with one line of 5 MB. Lines that have no time get that of the line before them.
fn timed_lines() -> Vec<(String, String)> {
    let text = fs::read_to_string(stream("showcase")).unwrap();
    let mut lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let long = lines.iter().position(|line| line["type"] == "user").unwrap();
    lines[long]["padding"] = "x".repeat(5 << 20).into();
    let mut time = lines.iter().find_map(|line| line["timestamp"].as_str()).unwrap().to_owned();
    let with_time = |mut line: Value| {
        time = line["timestamp"].as_str().unwrap_or(&time).to_owned();
        line["timestamp"] = time.clone().into();
        (time.clone(), line.to_string())
    };
    lines.into_iter().map(with_time).collect()
}

/// The log's own lines. A line of standard error, itself in two fragments, stands between any two fragments.
fn wrapped(wrap: fn(&str, &str, &str, bool) -> String) -> Vec<String> {
    let mut log = Vec::new();
    for (time, line) in timed_lines() {
        let mut rest = &*line;
        while !rest.is_empty() {
            let fragment;
            (fragment, rest) = rest.split_at(rest.floor_char_boundary(FRAGMENT_BYTES));
            log.push(wrap(&time, "stderr", r#"{"type":"result","#, false));
            log.push(wrap(&time, "stdout", fragment, rest.is_empty()));
            log.push(wrap(&time, "stderr", r#""is_error":true}"#, true));
        }
    }
    log
}

fn cri(time: &str, stream: &str, text: &str, is_last: bool) -> String {
    format!("{time} {stream} {} {text}\n", if is_last { "F" } else { "P" })
}

fn docker(time: &str, stream: &str, text: &str, is_last: bool) -> String {
    format!(
        "{}\n",
        json!({ "log": format!("{text}{}", if is_last { "\n" } else { "" }), "stream": stream, "time": time })
    )
}

fn bare(rig: &Rig) -> Vec<Span> {
    export(
        &rig.scratch.write(
            &LOG.replace("pods", "bare"),
            timed_lines().into_iter().map(|(_, line)| line + "\n").collect::<String>(),
        ),
        &[],
    )
}

#[test]
fn fragments_give_the_trace_of_the_bare_stream() {
    let rig = Rig::new();
    let expected = bare(&rig);
    for wrap in [cri, docker] {
        assert_same_spans(export(&rig.scratch.write(LOG, wrapped(wrap).concat()), &[]), expected.clone());
    }
}

#[test]
fn a_line_is_joined_across_rotations_and_restarts() {
    let (rig, log) = (Rig::new(), wrapped(cri));
    let expected = bare(&rig);
    let mut parts = log.chunks(log.len() / 3 + 1).map(<[String]>::concat).enumerate().peekable();
    while let Some((number, part)) = parts.next() {
        rig.scratch.write(LOG, part);
        let daemon = rig.watch(&["pods"]);
        if parts.peek().is_none() {
            rig.wait_for_spans(expected.len());
        }
        assert!(!daemon.stop().contains("skipped"));
        rig.rename(LOG, &format!("{LOG}.20260101-00000{number}"));
    }
    assert_same_spans(rig.receiver.spans(), expected.clone());
    assert_same_spans(export(&rig.scratch.path("pods"), &[]), expected);
}

#[test]
fn a_pods_deletion_ends_its_open_run() {
    let rig = Rig::new();
    rig.scratch.write(LOG, wrapped(cri)[..12].concat());
    let daemon = rig.watch(&["pods"]);
    rig.wait_for_status("open_runs", 1);
    fs::remove_dir_all(rig.scratch.path("pods/team_review-1_0b5c")).unwrap();
    rig.wait_for_status("open_runs", 0);
    daemon.stop();
    let root = rig.receiver.spans().into_iter().find(Span::is_root).unwrap();
    assert_eq!(root.outcome(), Some("incomplete"));
}

#[test]
fn a_pods_path_and_input_tables_label_the_resource() {
    let rig = Rig::new();
    rig.scratch.write(LOG, wrapped(cri)[..12].concat());
    rig.scratch.write("web/run.jsonl", runs(&["a"]));
    rig.scratch.write("config.toml", "[[input]]\npaths = ['web']\nresource_attribute = { team.name = 'web' }\n");
    let flags = ["pods", "--config", "config.toml", "--resource-attribute", "team.name=none"];
    let daemon = rig.watch(&flags);
    rig.wait_for_run("a");
    rig.wait_for_status("open_runs", 1);
    daemon.kill();
    rig.watch(&[&flags[..], &["--close-on-exit"]].concat()).stop();

    let roots: Vec<Span> = rig.receiver.spans().into_iter().filter(Span::is_root).collect();
    let label = |root: &Span, key: &str| root.resource.get(key).and_then(Value::as_str).map(String::from);
    let (web, pod) = (&roots[0], roots.last().unwrap());
    assert_eq!((label(web, "team.name").unwrap(), label(web, "k8s.pod.name")), ("web".into(), None));
    let keys = ["team.name", "k8s.namespace.name", "k8s.pod.name", "k8s.pod.uid", "k8s.container.name"];
    assert_eq!(keys.map(|key| label(pod, key).unwrap()), ["none", "team", "review-1", "0b5c", "agent"]);
}

#[test]
fn logs_that_are_no_agents_are_read_in_silence() {
    let rig = Rig::new();
    let daemon = rig.watch(&["pods"]);
    let time = "2026-01-01T00:00:00Z";
    let with_agents_words = [
        json!({ "type": "user", "message": "signed in", "sessionId": "7", "session_id": "7" }),
        json!({ "type": "system", "message": "started", "sessionId": "7", "session_id": "7" }),
        json!({ "type": "result", "status": "success", "session_id": "7", "timestamp": time }),
        json!({ "type": "progress", "percent": 40, "sessionId": "7" }),
        json!({ "type": "user.created", "id": "7", "data": { "name": "Zoë" }, "timestamp": time }),
        json!({ "type": "session.start", "data": { "sessionId": "7" }, "timestamp": time }),
        json!({ "type": "item.completed", "item": { "id": "7", "title": "Buy milk" } }),
        json!({ "level": "info" }),
    ];
    for pod in 0..200 {
        let json = with_agents_words[pod % with_agents_words.len()].to_string();
        let lines = [cri(time, "stdout", "listening on {", true), cri(time, "stdout", &json, true)];
        rig.scratch.append(&format!("pods/team_web-{pod}_{pod}/app/0.log"), lines.concat().repeat(20));
    }
    rig.wait_until_saved(200);
    let log = daemon.stop();
    assert!(!log.contains("WARN") && !log.contains("0.log") && rig.receiver.spans().is_empty(), "{log}");
}

#[test]
fn an_agent_that_starts_after_other_output_is_traced_though_its_pod_goes_at_once() {
    let rig = Rig::new();
    let (daemon, print) = (rig.watch(&["pods"]), |line: &str| cri("2026-01-01T00:00:00Z", "stdout", line, true));
    rig.scratch.append(LOG, print("Cloning into 'shop'..."));
    rig.wait_until_saved(1);
    // Two sweeps, after which its folder has no watch.
    std::thread::sleep(std::time::Duration::from_millis(1200));
    rig.scratch.append(LOG, runs(&["a"]).lines().map(print).collect::<String>());
    fs::remove_dir_all(rig.scratch.path("pods/team_review-1_0b5c")).unwrap();
    rig.wait_for_run("a");
    daemon.stop();
}
