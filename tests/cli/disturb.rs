//! Disturbs the lines of one file in the ways that real files are disturbed. It knows no format.

use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Lines that are this close were written at one moment.
const MOMENT_MILLIS: i64 = 2;
const ID_KEYS: [&str; 7] = ["id", "uuid", "tool_use_id", "parent_tool_use_id", "task_id", "agent_id", "agentId"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disturbance {
    SwapLinesOfOneMoment,
    RepeatStretch,
    RepeatId,
    DropKind,
    Cut,
}

/// The seeds to try: `0..TAILSPAN_TEST_ROUNDS`, and by default the first alone.
pub fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("TAILSPAN_TEST_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap())
}

impl Disturbance {
    /// The disturbed text, and what was done to it. The same text and seed give the same result.
    pub fn apply(self, text: &str, seed: u64) -> (Vec<u8>, String) {
        let mut state = xxh3_64_with_seed(text.as_bytes(), seed);
        let mut below = |limit: usize| {
            state = xxh3_64_with_seed(&state.to_le_bytes(), seed);
            (state % limit.max(1) as u64) as usize
        };
        let mut lines: Vec<&str> = text.lines().collect();
        let parsed: Vec<Value> = lines.iter().map(|line| serde_json::from_str(line).unwrap_or_default()).collect();
        let done = match self {
            Self::SwapLinesOfOneMoment => {
                let mut swapped = Vec::new();
                for at in 1..lines.len() {
                    let gap = millis(&parsed[at]).zip(millis(&parsed[at - 1])).map(|(a, b)| (a - b).abs());
                    if gap.is_some_and(|gap| gap <= MOMENT_MILLIS) && swapped.last() != Some(&at) && below(3) == 0 {
                        lines.swap(at - 1, at);
                        swapped.push(at + 1);
                    }
                }
                format!("swapped lines {swapped:?} with the ones before them")
            }
            Self::RepeatStretch => {
                let end = below(lines.len()) + 1;
                let start = end.saturating_sub(below(40) + 1);
                lines.splice(end..end, lines[start..end].to_vec());
                format!("repeated lines {} to {end}", start + 1)
            }
            Self::DropKind => {
                let dropped = kind(&parsed[below(parsed.len())]);
                lines = lines.iter().zip(&parsed).filter(|(_, line)| kind(line) != dropped).map(|it| *it.0).collect();
                format!("dropped {dropped}")
            }
            Self::RepeatId => {
                let key = ID_KEYS[below(ID_KEYS.len())];
                let ids: Vec<&str> = parsed.iter().flat_map(|line| values_of(line, key)).collect();
                let (Some(old), Some(new)) = (ids.get(below(ids.len())), ids.get(below(ids.len()))) else {
                    return (text.into(), format!("found no {key}"));
                };
                return (text.replace(old, new).into(), format!("replaced {old} with {new}"));
            }
            Self::Cut => {
                let (a, b) = (below(text.len()), below(text.len()));
                let kept = [0..a, a..text.len(), a.min(b)..a.max(b)][below(3)].clone();
                return (text.as_bytes()[kept.clone()].into(), format!("kept bytes {kept:?}"));
            }
        };
        ((lines.join("\n") + "\n").into(), done)
    }
}

fn millis(line: &Value) -> Option<i64> {
    let written = line["timestamp"].as_str().or(line["written_at"].as_str())?;
    Some(written.parse::<jiff::Timestamp>().ok()?.as_millisecond())
}

fn kind(line: &Value) -> String {
    format!("{} {} {}", line["type"], line["subtype"], line["message"]["content"][0]["type"])
}

fn values_of<'a>(value: &'a Value, key: &str) -> Vec<&'a str> {
    match value {
        Value::Object(fields) => {
            let own = fields.get(key).and_then(Value::as_str).filter(|id| !id.is_empty());
            own.into_iter().chain(fields.values().flat_map(|field| values_of(field, key))).collect()
        }
        Value::Array(items) => items.iter().flat_map(|item| values_of(item, key)).collect(),
        _ => Vec::new(),
    }
}

/// A test for each disturbance. `$check` also gets whether that must leave all outcomes as they are.
macro_rules! test_each_disturbance {
    ($check:ident) => {
        #[test]
        fn swapping_lines_of_one_moment_changes_no_outcome() {
            $check(Disturbance::SwapLinesOfOneMoment, true);
        }

        #[test]
        fn repeating_a_stretch_changes_no_outcome() {
            $check(Disturbance::RepeatStretch, true);
        }

        #[test]
        fn a_repeated_id_keeps_the_shape() {
            $check(Disturbance::RepeatId, false);
        }

        #[test]
        fn a_missing_kind_of_line_keeps_the_shape() {
            $check(Disturbance::DropKind, false);
        }

        #[test]
        fn a_cut_keeps_the_shape() {
            $check(Disturbance::Cut, false);
        }
    };
}
pub(crate) use test_each_disturbance;
