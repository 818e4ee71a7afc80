//! Orders `--help`, so that the few options that most people need come first.

use clap::CommandFactory;

use super::cli::Cli;

/// In the order in which they are shown, for the commands that have them.
const MAIN_OPTIONS: &[&str] = &[
    "last",
    "failed",
    "follow",
    "full",
    "by",
    "json",
    "agent",
    "endpoint",
    "output",
    "trace_url",
    "alert_webhook",
    "fail_on_subagent_error",
    "since",
    "content",
    "config",
];

pub fn command() -> clap::Command {
    Cli::command().mut_subcommands(|command| {
        // `status` reads no input and sends nothing.
        let first = if command.get_name() == "status" { &["json", "state_dir"] } else { MAIN_OPTIONS };
        command.mut_args(|option| match first.iter().position(|key| option.get_id() == key) {
            Some(place) => option.help_heading(None).display_order(place),
            None if option.is_positional() || option.get_help_heading().is_some() => option,
            None => option.help_heading("More options"),
        })
    })
}
