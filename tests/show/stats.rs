//! `tailspan stats`, against the recordings' truth and the costs that their streams state.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use crate::assert_has;
use crate::support::script::{MAIN, Script};
use crate::support::{self, Scratch, run};

fn stats(inputs: &[&Path], flags: &[&str]) -> String {
    run(Scratch::new().tailspan(["stats"]).env("COLUMNS", "80").args(inputs).args(flags)).expect_code(0).stdout
}

fn rows(inputs: &[&Path], by: &str) -> Vec<Value> {
    serde_json::from_str(&stats(inputs, &["--json", "--by", by])).unwrap()
}

/// The input tokens, output tokens and dollars that a stream's last result states for each model.
fn stated(recording: &str) -> BTreeMap<String, [f64; 3]> {
    let stream = std::fs::read_to_string(support::stream(recording)).unwrap();
    let result =
        stream.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).rfind(|it| it["type"] == "result");
    let figures = |(model, usage): (&String, &Value)| {
        let sum = |keys: &[&str]| keys.iter().map(|key| usage[key].as_f64().unwrap()).sum();
        let input = sum(&["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"]);
        (model.clone(), [input, sum(&["outputTokens"]), sum(&["costUSD"])])
    };
    result.unwrap()["modelUsage"].as_object().unwrap().iter().map(figures).collect()
}

#[track_caller]
fn assert_sums<'a>(rows: &[Value], due: impl Iterator<Item = &'a [f64; 3]> + Clone) {
    for (place, key) in ["input_tokens", "output_tokens", "cost_usd"].into_iter().enumerate() {
        let got: f64 = rows.iter().map(|row| row[key].as_f64().unwrap()).sum();
        let due: f64 = due.clone().map(|figures| figures[place]).sum();
        assert!((got - due).abs() < 1e-6, "{key} is {got}, and was stated as {due}");
    }
}

#[test]
fn every_grouping_adds_up_to_what_the_agent_stated() {
    let (input, stated) = (support::transcripts("showcase"), stated("showcase"));
    for by in ["project", "day", "agent", "model"] {
        assert_sums(&rows(&[&input], by), stated.values());
    }
    let models = rows(&[&input], "model");
    assert!(models.is_sorted_by(|a, b| a["cost_usd"].as_f64() >= b["cost_usd"].as_f64()));
    for row in models {
        assert_sums(std::slice::from_ref(&row), [&stated[row["key"].as_str().unwrap()]].into_iter());
    }
    let failed: Vec<Value> = rows(&[&input], "agent").into_iter().filter(|row| row["failed"] == 1).collect();
    assert_eq!(json!([failed.len(), failed[0]["key"]]), json!([1, "docs-reviewer"]));
}

#[test]
fn a_main_agent_that_only_delegates_costs_nothing() {
    assert_sums(&rows(&[&support::transcripts("skill-slash")], "agent"), stated("skill-slash").values());
}

#[test]
fn a_model_without_a_price_is_named_once_and_totals_say_what_they_lack() {
    let scratch = Scratch::new();
    for name in ["parallel", "nested", "hooks", "mcp-tool"] {
        let files = walkdir::WalkDir::new(support::transcripts(name)).into_iter().map(Result::unwrap);
        for file in files.filter(|file| file.file_type().is_file()) {
            let path = file.path().strip_prefix(support::fixture("recordings")).unwrap();
            let text = std::fs::read_to_string(file.path()).unwrap();
            let model = if name == "parallel" { "claude-opus-5-6" } else { "own" };
            scratch.write(path.to_str().unwrap(), text.replace("claude-opus-5-6", model).replace("cost-state", "mode"));
        }
    }
    for command in ["stats", "show"] {
        let outcome = run(&mut scratch.tailspan([command, "."])).expect_code(0);
        assert_eq!(outcome.stderr.matches("\"own\" has no price").count(), 1, "{}", outcome.stderr);
        assert_has(&outcome.stdout, &["≥$", "≥ lacks model calls that have no final count or no price."]);
        let priced = run(&mut scratch.tailspan([command, ".", "--prices=own.input=1", "--prices=own.output=2"]));
        assert!(!priced.stdout.contains('≥') && priced.stdout.contains("~$"), "{}", priced.stdout);
    }
}

#[test]
fn a_figure_that_is_not_known_is_null_and_a_total_says_so() {
    let input = support::stream("showcase");
    assert_sums(&rows(&[&input], "project"), stated("showcase").values());
    for row in rows(&[&input], "model") {
        assert!(row["output_tokens"].is_null() && row["cost_usd"].is_null() && row["input_tokens"].is_u64(), "{row}");
        assert!(row["at_least"]["cost_usd"].as_f64() > Some(0.0));
    }
    assert_has(&stats(&[&input], &["--by", "model"]), &["total", "486k ? ≥$", "≥ lacks"]);
    let unforwarded = rows(&[&support::stream("foreground-unforwarded")], "agent");
    assert!(unforwarded.iter().any(|row| row["key"] == "general-purpose" && row["input_tokens"].is_null()));
}

#[test]
fn the_slowest_tool_call_is_named_and_times_pick_runs() {
    let scratch = Scratch::new();
    for day in 1..=3 {
        let mut script = Script::at(&day.to_string(), format!("2026-03-0{day}T09:00:00Z").parse().unwrap());
        script.call(MAIN, "a", "Bash", json!({ "command": format!("make {day}") }));
        (0..day % 3).for_each(|_| _ = script.think(MAIN, "Hm."));
        script.result(MAIN, "a", Err("No")).call(MAIN, "b", "Read", json!({})).result(MAIN, "b", Ok(""));
        let lines = script.end("Done.").take();
        scratch.write(&format!("{day}.jsonl"), &lines);
        scratch.write(&format!("copy/{day}.jsonl"), &lines);
    }
    let input = scratch.path("");
    let table = stats(&[&input], &["--by", "tool"]);
    assert_has(&table, &["Bash 3 3 6.0s 3.0s", "make 2", "Read 3 0 3.0s 1.0s", "total 6 3 9.0s"]);
    let days = stats(&[&input], &["--by", "day", "--since", "2026-03-02", "--until", "2026-03-03"]);
    assert_has(&days, &["COST 2026-03-02 1 0", "total 1 0"]);
    assert_eq!(stats(&[&input], &["--failed"]), "Nothing failed in 3 runs.\n");
    assert_eq!(stats(&[&input], &["--since", "today", "--json"]), "[]\n");
}

/// Each `console` block of the manual, with the recordings that it names.
#[test]
fn the_manual_shows_real_output() {
    let project = Path::new(env!("CARGO_MANIFEST_DIR"));
    let manual = std::fs::read_to_string(project.join("docs/show.md")).unwrap();
    let blocks: Vec<&str> = manual.split("```console\n$ tailspan ").skip(1).collect();
    assert!(blocks.len() >= 4);
    for block in blocks {
        let (command, due) = block.split_once("```").unwrap().0.split_once('\n').unwrap();
        let (scratch, arguments) = (Scratch::new(), command.split(' ').map(|word| word.trim_matches('\'')));
        let outcome = run(scratch.tailspan(arguments).env("COLUMNS", "80").current_dir(project));
        assert_eq!(outcome.stdout, due, "{command}");
    }
}
