//! Ranks flags, variables and the config file.
//!
//! An option is declared once, in `cli`. Its variable and its key come from its name, and clap types all three: the
//! values of the lower layers become the options' defaults.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{Arg, FromArgMatches, ValueHint};

use super::cli::{Cli, Command};
use super::setting::{self, Setting};
use super::{Environment, UsageError, file, help, standard};

pub struct Parsed {
    pub command: Command,
    /// For the log, which cannot start before its own settings are known.
    pub warnings: Vec<String>,
    /// Where each setting that is neither a flag nor a default came from.
    pub sources: BTreeMap<String, String>,
}

/// Exits by itself for `--help` and for a wrong flag. Takes invalid standard variables out of `environment`.
pub fn parse(environment: &mut Environment) -> Result<Parsed, UsageError> {
    let mut cli = help::command();
    let matches = cli.clone().get_matches();
    let (name, flags) = matches.subcommand().ok_or_else(|| UsageError("name a command".into()))?;
    let is_flagged =
        |key: &str| flags.ids().any(|id| id == key) && flags.value_source(key) == Some(ValueSource::CommandLine);
    let options: Vec<Arg> = cli.find_subcommand(name).into_iter().flat_map(setting::options).cloned().collect();
    let mut warnings = standard::remove_invalid(&options, environment);

    let flagged_file = flags.try_get_one::<PathBuf>("config").ok().flatten().cloned();
    let path = flagged_file.or(environment.get("TAILSPAN_CONFIG").map(|path| from_home(path, environment).into()));
    let mut settings = path.map(|path| file::read(&path, &cli)).transpose()?.unwrap_or_default();
    let own: BTreeMap<_, _> = options.iter().filter_map(|option| own_variable(option, environment)).collect();
    let is_set = |key: &str| is_flagged(key) || own.contains_key(key);
    let mut inherited = standard::settings(environment);
    // Such an endpoint may be meant for another program's telemetry.
    if is_set("output") || standard::off_switch(environment).is_some() {
        inherited.remove("endpoint");
    }
    let protocol = [&own, &inherited, &settings].into_iter().find_map(|layer| layer.get("protocol"));
    let flagged = flags.try_get_raw("protocol").ok().flatten().filter(|_| is_flagged("protocol"));
    let is_grpc =
        flagged.map_or(protocol.is_some_and(|it| it.values == ["grpc"]), |mut raw| raw.any(|it| it == "grpc"));
    let has = |key: &str| is_set(key) || settings.contains_key(key) || inherited.contains_key(key);
    let has_half_an_identity = has("client_certificate") != has("client_key");
    inherited.retain(|key, Setting { values, source }| {
        let why = match &**key {
            _ if !options.iter().any(|option| option.get_id() == key) => return false,
            "endpoint" if !is_grpc && !values.concat().contains("://") => "it is not an http or https URL",
            "client_certificate" | "client_key" if has_half_an_identity => "mutual TLS needs a certificate and a key",
            _ => return true,
        };
        warnings.push(format!("{source} is ignored: {why}"));
        false
    });
    // Asking for a pattern beats a `no_redact` of lower rank.
    if own.contains_key("redact") {
        settings.remove("no_redact");
    }
    settings.extend(inherited.into_iter().chain(own));
    settings.retain(|key, _| !(is_flagged(key) || key == "no_redact" && is_flagged("redact")));

    let (mut problems, mut sources) = (Vec::new(), BTreeMap::new());
    for option in &options {
        let Some((key, Setting { values, source })) = settings.remove_entry(option.get_id().as_str()) else { continue };
        match setting::checked(option, values) {
            Ok(mut values) => {
                if option.get_value_hint() == ValueHint::AnyPath {
                    values = values.iter().map(|path| from_home(path, environment)).collect();
                }
                cli = cli.mut_subcommand(name, |command| command.mut_arg(&key, |it| it.default_values(values)));
            }
            Err(why) => problems.push(format!("{source}: {why}")),
        }
        sources.insert(key, source);
    }
    if !problems.is_empty() {
        return Err(UsageError(problems.join("; ")));
    }
    let command = Cli::from_arg_matches(&cli.get_matches()).unwrap_or_else(|error| error.exit()).command;
    Ok(Parsed { command, warnings, sources })
}

/// No shell expands the `~` of a path in a file or in a service's variables.
pub fn from_home(path: &str, environment: &Environment) -> String {
    match path.strip_prefix("~/").zip(environment.home()) {
        Some((rest, home)) => home.join(rest).to_string_lossy().into_owned(),
        None => path.to_owned(),
    }
}

fn own_variable(option: &Arg, environment: &Environment) -> Option<(String, Setting)> {
    let key = option.get_id().as_str();
    let source = format!("TAILSPAN_{}", key.to_uppercase());
    let value = environment.get(&source)?;
    let values = match key {
        "paths" => value.split([':', '\n']).map(Into::into).collect(),
        _ if setting::is_list(option) => value.lines().map(Into::into).collect(),
        _ => vec![value.trim().to_owned()],
    };
    Some((key.to_owned(), Setting { values, source }))
}
