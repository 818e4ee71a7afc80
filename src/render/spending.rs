//! The tokens and dollars of a model call, an agent or a run, and how far they are known.

use serde_json::{Value, json};

use super::outline::{Node, Outline, State};
use super::{Line, View, words};
use crate::model::attribute::Attribute;
use crate::model::event::Ending;
use crate::model::span::Span;

/// A sum of which some parts may be missing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figure {
    pub known: f64,
    pub is_partial: bool,
}

impl Figure {
    fn of(value: Option<f64>) -> Self {
        Self { known: value.unwrap_or(0.0), is_partial: value.is_none() }
    }

    fn count(span: &Span, attribute: Attribute) -> Self {
        Self::of(span.attributes.count(attribute).map(|count| count as f64))
    }

    fn add(&mut self, other: Self) {
        self.known += other.known;
        self.is_partial |= other.is_partial;
    }

    fn whole(self) -> Option<f64> {
        (!self.is_partial).then_some(self.known)
    }

    /// Empty if nothing is known.
    fn text(self, write: impl Fn(f64) -> String) -> String {
        match self.is_partial {
            true if self.known == 0.0 => String::new(),
            true => format!("≥{}", write(self.known)),
            false => write(self.known),
        }
    }

    pub fn as_tokens(self) -> String {
        self.text(|count| words::amount(count as u64))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Spending {
    pub input: Figure,
    pub output: Figure,
    pub cost: Figure,
    /// Some of the cost comes from list prices, and not from the agent.
    pub is_estimate: bool,
}

impl Spending {
    pub const UNKNOWN: Self = {
        let unknown = Figure { known: 0.0, is_partial: true };
        Self { input: unknown, output: unknown, cost: unknown, is_estimate: false }
    };

    pub fn of_call(call: &Span) -> Self {
        if !is_answered(call) {
            return Self::default();
        }
        let dollars = |attribute| call.attributes.number(attribute);
        let stated = dollars(Attribute::CallCost);
        let mut cost = Figure::of(stated.or(dollars(Attribute::EstimatedCost)));
        if cost.is_partial {
            cost.known = dollars(Attribute::MinimumCost).unwrap_or(0.0);
        }
        Self {
            input: Figure::count(call, Attribute::InputTokens),
            output: Figure::count(call, Attribute::OutputTokens),
            cost,
            is_estimate: stated.is_none() && cost.known > 0.0,
        }
    }

    /// Of the agent's own model calls, without its subagents'.
    pub fn of_agent(run: &Outline, agent: &Node) -> Self {
        let mut sum = if shows_all_calls(run, agent) { Self::default() } else { Self::UNKNOWN };
        agent.model_calls.iter().for_each(|call| sum.add(Self::of_call(call)));
        sum
    }

    /// Tokens are the sum of the run's model calls, or else its stated totals. A stated cost goes before an estimate,
    /// since it also covers calls that the input leaves out.
    pub fn of_run(run: &Outline) -> Self {
        let (root, mut sum) = (run.root().span, Self::default());
        run.agents().for_each(|agent| sum.add(Self::of_agent(run, agent)));
        for (figure, total) in
            [(&mut sum.input, Attribute::TotalInputTokens), (&mut sum.output, Attribute::TotalOutputTokens)]
        {
            if figure.is_partial && root.attributes.get(total).is_some() {
                *figure = Figure::count(root, total);
            }
        }
        if let Some(stated) = root.attributes.number(Attribute::Cost) {
            (sum.cost, sum.is_estimate) = (Figure::of(Some(stated)), false);
        }
        sum
    }

    pub fn add(&mut self, other: Self) {
        self.input.add(other.input);
        self.output.add(other.output);
        self.cost.add(other.cost);
        self.is_estimate |= other.is_estimate;
    }

    /// Nothing spent, with the same parts missing.
    pub fn missing(mut self) -> Self {
        (self.input.known, self.output.known, self.cost.known) = (0.0, 0.0, 0.0);
        self
    }

    /// What the marks on a total mean. Its tokens count only `with_tokens`.
    pub fn legend(&self, with_tokens: bool, view: &View) -> Vec<Line> {
        let is_partial = self.cost.is_partial || with_tokens && (self.input.is_partial || self.output.is_partial);
        let notes = [
            (self.is_estimate, "~ is an estimate at list prices."),
            (is_partial, "≥ lacks model calls that have no final count or no price."),
        ];
        notes.iter().filter(|(applies, _)| *applies).flat_map(|(_, note)| view.remark(note)).collect()
    }

    pub fn tokens(&self) -> f64 {
        self.input.known + self.output.known
    }

    /// `$1.20` as stated, `~$1.20` as estimated, `≥$1.20` with a part missing, or empty.
    pub fn dollars(&self) -> String {
        let mark = if self.is_estimate && !self.cost.is_partial { "~" } else { "" };
        self.cost.text(|cost| format!("{mark}{}", words::dollars(cost)))
    }

    /// Adds its fields to a JSON object. A figure with a part missing is `null`, and `at_least` has the rest.
    pub fn write_json(&self, object: &mut Value) {
        let round = |dollars: f64| (dollars * 1e9).round() / 1e9;
        object["input_tokens"] = json!(self.input.whole().map(|count| count as u64));
        object["output_tokens"] = json!(self.output.whole().map(|count| count as u64));
        object["cost_usd"] = json!(self.cost.whole().map(round));
        object["cost_is_estimate"] = json!(self.is_estimate);
        object["at_least"] = json!({
            "input_tokens": self.input.known as u64,
            "output_tokens": self.output.known as u64,
            "cost_usd": round(self.cost.known),
        });
    }
}

fn is_answered(call: &Span) -> bool {
    call.ending == Ending::Ok || call.attributes.get(Attribute::InputTokens).is_some()
}

/// An input may show none of a subagent's model calls, or only some, and then the subagent has no total.
fn shows_all_calls(run: &Outline, agent: &Node) -> bool {
    // A slash command can start a subagent without asking the main agent's model.
    let mut calls = agent.children.iter().map(|child| &run.nodes[*child]);
    let only_delegates = calls.len() > 0 && calls.all(|call| call.has(Attribute::Inferred));
    let has_total = agent.span.attributes.get(Attribute::TotalInputTokens).is_some();
    match (agent.span.is_root(), agent.model_calls.is_empty()) {
        (true, false) => true,
        // A run that ended well has called a model, even if the input does not show it.
        (true, true) => only_delegates || !has_total && !matches!(agent.state, State::Ok | State::Unknown),
        (false, false) => has_total || !agent.model_calls.iter().any(|call| is_answered(call)),
        (false, true) => false,
    }
}
