use super::{OwnPrice, Prices, TABLE, parse_row};
use crate::model::event::Usage;
use crate::model::time::Time;

fn dollars(prices: &mut Prices, model: &str, day: &str, usage: Usage) -> Option<f64> {
    let cost = prices.cost(&model.into(), Time::parse(&format!("{day}T12:00:00Z")).unwrap(), &usage);
    cost.map(|cost| (cost * 1e6).round() / 1e6)
}

fn tokens(input: u64, output: u64) -> Usage {
    Usage { input: Some(input), output: Some(output), ..Usage::default() }
}

fn own(prices: &[&str]) -> Result<Prices, String> {
    Prices::new(&prices.iter().map(|price| price.parse()).collect::<Result<Vec<OwnPrice>, _>>()?)
}

#[test]
fn every_row_of_the_table_is_read() {
    for line in TABLE.lines().filter(|line| !line.starts_with('#')) {
        assert!(parse_row(line).is_some_and(|(_, row)| matches!(row.rates, [Some(_), Some(_), ..])), "{line}");
    }
}

#[test]
fn a_model_is_found_under_the_ids_of_clouds_and_gateways() {
    let mut prices = Prices::default();
    for (model, due) in [
        ("claude-sonnet-4-5-20250929", Some(0.3)),
        ("claude-sonnet-4-5[1m]", Some(0.3)),
        ("claude-sonnet-4-5@20250929", Some(0.3)),
        ("anthropic/claude-sonnet-4.5", Some(0.3)),
        ("global.anthropic.claude-sonnet-4-5-20250929-v1:0", Some(0.3)),
        ("eu.anthropic.claude-sonnet-4-5-20250929-v1:0", Some(0.33)),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-opus-4-6-v1", Some(0.55)),
        ("claude-opus-4-20250514", Some(1.5)),
        ("gpt-5-codex", Some(0.125)),
        ("gpt-5-mini-2025-08-07", Some(0.025)),
        ("models/gemini-3.1-pro-preview", Some(0.2)),
        // A later model never takes the price of one whose name begins the same.
        ("claude-opus-4-99", None),
        ("é", None),
    ] {
        assert_eq!(dollars(&mut prices, model, "2026-12-01", tokens(100_000, 0)), due, "{model}");
    }
    assert_eq!(prices.take_unpriced(), ["claude-opus-4-99".into(), "é".into()]);
    dollars(&mut prices, "é", "2026-12-01", tokens(1, 1));
    assert!(prices.take_unpriced().is_empty());
}

#[test]
fn each_kind_of_token_has_its_rate() {
    let usage = Usage {
        cache_read: Some(100_000),
        cache_creation: Some(30_000),
        cache_creation_1h: Some(10_000),
        ..tokens(131_000, 2_000)
    };
    // 1,000 at $5, 2,000 at $25, 100,000 at $0.50, 20,000 at $6.25 and 10,000 at $10.
    assert_eq!(dollars(&mut Prices::default(), "claude-opus-4-5", "2026-12-01", usage), Some(0.33));
}

#[test]
fn a_long_context_costs_more_for_as_long_as_it_did() {
    let mut prices = Prices::default();
    assert_eq!(dollars(&mut prices, "claude-opus-4-6", "2026-02-20", tokens(200_000, 0)), Some(1.0));
    assert_eq!(dollars(&mut prices, "claude-opus-4-6", "2026-02-20", tokens(300_000, 0)), Some(3.0));
    assert_eq!(dollars(&mut prices, "claude-opus-4-6", "2026-06-01", tokens(300_000, 0)), Some(1.5));
}

#[test]
fn own_prices_extend_and_override_the_table() {
    let mut prices = own(&["My-1.5.input=2", "my-1.5.output=4", "claude-opus-4-5.output=10"]).unwrap();
    let usage = Usage { cache_read: Some(50_000), ..tokens(100_000, 100_000) };
    assert_eq!(dollars(&mut prices, "my-1.5", "2026-12-01", usage), Some(0.6));
    assert_eq!(dollars(&mut prices, "claude-opus-4-5-20251101", "2026-12-01", usage), Some(1.275));
    for wrong in ["mine.input=2", "gpt-5.input=-1", "gpt-5.input=NaN", "gpt-5.inptu=1", "input=1"] {
        assert!(own(&[wrong]).is_err(), "{wrong}");
    }
}
