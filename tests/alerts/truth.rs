//! Over all recordings, alerts and counters agree with what the scripted model knows to have happened.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;

use crate::site::Site;
use crate::support::{self, fixture, recordings};

pub fn truth_of(recording: &str) -> Value {
    serde_json::from_slice(&fs::read(fixture(&format!("recordings/{recording}/truth.json"))).unwrap()).unwrap()
}

/// Each agent, with the id of the call that started it.
pub fn agents(truth: &Value) -> Vec<(Option<&str>, &Value)> {
    let (mut agents, mut next) = (vec![(None, &truth["main"])], 0);
    while let Some(&(_, agent)) = agents.get(next) {
        next += 1;
        for call in agent["tool_calls"].as_array().unwrap() {
            let started = call["subagents"].as_array().into_iter().flatten().chain([&call["subagent"]]);
            agents.extend(started.filter(|agent| agent.is_object()).map(|agent| (call["id"].as_str(), agent)));
        }
    }
    agents
}

/// An alert's kind and its call.
type Gist = (String, Option<String>);

fn true_alerts(truth: &Value) -> Vec<Gist> {
    let alert = |(call, agent): (Option<&str>, &Value)| {
        let kind = match (call, agent["outcome"].as_str()?) {
            (Some(_), "error") => "subagent-error",
            (None, "error") => "run-error",
            (None, "incomplete") => "incomplete",
            _ => return None,
        };
        Some((kind.to_owned(), call.map(str::to_owned)))
    };
    sorted(agents(truth).into_iter().filter_map(alert))
}

fn gists(alerts: &[Value]) -> Vec<Gist> {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    sorted(alerts.iter().map(|alert| (text(&alert["kind"]).unwrap(), text(&alert["tool_call_id"]))))
}

fn sorted(gists: impl Iterator<Item = Gist>) -> Vec<Gist> {
    let mut gists: Vec<Gist> = gists.collect();
    gists.sort();
    gists
}

fn alerts_of(input: &std::path::Path) -> Vec<Gist> {
    let site = Site::new();
    site.export(input, &[]).expect_code(0);
    gists(&site.alerts())
}

#[test]
fn each_stream_and_transcript_raises_exactly_its_true_alerts() {
    let mut raised = 0;
    for recording in recordings() {
        let expected = true_alerts(&truth_of(&recording));
        for input in [support::stream(&recording), support::transcripts(&recording)] {
            assert_eq!(alerts_of(&input), expected, "{}", input.display());
        }
        raised += expected.len();
    }
    assert!(raised > 10, "the recordings have only {raised} failures");
}

#[test]
fn each_axon_thread_raises_exactly_its_true_alerts() {
    for name in ["error", "nested", "parallel", "request", "stream"] {
        let truth = serde_json::from_slice(&fs::read(fixture(&format!("axon/{name}.truth.json"))).unwrap()).unwrap();
        assert_eq!(alerts_of(&fixture(&format!("axon/{name}.jsonl"))), true_alerts(&truth), "{name}");
    }
}

#[test]
fn a_daemon_over_all_streams_raises_exactly_the_true_alerts() {
    let site = Site::new();
    let daemon = site.watch(&["--close-on-exit", "--shutdown-timeout", "60s"]);
    recordings().iter().for_each(|recording| site.replay(recording));
    daemon.stop();
    let expected = sorted(recordings().into_iter().flat_map(|recording| true_alerts(&truth_of(&recording))));
    assert_eq!(gists(&site.alerts()), expected);
}

#[test]
fn tokens_and_tool_calls_of_transcripts_are_counted_as_they_were_served() {
    let site = Site::new();
    let daemon = site.watch(&[]);
    let copy = site.scratch.path("copy");
    for entry in walkdir::WalkDir::new(support::transcripts("showcase")).into_iter().map(Result::unwrap) {
        if entry.file_type().is_file() {
            let path = copy.join(entry.path().strip_prefix(support::transcripts("showcase")).unwrap());
            site.scratch.write(path.to_str().unwrap(), fs::read(entry.path()).unwrap());
        }
    }
    fs::rename(copy, site.scratch.path("in/projects")).unwrap();
    daemon.wait_for(r#"runs_total{outcome="ok"}"#, 1);

    let truth = truth_of("showcase");
    let (mut tokens, mut calls) = (BTreeMap::new(), BTreeMap::new());
    for (_, agent) in agents(&truth) {
        for call in agent["model_calls"].as_array().unwrap().iter().filter(|call| call["status"] == 200) {
            for (kind, field) in [
                ("input", "input_tokens"),
                ("cache_read", "cache_read_input_tokens"),
                ("cache_creation", "cache_creation_input_tokens"),
                ("output", "output_tokens"),
            ] {
                let series = format!(r#"tokens_total{{model={},type="{kind}"}}"#, call["model"]);
                *tokens.entry(series).or_default() += call["usage"][field].as_f64().unwrap();
            }
        }
        for call in agent["tool_calls"].as_array().unwrap() {
            let outcome =
                if call["is_error"] == true || call["subagent"]["outcome"] == "error" { "error" } else { "ok" };
            *calls.entry(format!(r#"tool_calls_total{{tool={},outcome="{outcome}"}}"#, call["name"])).or_default() +=
                1.0;
        }
    }
    assert_eq!(daemon.family("tokens_total"), tokens);
    assert_eq!(daemon.family("tool_calls_total"), calls);
}
