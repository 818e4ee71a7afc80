//! Makes variables and the config file the defaults of the flags, so that one parser checks all three.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, ValueHint};
use opentelemetry_otlp as otlp;
use percent_encoding::percent_decode_str;

use super::cli::{Cli, Command};
use super::{Environment, UsageError};

/// A setting's values, and where they came from.
type Setting = (Vec<String>, String);

/// Exits by itself for `--help` and for a wrong flag.
pub fn parse(environment: &Environment) -> Result<Command, UsageError> {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let mut cli = Cli::command();
    let flags = cli.clone().get_matches_from(&arguments);
    let Some((name, flags)) = flags.subcommand() else { return Err(UsageError("name a command".into())) };
    let named_file = flags.try_get_one::<PathBuf>("config").ok().flatten().cloned();
    let file = match named_file.or(environment.get("TAILSPAN_CONFIG").map(|path| from_home(path, environment).into())) {
        Some(path) => read_file(&path, &cli)?,
        None => BTreeMap::new(),
    };

    let arguments_of_command: Vec<Arg> =
        cli.find_subcommand(name).into_iter().flat_map(|command| command.get_arguments()).cloned().collect();
    let is_flagged = |key: &str| flags.value_source(key) == Some(clap::parser::ValueSource::CommandLine);
    let mut problems = Vec::new();
    for argument in arguments_of_command.iter().filter(|argument| is_setting(argument)) {
        let key = argument.get_id().as_str();
        // Asking for a pattern also beats a `no_redact` of lower rank.
        let is_no_redact = key == "no_redact";
        if is_flagged(key) || is_no_redact && is_flagged("redact") {
            continue;
        }
        let setting =
            own_variable(argument, environment).or_else(|| standard_variable(key, environment)).or_else(|| {
                file.get(key).cloned().filter(|_| !is_no_redact || environment.get("TAILSPAN_REDACT").is_none())
            });
        let Some((values, source)) = setting else { continue };
        match checked(argument, values) {
            Ok(mut values) => {
                if argument.get_value_hint() == ValueHint::AnyPath {
                    values = values.iter().map(|path| from_home(path, environment)).collect();
                }
                cli =
                    cli.mut_subcommand(name, |command| command.mut_arg(key, |argument| argument.default_values(values)))
            }
            Err(why) => problems.push(format!("{source}: {why}")),
        }
    }
    if !problems.is_empty() {
        return Err(UsageError(problems.join("; ")));
    }
    Ok(Cli::from_arg_matches(&cli.get_matches_from(&arguments)).unwrap_or_else(|error| error.exit()).command)
}

/// The command line, for completions.
pub fn command() -> clap::Command {
    Cli::command()
}

/// No shell expands the `~` of a path in a file or in a service's variables.
pub fn from_home(path: &str, environment: &Environment) -> String {
    match path.strip_prefix("~/").zip(environment.home()) {
        Some((rest, home)) => home.join(rest).to_string_lossy().into_owned(),
        None => path.to_owned(),
    }
}

fn is_setting(argument: &Arg) -> bool {
    argument.get_id() == "paths" || argument.get_long().is_some_and(|long| long != "config")
}

fn read_file(path: &std::path::Path, cli: &clap::Command) -> Result<BTreeMap<String, Setting>, UsageError> {
    let shown = path.display();
    let text = std::fs::read_to_string(path)
        .map_err(|error| UsageError(format!("cannot read the config file {shown}: {error}")))?;
    // The parser's own message quotes the line, which may hold a secret.
    let table: BTreeMap<toml::Spanned<String>, toml::Value> = toml::from_str(&text).map_err(|error| {
        UsageError(format!("{shown}:{}: {}", line_at(&text, error.span().unwrap_or_default().start), error.message()))
    })?;
    let known: BTreeMap<&str, &Arg> = cli
        .get_subcommands()
        .flat_map(|command| command.get_arguments())
        .filter(|argument| is_setting(argument))
        .map(|argument| (argument.get_id().as_str(), argument))
        .collect();
    let (mut settings, mut problems) = (BTreeMap::new(), Vec::new());
    for (written, value) in table {
        let place = format!("{shown}:{}", line_at(&text, written.span().start));
        let key = written.get_ref().replace('-', "_");
        let Some(argument) = known.get(&*key) else {
            problems.push(format!("{place}: unknown key `{written}`; the keys are the long options' names, such as `endpoint` and `idle_timeout`"));
            continue;
        };
        // A key of another command is checked too, since the file serves them all.
        match values_of(argument, &value).and_then(|values| checked(argument, values)) {
            Ok(values) => _ = settings.insert(key, (values, format!("{place}: `{written}`"))),
            Err(why) => problems.push(format!("{place}: `{written}`: {why}")),
        }
    }
    if problems.is_empty() { Ok(settings) } else { Err(UsageError(problems.join("; "))) }
}

/// A value in the file, as the flag would be given it.
fn values_of(argument: &Arg, value: &toml::Value) -> Result<Vec<String>, String> {
    let values = flattened(value);
    match value {
        _ if argument.get_id() == "content" => {
            Ok(vec![if values.is_empty() { "none".into() } else { values.join(",") }])
        }
        toml::Value::Array(_) | toml::Value::Table(_) if !is_list(argument) => Err("it takes one value".into()),
        _ if values.is_empty() && argument.get_id() == "alert_on" => Err("name at least one kind of alert".into()),
        _ => Ok(values),
    }
}

/// A table gives `key=value` pairs. TOML reads the dots of a key such as `k8s.pod.name` as tables in tables.
fn flattened(value: &toml::Value) -> Vec<String> {
    match value {
        toml::Value::String(text) => vec![text.clone()],
        toml::Value::Array(values) => values.iter().flat_map(flattened).collect(),
        toml::Value::Table(table) => {
            let pairs = table.iter().flat_map(|(key, value)| {
                let joint = if value.is_table() { '.' } else { '=' };
                flattened(value).into_iter().map(move |rest| format!("{key}{joint}{rest}"))
            });
            pairs.collect()
        }
        other => vec![other.to_string()],
    }
}

fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

fn is_list(argument: &Arg) -> bool {
    matches!(argument.get_action(), ArgAction::Append)
}

fn own_variable(argument: &Arg, environment: &Environment) -> Option<Setting> {
    let name = format!("TAILSPAN_{}", argument.get_id().as_str().to_uppercase());
    let value = environment.get(&name)?;
    let values = match argument.get_id().as_str() {
        "paths" => value.split([':', '\n']).map(Into::into).collect(),
        _ if is_list(argument) => value.lines().map(Into::into).collect(),
        _ => vec![value.trim().to_owned()],
    };
    Some((values, name))
}

fn standard_variable(key: &str, environment: &Environment) -> Option<Setting> {
    let names = match key {
        "endpoint" => [otlp::OTEL_EXPORTER_OTLP_TRACES_ENDPOINT, otlp::OTEL_EXPORTER_OTLP_ENDPOINT],
        "protocol" => [otlp::OTEL_EXPORTER_OTLP_TRACES_PROTOCOL, otlp::OTEL_EXPORTER_OTLP_PROTOCOL],
        "header" => [otlp::OTEL_EXPORTER_OTLP_TRACES_HEADERS, otlp::OTEL_EXPORTER_OTLP_HEADERS],
        "timeout" => [otlp::OTEL_EXPORTER_OTLP_TRACES_TIMEOUT, otlp::OTEL_EXPORTER_OTLP_TIMEOUT],
        "compression" => [otlp::OTEL_EXPORTER_OTLP_TRACES_COMPRESSION, otlp::OTEL_EXPORTER_OTLP_COMPRESSION],
        "certificate" => ["OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE", "OTEL_EXPORTER_OTLP_CERTIFICATE"],
        "client_certificate" => {
            ["OTEL_EXPORTER_OTLP_TRACES_CLIENT_CERTIFICATE", "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE"]
        }
        "client_key" => ["OTEL_EXPORTER_OTLP_TRACES_CLIENT_KEY", "OTEL_EXPORTER_OTLP_CLIENT_KEY"],
        "service_name" => ["OTEL_SERVICE_NAME"; 2],
        _ => return None,
    };
    let (name, value) = names.into_iter().find_map(|name| Some((name, environment.get(name)?.trim())))?;
    let values = match key {
        "header" => pairs(value),
        "timeout" if value.parse::<u64>().is_ok() => vec![format!("{value}ms")],
        "protocol" | "compression" => vec![value.to_ascii_lowercase()],
        _ => vec![value.to_owned()],
    };
    Some((values, name.to_owned()))
}

/// The items of a `key=value,key=value` variable, percent-decoded.
pub fn pairs(list: &str) -> Vec<String> {
    list.split(',')
        .filter(|pair| !pair.trim().is_empty())
        .map(|pair| percent_decode_str(pair).decode_utf8_lossy().into_owned())
        .collect()
}

/// The values as the flag would take them, or why it would not.
fn checked(argument: &Arg, values: Vec<String>) -> Result<Vec<String>, String> {
    if matches!(argument.get_action(), ArgAction::SetTrue) {
        return match &*values.concat().to_ascii_lowercase() {
            "true" | "1" | "yes" | "on" => Ok(vec!["true".into()]),
            "false" | "0" | "no" | "off" => Ok(vec!["false".into()]),
            other => Err(format!("`{other}` is neither true nor false")),
        };
    }
    let Some(long) = argument.get_long() else { return Ok(values) };
    let flags = values.iter().map(|value| format!("--{long}={value}"));
    match clap::Command::new("tailspan").no_binary_name(true).arg(argument.clone()).try_get_matches_from(flags) {
        Ok(_) => Ok(values),
        Err(error) => {
            let message = error.to_string();
            let reason: Vec<&str> = message
                .lines()
                .map(str::trim)
                .take_while(|line| !line.starts_with("For more"))
                .filter(|line| !line.is_empty())
                .collect();
            Err(reason.join(" ").trim_start_matches("error: ").to_owned())
        }
    }
}
