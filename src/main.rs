//! tailspan tails coding agents' event streams and exports them as OpenTelemetry traces.
//!
//! Data flows one way: `source`, `framing`, `agents`, `trace`, and then `export`, `render` or `metrics`. `engine` joins
//! the middle three, `runner` does its I/O, `store` makes it durable, and each `command` picks an input and sinks.

#![forbid(unsafe_code)]

mod agents;
mod command;
mod config;
mod engine;
mod export;
mod framing;
mod log;
mod metrics;
mod model;
mod render;
mod runner;
mod source;
mod store;
mod trace;

use std::process::ExitCode;

use config::{Command, Environment, LogFormat, UsageError};

/// A line costs dozens of small allocations, which the system's allocator makes slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let environment = Environment::of_process();
    let outcome = match config::parse(&environment) {
        Ok(command) => {
            log::init(command.log_format(), matches!(command, Command::Watch(_)));
            command::run(command, &environment)
        }
        Err(misuse) => {
            log::init(LogFormat::Text, false);
            Err(misuse.into())
        }
    };
    outcome.unwrap_or_else(|error| {
        if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        tracing::error!("{error:#}");
        ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
    })
}
