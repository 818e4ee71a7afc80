use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::{MASK, Redactor};

/// Stands for a generated secret in the samples, so that no scanner takes this file for a leak.
const GENERATED: char = '§';

fn redactor() -> Redactor {
    Redactor::new(std::iter::empty(), Vec::new()).unwrap()
}

fn samples(table: &str) -> impl Iterator<Item = String> {
    let generated = "Zq8xT4vLm9Kp2Wd7".repeat(2) + "Rb3Nc6Yh";
    let lines = table.lines().filter(|line| !line.is_empty() && !line.starts_with("# "));
    lines.map(move |line| line.replace(GENERATED, &generated).replace('⏎', "\n").replace('␛', "\x1b").replace('¦', ""))
}

#[test]
fn just_the_secret_of_each_sample_is_masked() {
    let (redactor, marked) = (redactor(), regex::Regex::new("(?s)«.*?»").unwrap());
    let wrong = samples(include_str!("secrets.txt")).filter_map(|sample| {
        let (text, expected) = (sample.replace(['«', '»'], ""), marked.replace_all(&sample, MASK));
        let masked = redactor.apply(&text);
        (masked != expected || redactor.apply(&masked) != masked).then(|| format!("{sample} gives {masked}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn ordinary_text_and_code_stay() {
    let redactor = redactor();
    let masked = samples(include_str!("plain.txt")).map(|text| (redactor.apply(&text).into_owned(), text));
    assert_eq!(masked.filter(|(masked, text)| masked != text).map(|(masked, _)| masked).collect::<Vec<_>>(), [""; 0]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 32, ..ProptestConfig::default() })]

    /// Joins pieces of the samples, with characters of several bytes between them.
    #[test]
    fn no_text_causes_a_panic(cuts in prop::collection::vec((any::<Index>(), 1..30_usize, 0..6_usize), 2_000)) {
        let all = samples(include_str!("secrets.txt")).collect::<String>();
        let all: Vec<char> = all.replace(['«', '»'], "").chars().collect();
        let redactor = redactor();
        for pieces in cuts.chunks(4) {
            let mut text = String::new();
            for (start, length, joint) in pieces {
                text.extend(all[start.index(all.len())..].iter().take(*length));
                text.push_str(["", "", "é", "語", "\\", "\n"][*joint]);
            }
            redactor.apply(&text);
        }
    }
}
