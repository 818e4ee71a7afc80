//! Every recording's transcripts, disturbed: reading ends, the traces keep their shape, and some disturbances change
//! no outcome.

use std::fs;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use walkdir::WalkDir;

use crate::disturb::{Disturbance, seeds, test_each_disturbance};
use crate::disturbed_streams::outcomes;
use crate::forest::Forest;
use crate::support::{self, Scratch};

/// A copy of the folder, with most of its logs disturbed, and what was done to them.
fn disturbed(folder: &Path, disturbance: Disturbance, seed: u64) -> (Scratch, Vec<String>) {
    let (scratch, mut done) = (Scratch::new(), Vec::new());
    let files = WalkDir::new(folder).sort_by_file_name().into_iter().map(Result::unwrap);
    for (file, place) in files.filter(|entry| entry.file_type().is_file()).zip(0..) {
        let (text, name) = (fs::read_to_string(file.path()).unwrap(), file.file_name().display());
        let path = format!("projects/{}", file.path().strip_prefix(folder).unwrap().display());
        if !path.ends_with(".jsonl") || (seed + place) % 4 == 3 {
            scratch.write(&path, text);
            continue;
        }
        // Bookkeeping makes up most of a transcript, and would take most of the disturbances.
        let is_kept =
            |line: &&str| seed % 2 == 1 || !line.contains("\"api-request") && !line.contains("\"attachment\"");
        let is_needed = |line: &&str| ["queued_command", "max_turns_reached"].iter().any(|kind| line.contains(kind));
        let text: String = text.split_inclusive('\n').filter(|line| is_kept(line) || is_needed(line)).collect();
        let (bytes, what) = disturbance.apply(&text, seed);
        scratch.write(&path, bytes);
        done.push(format!("{name}: {what}"));
    }
    (scratch, done)
}

fn check(disturbance: Disturbance, keeps_outcomes: bool) {
    let headless = support::recordings().into_iter().map(|name| support::transcripts(&name));
    let interactive = support::interactive_recordings().into_iter().map(|folder| folder.join("transcripts"));
    let mut wrong = Vec::new();
    for folder in headless.chain(interactive) {
        let expected = keeps_outcomes.then(|| outcomes(&Forest::of(&folder, &[])));
        for seed in seeds() {
            let (scratch, done) = disturbed(&folder, disturbance, seed);
            let holds = panic::catch_unwind(AssertUnwindSafe(|| {
                let outcome = support::run(&mut scratch.tailspan(["export", "--output", "-", "projects"]));
                for sign in ["set aside", "panicked"] {
                    assert!(!outcome.stderr.contains(sign), "{}", outcome.stderr);
                }
                // What is left may hold no event.
                let code = i32::from(!keeps_outcomes && outcome.stderr.contains("no agent events"));
                let found = outcomes(&Forest::of_output(&outcome.expect_code(code)));
                assert_eq!(&found, expected.as_ref().unwrap_or(&found), "{}, seed {seed}", folder.display());
            }));
            wrong.extend(holds.is_err().then(|| format!("{}, seed {seed}: {done:?}", folder.display())));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

test_each_disturbance!(check);
