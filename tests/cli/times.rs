//! No span lasts for the time that a person was away, or that a wrong clock adds.

use serde_json::{Value, json};

use crate::forest::Forest;
use crate::script::*;

const DAY: i64 = 86_400;

fn at(second: i64, line: Value) -> Value {
    merged(line, json!({"timestamp": timestamp(second)}))
}

fn untimed(line: Value) -> Value {
    merged(line, json!({"timestamp": null}))
}

#[track_caller]
fn assert_runs(forest: &Forest, seconds: &[(i64, i64)]) {
    let found: Vec<_> = forest.roots().iter().map(|root| (root.start, root.end)).collect();
    // No span is shorter than a microsecond.
    let due = seconds.iter().map(|(start, end)| (nanos(*start), nanos(*end).max(nanos(*start) + 1_000)));
    assert_eq!(found, due.collect::<Vec<_>>());
}

#[test]
fn a_run_whose_first_line_has_no_time_starts_with_its_first_line_that_has() {
    let run = |start| [untimed(init()), at(start, think("Hm")), at(start + 2, answer("Done")), untimed(result())];
    assert_runs(&Forest::of_text(&stream([run(0), run(DAY)].concat()), &[]), &[(0, 2), (DAY, DAY + 2)]);
}

#[test]
fn a_run_with_no_time_at_all_follows_the_one_before_it() {
    let lines = [init(), answer("Done"), result(), untimed(init()), untimed(result()), untimed(init())];
    assert_runs(&Forest::of_text(&stream(lines), &[]), &[(0, 2), (2, 2), (2, 2)]);
}

#[test]
fn one_line_from_another_century_stretches_no_run() {
    for wrong in [70_000 * DAY, -20_000 * DAY] {
        let lines = [init(), at(wrong, answer("Done")), result(), init(), answer("More"), untimed(result())];
        assert_runs(&Forest::of_text(&stream(lines), &[]), &[(0, 2), (3, 4)]);
    }
}

#[test]
fn answers_that_a_resume_stamped_anew_stay_with_their_prompts() {
    let restamped = |text| at(DAY, answer(text));
    let lines = [
        (1, restamped("One")),
        (100, user("Two?")),
        (101, restamped("Two")),
        (200, user("Three?")),
        (201, restamped("Three")),
        (DAY + 1, user("Four?")),
        (DAY + 4, answer("Four")),
    ];
    assert_runs(&Project::new(lines).traces(), &[(100, 100), (200, 200), (DAY, DAY), (DAY + 1, DAY + 4)]);
}
