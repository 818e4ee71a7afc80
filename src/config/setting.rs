//! The value of an option, from a variable or the config file.

use std::error::Error;

use clap::error::ContextKind;
use clap::{Arg, ArgAction};

pub struct Setting {
    /// As the flag would be given them.
    pub values: Vec<String>,
    /// The variable's name, or the file's line.
    pub source: String,
}

/// The options of a command that are also variables and keys.
pub fn options(command: &clap::Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|it| it.get_id() == "paths" || it.get_long().is_some_and(|long| long != "config"))
}

pub fn is_list(option: &Arg) -> bool {
    matches!(option.get_action(), ArgAction::Append)
}

/// The values as the flag would take them, or why it would not.
pub fn checked(option: &Arg, values: Vec<String>) -> Result<Vec<String>, String> {
    if matches!(option.get_action(), ArgAction::SetTrue) {
        return match &*values.concat().to_ascii_lowercase() {
            "true" | "1" | "yes" | "on" => Ok(vec!["true".into()]),
            "false" | "0" | "no" | "off" => Ok(vec!["false".into()]),
            other => Err(format!("`{other}` is neither true nor false")),
        };
    }
    let Some(long) = option.get_long() else { return Ok(values) };
    // Only the parser is copied, since the option's rules about other options would not hold here.
    let alone = Arg::new("value").long(long.to_owned()).action(ArgAction::Append);
    let alone = alone.value_parser(option.get_value_parser().clone()).value_delimiter(option.get_value_delimiter());
    let flags = values.iter().map(|value| format!("--{long}={value}"));
    let parser = clap::Command::new("tailspan").no_binary_name(true).arg(alone);
    let Err(error) = parser.try_get_matches_from(flags) else { return Ok(values) };
    let context = |kind| error.get(kind).map(ToString::to_string).filter(|text| !text.is_empty());
    let why = match (error.source(), context(ContextKind::ValidValue)) {
        (Some(cause), _) => cause.to_string().split_whitespace().collect::<Vec<_>>().join(" "),
        (None, Some(choices)) => format!("give one of {choices}"),
        (None, None) => "give a value".to_owned(),
    };
    Err(format!("invalid value `{}`: {why}", context(ContextKind::InvalidValue).unwrap_or_default()))
}
