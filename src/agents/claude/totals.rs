//! Turns the CLI's running totals into what each run added.

use serde::{Deserialize, Serialize};

use super::line::{Line, ModelUsages};
use crate::agents::lenient::Object;
use crate::model::event::Tokens;

/// The totals as last stated.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    tokens: Tokens,
    cost: f64,
    /// The runs that began since then.
    pub runs: u64,
}

impl Totals {
    /// Takes the totals on a `result` or `cost-state` line, and gives the increase in tokens and in cost.
    pub fn advance(&mut self, line: &Line) -> (Option<Tokens>, Option<f64>) {
        let (tokens, cost) = (line.model_usage.as_ref().map(sum_tokens), line.total_cost_usd.0);
        let shrank = tokens.is_some_and(|now| now.input < self.tokens.input || now.output < self.tokens.output);
        if shrank || cost.is_some_and(|cost| cost < self.cost) {
            // Older versions start again from zero in each process.
            *self = Self::default();
        }
        let added_tokens =
            tokens.map(|now| Tokens { input: now.input - self.tokens.input, output: now.output - self.tokens.output });
        let added_cost = cost.map(|cost| cost - self.cost);
        *self = Self { tokens: tokens.unwrap_or(self.tokens), cost: cost.unwrap_or(self.cost), runs: 0 };
        match line.model_usage_since_last_result.as_ref() {
            Some(stated) => (Some(sum_tokens(stated)), sum_cost(stated).or(added_cost)),
            None => (added_tokens, added_cost),
        }
    }
}

fn sum_tokens(models: &ModelUsages) -> Tokens {
    models.values().filter_map(Object::get).fold(Tokens::default(), |sum, model| {
        let inputs = [&model.input_tokens, &model.cache_read_input_tokens, &model.cache_creation_input_tokens];
        let input = inputs.iter().fold(0u64, |sum, count| sum.saturating_add(count.unwrap_or(0)));
        sum.plus(Tokens { input, output: model.output_tokens.unwrap_or(0) })
    })
}

fn sum_cost(models: &ModelUsages) -> Option<f64> {
    models.values().try_fold(0.0, |sum, model| Some(sum + model.get()?.cost.0?))
}
