//! Reads the config file.
//!
//! An option whose value is named `TABLE` gets each table whole, in TOML's inline form, for its parser to deserialize.
//! That holds for `[name."key"]` and for each `[[name]]`. Any other option gets a table as `key=value` pairs.

use std::collections::BTreeMap;
use std::path::Path;

use clap::Arg;
use toml::{Spanned, Value};

use super::UsageError;
use super::setting::{self, Setting};

/// Checks the keys of all commands, since one file serves them all.
pub fn read(path: &Path, cli: &clap::Command) -> Result<BTreeMap<String, Setting>, UsageError> {
    let shown = path.display();
    let text = std::fs::read_to_string(path)
        .map_err(|error| UsageError(format!("cannot read the config file {shown}: {error}")))?;
    let place = |offset| format!("{shown}:{}", text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1);
    // The parser's own message quotes the line, which may hold a secret.
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(&text).map_err(|error| {
        UsageError(format!("{}: {}", place(error.span().unwrap_or_default().start), error.message()))
    })?;
    let (mut settings, mut problems) = (BTreeMap::new(), Vec::new());
    for (written, value) in table {
        let (place, key) = (place(written.span().start), written.get_ref().replace('-', "_"));
        let Some(option) = cli.get_subcommands().flat_map(setting::options).find(|it| *it.get_id() == key) else {
            problems.push(format!("{place}: unknown key `{written}`; the keys are the long options' names, such as `endpoint` and `idle_timeout`"));
            continue;
        };
        let source = format!("{place}: `{written}`");
        match values_of(option, &value).and_then(|values| setting::checked(option, values)) {
            Ok(values) => _ = settings.insert(key, Setting { values, source }),
            Err(why) => problems.push(format!("{source}: {why}")),
        }
    }
    if problems.is_empty() { Ok(settings) } else { Err(UsageError(problems.join("; "))) }
}

/// A value in the file, as the flag would be given it.
fn values_of(option: &Arg, value: &Value) -> Result<Vec<String>, String> {
    let takes_tables = option.get_value_names().is_some_and(|names| names == ["TABLE"]);
    let values = flattened(value);
    match value {
        Value::Table(_) if takes_tables => Ok(vec![value.to_string()]),
        Value::Array(tables) if takes_tables => Ok(tables.iter().map(Value::to_string).collect()),
        _ if option.get_id() == "content" => Ok(vec![if values.is_empty() { "none".into() } else { values.join(",") }]),
        Value::Array(_) | Value::Table(_) if !setting::is_list(option) => Err("it takes one value".into()),
        _ if values.is_empty() && option.get_id() == "alert_on" => Err("name at least one kind of alert".into()),
        _ => Ok(values),
    }
}

/// A table gives `key=value` pairs. TOML reads the dots of a key such as `k8s.pod.name` as tables in tables.
pub(super) fn flattened(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Array(values) => values.iter().flat_map(flattened).collect(),
        Value::Table(table) => {
            let pairs = table.iter().flat_map(|(key, value)| {
                let joint = if value.is_table() { '.' } else { '=' };
                flattened(value).into_iter().map(move |rest| format!("{key}{joint}{rest}"))
            });
            pairs.collect()
        }
        other => vec![other.to_string()],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_can_take_whole_tables() {
        let file: toml::Table =
            "[prices.'m.1']\ninput = 3\n[[input]]\npath = 'a'\n[[input]]\npath = 'b'".parse().unwrap();
        let taken = |key: &str| -> Vec<Value> {
            let values = values_of(&Arg::new("any").value_name("TABLE"), &file[key]).unwrap();
            values.iter().map(|value| value.parse().unwrap()).collect()
        };
        assert_eq!(taken("prices"), [file["prices"].clone()]);
        assert_eq!(Value::Array(taken("input")), file["input"]);
    }
}
