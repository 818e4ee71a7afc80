//! tailspan tails coding agents' event streams and exports them as OpenTelemetry traces.
//!
//! Data flows one way: `source`, `framing`, `agents`, `trace`, and then `export`, `render` or `metrics`. `engine` joins
//! the middle three, `runner` does its I/O, `store` makes it durable, and each `command` picks an input and sinks.

#![forbid(unsafe_code)]

#[cfg(not(unix))]
compile_error!("tailspan needs a Unix system; on Windows, build and run it in WSL");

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

use config::{Environment, Parsed, UsageError};

/// A line costs dozens of small allocations, which the system's allocator makes slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How long freed memory stays with the process. The default of a second adds 2 MB to the peak, and is no faster.
const PURGE_DELAY_MILLISECONDS: std::ffi::c_long = 10;

fn main() -> ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MILLISECONDS);
    let mut environment = Environment::of_process();
    let outcome = match config::parse(&mut environment) {
        Ok(Parsed { command, warnings, sources }) => {
            log::init(command.log_options());
            warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
            sources.iter().for_each(|(key, source)| tracing::debug!(key, source, "read a setting"));
            command::run(command, &environment)
        }
        Err(error) => {
            log::init(log::Options::default());
            Err(error.into())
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
