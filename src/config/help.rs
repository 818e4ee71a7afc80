//! Orders the help. `-h` has only the few options that most people need, and `--help` opens with them.

use clap::CommandFactory;

use super::cli::Cli;

/// Every command takes these, so that one config file and one set of variables serve all.
const INPUT_OPTIONS: [&str; 6] = ["format", "content", "redact", "no_redact", "prices", "span_names"];

/// In the order in which they are shown.
fn main_options(command: &str) -> &'static [&'static str] {
    match command {
        "show" => &["last", "failed", "run", "since", "agent", "follow", "full", "agents_only"],
        "stats" => &["by", "since", "until", "agent", "sort", "json"],
        "watch" => &["agent", "endpoint", "trace_url", "alert_webhook", "listen", "content", "state_dir", "config"],
        "export" => &["endpoint", "output", "trace_url", "run", "alert_webhook", "fail_on_subagent_error", "content"],
        "exec" => &["endpoint", "output", "trace_url", "alert_webhook", "fail_on_subagent_error", "content"],
        "status" => &["state_dir", "json"],
        "check" => &["agent", "endpoint", "config"],
        _ => &[],
    }
}

pub fn command() -> clap::Command {
    Cli::command().mut_subcommands(|command| {
        let (first, reads_no_input) = (main_options(command.get_name()), command.get_name() == "status");
        command.mut_args(|option| match first.iter().position(|key| option.get_id() == key) {
            Some(place) => option.help_heading(None).display_order(place),
            None if option.is_positional() => option,
            None if reads_no_input && INPUT_OPTIONS.contains(&option.get_id().as_str()) => {
                option.help_heading("Accepted, with no effect on this command").hide_short_help(true)
            }
            None if option.get_help_heading().is_some() => option.hide_short_help(true),
            None => option.help_heading("More options").hide_short_help(true),
        })
    })
}
