//! Many runs: the list, and the flags that pick from it.

use std::fs::File;
use std::time::{Duration, SystemTime};

use crate::support::script::{MAIN, Script};
use crate::support::{self, Scratch, run};
use crate::{assert_has, command, show};

/// One run a day, in files whose names sort the other way. On day 2 a subagent fails, and day 4 is cut off.
fn week() -> Scratch {
    let scratch = Scratch::new();
    for day in 1..=6 {
        let mut script = Script::at(&format!("day-{day}"), format!("2026-03-0{day}T09:00:00Z").parse().unwrap());
        script.say(MAIN, &format!("Day {day}."));
        match day {
            2 => script.failure("a", "Plan", "Plan", "No.").end("Done."),
            4 => script.call(MAIN, "a", "Bash", serde_json::json!({})),
            _ => script.end("Done."),
        };
        scratch.write(&format!("runs/{}.jsonl", 9 - day), script.take());
    }
    scratch.write("runs/notes.txt", "Not an agent's file.\n");
    scratch
}

fn days(scratch: &Scratch, flags: &[&str]) -> Vec<u32> {
    let shown = show(&scratch.path("runs"), 100, flags);
    shown.split("2026-03-0").skip(1).map(|rest| rest[..1].parse().unwrap()).collect()
}

fn id_of(scratch: &Scratch, day: u32) -> String {
    support::export(&scratch.path(&format!("runs/{}.jsonl", 9 - day)), &[]).remove(0).trace
}

#[test]
fn many_runs_are_listed_oldest_first() {
    let scratch = week();
    let id = |day| id_of(&scratch, day)[..8].to_owned();
    let expected = [
        "RUN       STARTED           PROJECT  OUTCOME       SUBAGENTS   TOOK".to_owned(),
        format!("{}  2026-03-01 09:00  shop     ✓ ok                      3.0s", id(1)),
        format!("{}  2026-03-02 09:00  shop     ✓ ok          1/1 failed  7.0s", id(2)),
        "  ↳ Plan: No.".to_owned(),
        format!("{}  2026-03-03 09:00  shop     ✓ ok                      3.0s", id(3)),
        format!("{}  2026-03-04 09:00  shop     ✗ incomplete              2.0s", id(4)),
        "  ↳ the input ended while this was still at work".to_owned(),
    ];
    let listed = show(&scratch.path("runs"), 120, &[]);
    assert_eq!(listed.lines().take(7).collect::<Vec<_>>(), expected);
    assert!(listed.ends_with("\n\n6 runs. Pick with --run ID, --last or --failed.\n"), "{listed}");
    assert_has(&show(&scratch.path("runs"), 80, &[]), &[&format!("{} Mar 02 09:00 shop ✓ ok 1/1 failed 7.0s", id(2))]);
    assert!(show(&scratch.path("runs"), 30, &[]).lines().all(|line| line.chars().count() <= 30));
}

#[test]
fn flags_pick_runs() {
    let scratch = week();
    assert_eq!(days(&scratch, &["--last"]), [6]);
    assert_eq!(days(&scratch, &["--failed"]), [2, 4]);
    assert_eq!(days(&scratch, &["--failed", "--last"]), [4]);
    assert_eq!(days(&scratch, &["--run", &id_of(&scratch, 3)[..8].to_uppercase()]), [3]);
    assert_eq!(days(&scratch, &["--exclude", "[3-6].jsonl"]), [1, 2]);
    assert_eq!(days(&scratch, &["--since", "2026-03-02", "--until", "2026-03-04 09:00"]), [2, 3]);
    assert_eq!(days(&scratch, &["--until", "2026-03-04T08:00:00-02:00", "--last"]), [4]);
    assert_eq!(days(&scratch, &["--sort", "duration"]), [2, 1, 3, 5, 6, 4]);
    assert_eq!(show(&scratch.path("runs"), 100, &["--since", "yesterday"]), "No run in that time.\n");
    assert_has(&show(&scratch.path("runs"), 100, &["--failed"]), &["✗ Plan [failed]", "✗ claude-code [incomplete]"]);
}

#[test]
fn a_copy_of_a_file_adds_no_run() {
    let scratch = week();
    std::fs::copy(scratch.path("runs/7.jsonl"), scratch.path("runs/copy.jsonl")).unwrap();
    assert_eq!(days(&scratch, &[]), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn no_failure_is_good_news() {
    assert_eq!(show(&support::stream("foreground"), 100, &["--failed"]), "Nothing failed in 1 run.\n");
}

#[test]
fn an_id_that_names_no_run_or_several_is_an_error() {
    let scratch = Scratch::new();
    // Of seventeen ids, two share their first digit.
    let runs: String = (0..17).map(|number| Script::new(&number.to_string()).end("Done.").take()).collect();
    let input = scratch.write("runs.jsonl", runs);
    let mut digits: Vec<String> =
        support::export(&input, &[]).iter().filter(|span| span.is_root()).map(|span| span.trace[..1].into()).collect();
    digits.sort();
    let shared = &digits.windows(2).find(|pair| pair[0] == pair[1]).unwrap()[0];
    for (id, message) in
        [(&**shared, "give more of the id"), ("0123456789", "no run's trace id starts with 0123456789")]
    {
        let outcome = run(command(&scratch, 100).args(["runs.jsonl", "--run", id])).expect_code(1);
        assert_has(&outcome.stderr, &[message]);
        assert_eq!(outcome.stdout, "");
    }
}

#[test]
fn with_no_path_it_reads_the_last_day_of_transcripts_and_says_so() {
    let scratch = week();
    std::fs::create_dir_all(scratch.path("home/.claude")).unwrap();
    std::fs::rename(scratch.path("runs"), scratch.path("home/.claude/projects")).unwrap();
    let old = File::options().write(true).open(scratch.path("home/.claude/projects/8.jsonl")).unwrap();
    old.set_modified(SystemTime::now() - Duration::from_secs(3 * 86_400)).unwrap();

    let recent = run(&mut command(&scratch, 100)).expect_code(0);
    assert_has(&recent.stdout, &["5 runs."]);
    assert_has(&recent.stderr, &["only the last 24 hours were read", "--since 30d"]);
    let all = run(command(&scratch, 100).args(["--since", "30d"])).expect_code(0);
    assert_has(&all.stdout, &["6 runs."]);
    assert_eq!(all.stderr, "");
}

#[test]
fn an_unfinished_run_is_running_while_its_last_line_is_recent() {
    let scratch = Scratch::new();
    let outcomes = |minutes: i64, resumed: bool, flags: &[&str]| -> Vec<String> {
        let start = jiff::Timestamp::now() + jiff::SignedDuration::from_mins(minutes);
        let mut lines = Script::at("s", start).spawn(MAIN, "a", "Plan", "Plan").take();
        if resumed {
            lines += &Script::at("s", jiff::Timestamp::now()).end("Done.").take().replace("\"s-", "\"t-");
        }
        let json = show(&scratch.write("run.jsonl", lines), 100, &[&["--json"], flags].concat());
        let runs: Vec<serde_json::Value> = serde_json::from_str(&json).unwrap();
        runs.iter().map(|run| run["outcome"].as_str().unwrap().to_owned()).collect()
    };
    // Each file was written just now, so only the lines' own times tell.
    assert_eq!([outcomes(-60, false, &[]), outcomes(600, false, &[])], [["incomplete"], ["incomplete"]]);
    assert_eq!(outcomes(-1, true, &[]), ["incomplete", "ok"]);
    assert_eq!(outcomes(-1, false, &[]), ["running"]);
    assert!(outcomes(-1, false, &["--failed"]).is_empty());
    let outcome = run(command(&scratch, 100).arg("run.jsonl")).expect_code(0);
    assert_has(&outcome.stdout, &["○ Plan [running]", "○ running for"]);
    assert_has(&outcome.stderr, &["1 run still at work; add --follow"]);
}

#[test]
fn json_has_the_cause_and_the_cost() {
    let runs: serde_json::Value = serde_json::from_str(&show(&support::stream("showcase"), 80, &["--json"])).unwrap();
    let fields = ["outcome", "failed_agent", "error_type", "prompt", "cost_is_estimate"].map(|key| &runs[0][key]);
    assert_eq!(serde_json::json!(fields), serde_json::json!(["ok", "docs-reviewer", "api_error", null, false]));
    assert!(runs[0]["cause"].as_str().unwrap().starts_with("API Error: 400"));
    assert_eq!(format!("{:.2}", runs[0]["cost_usd"].as_f64().unwrap()), "0.49");
}
