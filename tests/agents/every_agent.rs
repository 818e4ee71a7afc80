//! What holds for every agent, tried on its recordings.

use std::convert::identity;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use crate::forest::{AGENT, CHAT, Forest, TOOL, assert_says, export_bytes};
use crate::recording::{self, copy_logs, inputs};
use crate::replay::{ORDERS, Replay};
use crate::rig::{Rig, assert_same_spans};
use crate::site::{Site, kinds};
use crate::support::daemon::Daemon;
use crate::support::spans::{self, by_id};
use crate::support::{Scratch, export, run, wait_until};
use crate::truth;

struct Agent {
    /// Its folder of recordings, and the start of its formats' names.
    id: &'static str,
    name: &'static str,
    /// A recording of one run that answers, although one of its subagents dies.
    sample: &'static str,
    /// A kind of line that its stream has, and one that its log has.
    kinds: [&'static str; 2],
}

macro_rules! test_every_agent {
    ($($id:ident: $name:literal, $sample:literal, $kinds:expr;)*) => {
        $(mod $id {
            const AGENT: super::Agent = super::Agent { id: stringify!($id), name: $name, sample: $sample, kinds: $kinds };
            test_every_agent!(@tests
                recordings_give_what_happened
                a_stream_can_begin_and_end_at_any_line
                a_stream_can_be_rotated_at_any_line
                growing_files_give_the_spans_of_export
                exec_passes_the_stream_on_and_traces_it
                a_resumed_run_has_a_trace_of_its_own
                show_follows_its_logs
                a_dead_subagent_is_alerted_on_and_counted
                only_the_chosen_words_are_exported
                secrets_are_redacted
                check_lists_unknown_kinds
                model_calls_have_estimated_costs
            );
        })*
    };
    (@tests $($test:ident)*) => { $(#[test] fn $test() { AGENT.$test() })* };
}

test_every_agent! {
    codex: "codex", "showcase", ["reasoning", "turn_context"];
    copilot: "copilot-cli", "nested", ["tool.execution_start", "tool.execution_start"];
    gemini: "gemini-cli", "subagent-api-error", ["tool_result", "user"];
    opencode: "opencode", "showcase", ["reasoning", "reasoning"];
    qwen: "qwen-code", "nested", ["user", "tool_result"];
}

impl Agent {
    fn sample(&self) -> PathBuf {
        recording::folder(self.id, self.sample)
    }

    fn recordings_give_what_happened(&self) {
        for recording in recording::all(self.id) {
            let scratch = Scratch::new();
            for (input, path) in ["stream", "transcripts"].into_iter().zip(inputs(&recording, &scratch, identity)) {
                println!("the {input} of {}", recording.display());
                let forest = Forest::of(&path, &[]);
                assert!(forest.roots().iter().all(|root| root.name == format!("{AGENT} {}", self.name)));
                truth::check(&recording.join("truth.json"), input, &forest);
            }
        }
    }

    /// Without Copilot CLI's many deltas.
    fn lines_of_stream(&self) -> Vec<String> {
        let stream = fs::read_to_string(self.sample().join("stream.jsonl")).unwrap();
        stream.split_inclusive('\n').filter(|line| !line.contains(r#""ephemeral":true"#)).map(String::from).collect()
    }

    fn a_stream_can_be_rotated_at_any_line(&self) {
        let (lines, scratch) = (self.lines_of_stream(), Scratch::new());
        let whole = export(&scratch.write("whole.jsonl", lines.concat()), &[]);
        for cut in 1..lines.len() {
            println!("before {}", lines[cut]);
            scratch.write("logs/run.jsonl.1", lines[..cut].concat());
            scratch.write("logs/run.jsonl", lines[cut..].concat());
            assert_same_spans(export(&scratch.path("logs"), &[]), whole.clone());
        }
    }

    fn a_stream_can_begin_and_end_at_any_line(&self) {
        let lines = self.lines_of_stream();
        for part in (1..lines.len() - 1).flat_map(|cut| [&lines[..cut], &lines[cut..]]) {
            let outcome = export_bytes(part.concat(), &[]);
            if part.len() > 2 || !outcome.stderr.contains("only bookkeeping lines") {
                let (forest, format) = (Forest::of_output(&outcome.expect_code(0)), format!("{}-stream", self.id));
                assert!(forest.roots().iter().all(|root| root.text("tailspan.format") == Some(&format)), "{part:?}");
            }
        }
    }

    /// Each recording's files grow in every order while the daemon is killed.
    fn growing_files_give_the_spans_of_export(&self) {
        // Five seconds of silence rightly end a run, so a replay that a busy machine holds up says nothing if it differs.
        let is_conclusive = |is_last| {
            let (rig, mut replays) = (Rig::new(), Vec::new());
            for recording in recording::all(self.id) {
                let copy = replays.len() as u64;
                replays.push(Replay::of_file(&rig, &recording.join("stream.jsonl"), copy, &format!("{copy}.jsonl")));
                // The order is one of files, and OpenCode has just one.
                for order in ORDERS.into_iter().take(if self.id == "opencode" { 1 } else { ORDERS.len() }) {
                    replays.push(Replay::of_folder(&rig, &recording.join("transcripts"), replays.len() as u64, order));
                }
            }
            rig.scratch.write("logs/empty", "");
            for _ in 0..4 {
                let daemon = rig.watch(&["logs"]);
                for _ in 0..6 {
                    replays.iter_mut().for_each(|replay| _ = replay.advance(&rig, 1.0 / 24.0));
                    std::thread::sleep(Duration::from_millis(60));
                }
                daemon.kill();
            }
            assert!(replays.iter().all(Replay::is_over));
            let (received, expected) = (rig.finish("logs"), export(&rig.scratch.path("whole"), &[]));
            let differ = || by_id(received.clone()) != by_id(expected.clone());
            let is_conclusive = is_last || !replays.iter().any(Replay::was_held_up) || !differ();
            if is_conclusive {
                assert_same_spans(received, expected);
            }
            is_conclusive
        };
        assert!([false, false, true].into_iter().any(is_conclusive));
    }

    fn exec_passes_the_stream_on_and_traces_it(&self) {
        let (scratch, stream) = (Scratch::new(), self.sample().join("stream.jsonl"));
        let outcome = run(scratch.tailspan(["exec", "--output", "spans", "--", "cat"]).arg(&stream)).expect_code(0);
        assert!(outcome.stdout == fs::read_to_string(&stream).unwrap());
        assert_same_spans(spans::from_lines(&fs::read_to_string(scratch.path("spans")).unwrap()), export(&stream, &[]));
    }

    /// Also when it is read apart from the first, as by a second `exec`.
    fn a_resumed_run_has_a_trace_of_its_own(&self) {
        let mut streams = recording::all(self.id).into_iter().map(|recording| {
            let truth: Value = serde_json::from_slice(&fs::read(recording.join("truth.json")).unwrap()).unwrap();
            (truth["user_prompts"].as_array().unwrap().len(), recording.join("stream.jsonl"))
        });
        let stream = fs::read_to_string(streams.find(|(prompts, _)| *prompts > 1).unwrap().1).unwrap();
        let kind = |line: &str| line.parse::<Value>().map(|it| (it["type"].clone(), it["subtype"].clone())).unwrap();
        let lines: Vec<&str> = stream.split_inclusive('\n').collect();
        let second_process = lines.iter().rposition(|line| kind(line) == kind(lines[0])).unwrap();
        let (first, last) = (&lines[..second_process].concat(), &lines[second_process..].concat());
        let trace = |text: &str| Forest::of_text(text, &[]).roots()[0].trace.clone();
        assert_ne!(trace(first), trace(last));
    }

    fn show_follows_its_logs(&self) {
        let rig = Rig::new();
        let mut replay = Replay::of_folder(&rig, &self.sample().join("transcripts"), 1, ORDERS[0]);
        rig.scratch.write("logs/empty", "");
        let shown = rig.scratch.path("shown");
        let mut command = rig.scratch.tailspan(["show", "--follow", "--since=2020-01-01", "logs"]);
        let follower = Daemon::spawn(command.stdout(fs::File::create(&shown).unwrap()));
        follower.wait_for_log("following");
        let wait_for = |words: &str| wait_until(words, || fs::read_to_string(&shown).unwrap().contains(words));
        replay.advance(&rig, 0.6);
        wait_for(&format!("{} ○ started", self.name));
        replay.advance(&rig, 1.0);
        wait_for("✓ ok");
        wait_for("✗ failed");
    }

    fn a_dead_subagent_is_alerted_on_and_counted(&self) {
        let site = Site::new();
        let daemon = site.watch(&["--alert-on", "all"]);
        let logs = copy_logs(&self.sample(), &site.scratch, "staged", identity);
        let failed = Forest::of(&logs, &[]).subagents().into_iter().find(|span| span.error.is_some()).cloned().unwrap();
        fs::rename(logs, site.scratch.path("in/logs")).unwrap();
        site.wait_for_runs(1);
        let sum = |prefix, label: &str| -> f64 {
            daemon.family(prefix).iter().filter(|(series, _)| series.contains(label)).map(|(_, count)| count).sum()
        };
        wait_until("the run is counted", || sum("runs_total", r#"outcome="ok""#) == 1.0);
        assert_eq!(sum("subagents_total", r#"outcome="error""#), 1.0);
        let spans = site.backend.spans();
        let tokens: u64 = spans.iter().filter_map(|span| span.number("gen_ai.usage.output_tokens")).sum();
        assert_eq!(sum("tokens_total", r#""output""#), tokens as f64);
        let alerts = site.wait_for_alerts(1);
        assert_eq!((kinds(&alerts), &alerts[0]["span_id"]), (vec!["subagent-error"], &failed.id.into()));
    }

    fn only_the_chosen_words_are_exported(&self) {
        for recording in recording::all(self.id) {
            let scratch = Scratch::new();
            for input in inputs(&recording, &scratch, identity) {
                let spans = format!("{:?}", export(&input, &["--content", "none"]));
                assert!(!spans.contains(".py") && !spans.contains("/tmp/demo"), "{}: {spans}", recording.display());
            }
        }
        // The arguments of a call that starts a subagent are a prompt as well.
        let scratch = Scratch::new();
        for input in inputs(&self.sample(), &scratch, identity) {
            let forest = Forest::of(&input, &["--content", "tool-input"]);
            let has_arguments = |call: &&spans::Span| call.text("gen_ai.tool.call.arguments").is_some();
            assert!(forest.all(TOOL).iter().any(has_arguments));
            assert!(!forest.subagents().iter().any(|subagent| has_arguments(&forest.parent(subagent))));
        }
    }

    fn secrets_are_redacted(&self) {
        let (scratch, secret) = (Scratch::new(), format!("ghp_{}", "a1B2".repeat(9)));
        for input in inputs(&self.sample(), &scratch, |text| text.replace(".py", &format!(".py {secret} "))) {
            let exported = |flag| format!("{:?}", export(&input, &["--content=all", flag]));
            assert!(exported("--no-redact").contains(&secret) && !exported("--span-names=detailed").contains(&secret));
        }
    }

    fn check_lists_unknown_kinds(&self) {
        let unknown = |input: &Path| {
            let said = run(Scratch::new().tailspan(["check", "--output", "/dev/null"]).arg(input)).expect_code(0);
            said.stdout.lines().filter(|line| line.starts_with("unknown:")).collect::<String>()
        };
        for recording in recording::all(self.id) {
            let scratch = Scratch::new();
            assert_eq!(inputs(&recording, &scratch, identity).map(|input| unknown(&input)), ["", ""]);
        }
        for (place, kind) in self.kinds.into_iter().enumerate() {
            let (scratch, known) = (Scratch::new(), format!(r#""type":"{kind}""#));
            let inputs = inputs(&self.sample(), &scratch, |text| text.replace(&known, r#""type":"hologram""#));
            assert_says(&unknown(&inputs[place]), "of the kind hologram");
        }
    }

    fn model_calls_have_estimated_costs(&self) {
        // Copilot CLI was recorded with made-up models, and has this spelling for one of GitHub's.
        let real = |text: String| text.replace("demo-large", "claude-opus-4.8").replace("demo-small", "gpt-5-mini");
        let scratch = Scratch::new();
        let forest = Forest::of(&copy_logs(&self.sample(), &scratch, "logs", real), &[]);
        let answered = forest.all(CHAT).into_iter().filter(|chat| chat.error.is_none());
        let sum: f64 = answered.map(|chat| chat.attributes["tailspan.cost.estimated_usd"].as_f64().unwrap()).sum();
        let total = forest.root().attributes["tailspan.usage.estimated_usd"].as_f64().unwrap();
        assert!(sum > 0.0 && (sum - total).abs() < 1e-4, "{sum} {total}");
    }
}
