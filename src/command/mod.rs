//! The commands. Each picks an input for the runner and sinks for its spans.

mod check;
mod exec;
mod export;
mod export_job;
mod oneshot;
mod overlap;
mod runs;
mod show;
mod signals;
mod stats;
mod status;
mod watch;

use std::io::Write;
use std::process::ExitCode;

use crate::config::{self, Command, Environment};

pub fn run(command: Command, environment: &Environment) -> anyhow::Result<ExitCode> {
    match command {
        Command::Show(arguments) => show::run(&arguments, environment),
        Command::Stats(arguments) => stats::run(&arguments, environment),
        Command::Watch(arguments) => watch::run(&arguments, environment),
        Command::Export(arguments) => export::run(&arguments, environment),
        Command::Exec(arguments) => exec::run(&arguments, environment),
        Command::Status(arguments) => status::run(&arguments, environment),
        Command::Check(arguments) => check::run(&arguments, environment),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut config::command(), "tailspan", &mut script);
            std::io::stdout().write_all(&script)?;
            Ok(ExitCode::SUCCESS)
        }
    }
}
