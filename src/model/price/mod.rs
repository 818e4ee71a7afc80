//! What a model call costs at list prices: the bundled table, and the user's own prices over it.

#[cfg(test)]
mod tests;

use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use rustc_hash::FxHashMap;

use crate::model::attribute::Name;
use crate::model::event::Usage;
use crate::model::time::Time;

const TABLE: &str = include_str!("prices.tsv");
/// The kinds of token, in the order of the table's columns.
const KINDS: [&str; 5] = ["input", "output", "cache_read", "cache_write", "cache_write_1h"];
/// Model names come from the input, so only this many are remembered.
const MAX_MODELS: usize = 256;

/// Dollars per million tokens, for each of [`KINDS`].
type Rates = [Option<f64>; 5];

/// Rates that hold from a time on, for calls with more input tokens than `above`.
#[derive(Clone, Copy, Debug, Default)]
struct Row {
    from: Time,
    above: u64,
    rates: Rates,
}

static BUNDLED: LazyLock<FxHashMap<&str, Vec<Row>>> = LazyLock::new(|| {
    let mut models = FxHashMap::<_, Vec<Row>>::default();
    for (names, row) in TABLE.lines().filter_map(parse_row) {
        names.split(',').for_each(|name| models.entry(name).or_default().push(row));
    }
    models
});

fn parse_row(line: &str) -> Option<(&str, Row)> {
    let mut cells = line.split('\t');
    let (names, day, above) = (cells.next()?, cells.next()?, cells.next()?.parse().ok()?);
    let from = if day == "-" { Time::default() } else { Time::parse(&format!("{day}T00:00:00Z"))? };
    Some((names, Row { from, above, rates: KINDS.map(|_| cells.next()?.parse().ok()) }))
}

/// One of the user's own prices, written `MODEL.KIND=DOLLARS`.
#[derive(Clone, Debug)]
pub struct OwnPrice {
    model: String,
    kind: usize,
    dollars: f64,
}

impl FromStr for OwnPrice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let form = "write MODEL.KIND=DOLLARS, such as my-model.input=2.5";
        let (key, dollars) = text.rsplit_once('=').ok_or(form)?;
        let (model, kind) = key.rsplit_once('.').filter(|(model, _)| !model.is_empty()).ok_or(form)?;
        let unknown = || format!("`{kind}` is no kind of token; the kinds are {}", KINDS.join(", "));
        let kind = KINDS.iter().position(|known| *known == kind.replace('-', "_")).ok_or_else(unknown)?;
        let dollars = dollars.trim().parse().ok().filter(|dollars| (0.0..1e9).contains(dollars));
        Ok(Self { model: spelling(model), kind, dollars: dollars.ok_or("give the dollars for a million tokens")? })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Prices {
    own: Arc<[OwnPrice]>,
    /// The rows of each model that has been asked for. One with no price has none.
    models: FxHashMap<Name, Vec<Row>>,
    unpriced: Vec<Name>,
}

impl Prices {
    pub fn new(own: &[OwnPrice]) -> Result<Self, String> {
        let prices = Self { own: own.into(), ..Self::default() };
        match own.iter().find(|price| prices.rows(&price.model).is_empty()) {
            Some(price) => Err(format!("{} has no bundled price, so it needs both `input` and `output`", price.model)),
            None => Ok(prices),
        }
    }

    /// The same prices, without the models that have been asked for.
    pub fn without_cache(&self) -> Self {
        Self { own: self.own.clone(), ..Self::default() }
    }

    /// The dollars for the counts that `usage` has. `None` if the model has no price.
    pub fn cost(&mut self, model: &Name, time: Time, usage: &Usage) -> Option<f64> {
        if let Some(rows) = self.models.get(model) {
            return cost(rows, time, usage);
        }
        let rows = self.rows(model);
        let dollars = cost(&rows, time, usage);
        // A call without an output count would have no estimate anyway, so it is no reason to name its model.
        if self.models.len() < MAX_MODELS && (dollars.is_some() || usage.output.is_some()) {
            self.unpriced.extend(rows.is_empty().then(|| model.clone()));
            self.models.insert(model.clone(), rows);
        }
        dollars
    }

    /// The models that have turned out to have no price. Each is given once.
    pub fn take_unpriced(&mut self) -> Vec<Name> {
        std::mem::take(&mut self.unpriced)
    }

    fn rows(&self, model: &str) -> Vec<Row> {
        let names = names(model);
        let bundled = names.iter().find_map(|name| BUNDLED.get(&**name));
        let mut rows = bundled.cloned().unwrap_or_else(|| vec![Row::default()]);
        // The most exact name comes last, and stands.
        for own in names.iter().rev().flat_map(|name| self.own.iter().filter(move |own| own.model == *name)) {
            rows.iter_mut().for_each(|row| row.rates[own.kind] = Some(own.dollars));
        }
        rows.retain(|row| matches!(row.rates, [Some(_), Some(_), ..]));
        rows
    }
}

fn cost(rows: &[Row], time: Time, usage: &Usage) -> Option<f64> {
    let count = |tokens: Option<u64>| tokens.unwrap_or(0);
    let row = rows.iter().rfind(|row| row.from <= time && (row.above == 0 || count(usage.input) > row.above));
    let [input, output, read, write, write_1h] = row.or(rows.first())?.rates;
    let (input, output) = (input?, output?);
    let (cached, written) = (count(usage.cache_read), count(usage.cache_creation));
    let written_1h = count(usage.cache_creation_1h).min(written);
    let parts = [
        (count(usage.input).saturating_sub(cached).saturating_sub(written), input),
        (count(usage.output), output),
        (cached, read.unwrap_or(input)),
        (written - written_1h, write.unwrap_or(input)),
        (written_1h, write_1h.or(write).unwrap_or(input)),
    ];
    Some(parts.iter().map(|(tokens, rate)| *tokens as f64 * rate).sum::<f64>() / 1e6)
}

/// Gateways write `claude-opus-4.8` for `claude-opus-4-8`.
fn spelling(model: &str) -> String {
    model.trim().to_lowercase().replace('.', "-")
}

/// The names under which a model may be listed, the most exact first.
fn names(model: &str) -> Vec<String> {
    // A router or an ARN comes before a slash. Vertex's version follows `@`, and a context size `[`.
    let name = model.rsplit('/').next().and_then(|name| name.split(['@', '[']).next()).unwrap_or_default();
    // Bedrock's ids are `[region.]vendor.model[-v1:0]`, and cost more outside the `global` region.
    let bedrock = ["anthropic.", "openai."].into_iter().find_map(|vendor| name.split_once(vendor));
    let dated = spelling(bedrock.map_or(name, |(_, name)| name));
    let dated = without(without(&dated, &["-v#:#", "-v#", "-#:#"]), &["-latest"]);
    let undated = without(dated, &["-########", "-####-##-##"]);
    let regional = bedrock.filter(|(region, _)| *region != "global.").map(|_| format!("regional-{undated}"));
    [spelling(model)].into_iter().chain(regional).chain([dated.to_owned(), undated.to_owned()]).collect()
}

/// `name` without the first of these endings that it has. `#` stands for a digit.
fn without<'a>(name: &'a str, endings: &[&str]) -> &'a str {
    let cut = |ending: &&str| {
        let (head, tail) = name.split_at_checked(name.len().checked_sub(ending.len())?)?;
        let is_same = |(due, got): (u8, u8)| if due == b'#' { got.is_ascii_digit() } else { got == due };
        ending.bytes().zip(tail.bytes()).all(is_same).then_some(head)
    };
    endings.iter().find_map(cut).unwrap_or(name)
}
