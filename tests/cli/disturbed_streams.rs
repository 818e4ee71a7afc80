//! Every recorded stream, disturbed: reading ends, the traces keep their shape, and some disturbances change no outcome.

use std::panic::{self, AssertUnwindSafe};

use crate::disturb::{Disturbance, seeds, test_each_disturbance};
use crate::forest::{AGENT, Forest, TOOL, export_bytes, kind, recorded};
use crate::support;

/// Each agent and call by its id, with its outcome.
pub fn outcomes(forest: &Forest) -> Vec<String> {
    let spans = forest.0.iter().filter(|span| matches!(kind(span), AGENT | TOOL));
    let mut outcomes: Vec<String> = spans
        .map(|span| {
            let id = span.text(if kind(span) == TOOL { "gen_ai.tool.call.id" } else { "tailspan.agent.id" });
            format!("{} {id:?} {:?}", kind(span), span.outcome())
        })
        .collect();
    outcomes.sort();
    outcomes
}

fn check(disturbance: Disturbance, keeps_outcomes: bool) {
    let mut wrong = Vec::new();
    // One recording is a single JSON array.
    for name in support::recordings().into_iter().filter(|name| name != "json-array") {
        // The estimates make up most of a stream, and would take most of the disturbances.
        let text: String =
            recorded(&name).split_inclusive('\n').filter(|it| !it.contains("\"subtype\":\"thinking_tokens")).collect();
        let expected = keeps_outcomes.then(|| outcomes(&Forest::of_text(&text, &[])));
        for seed in seeds() {
            let (bytes, done) = disturbance.apply(&text, seed);
            let holds = panic::catch_unwind(AssertUnwindSafe(|| {
                let outcome = export_bytes(&bytes, &[]);
                // What is left may hold no event.
                let code = i32::from(!keeps_outcomes && outcome.stderr.contains("no agent events"));
                let found = outcomes(&Forest::of_output(&outcome.expect_code(code)));
                assert_eq!(&found, expected.as_ref().unwrap_or(&found), "{name}, seed {seed}");
            }));
            wrong.extend(holds.is_err().then(|| format!("{name}, seed {seed}: {done}")));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

test_each_disturbance!(check);
