//! The command line. Each option's name is also its variable's and its config key's.

use std::ffi::OsString;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum};
use globset::Glob;
use regex::Regex;

use super::filter::{RunFilter, When};
use crate::agents::{self, Format};
use crate::export::AlertFormat;
use crate::export::alert::AlertKind;
use crate::export::otlp::Protocol;
use crate::log::{self, Levels, LogFormat};
use crate::model::content::Kinds;
use crate::model::price::OwnPrice;
use crate::render::{Grouping, SortKey};

/// Tails coding agents' event streams and exports them as OpenTelemetry traces
#[derive(Debug, Parser)]
#[command(
    version,
    max_term_width = 110,
    after_help = "\
Agents: Claude Code, Codex, Copilot CLI, Gemini CLI, OpenCode, Qwen Code and Axon.

Examples:
  tailspan show                 see your agents' runs of the last day
  tailspan stats --since 30d    see what they cost
  tailspan watch --agent all    send them to Jaeger on localhost as they happen
  tailspan exec -- claude -p …  trace one command

`tailspan COMMAND -h` shows a command's main options, and --help all of them.
Every option is also a variable (--idle-timeout is TAILSPAN_IDLE_TIMEOUT) and a key in the --config file \
(idle_timeout). A flag beats a variable, which beats the file."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Draw runs as waterfalls in the terminal, with no backend
    #[command(
        after_help = "Examples:\n  tailspan show run.jsonl\n  tailspan show ~/.claude/projects --failed --last\n  tailspan show --follow"
    )]
    Show(ShowArgs),
    /// Add up the time, tokens, cost and failures of many runs
    #[command(
        after_help = "Examples:\n  tailspan stats --since yesterday --until today\n  tailspan stats --by agent --since 30d\n  tailspan stats --by tool --sort longest"
    )]
    Stats(StatsArgs),
    /// Follow files and export their runs as they happen, losing nothing across restarts
    #[command(
        after_help = "Examples:\n  tailspan watch --agent all\n  tailspan watch '/var/log/agents/*.jsonl' --endpoint http://jaeger:4318 --listen 127.0.0.1:9464"
    )]
    Watch(WatchArgs),
    /// Read files to their end, export their runs and exit
    #[command(
        after_help = "Examples:\n  tailspan export run.jsonl --trace-url 'http://localhost:16686/trace/{trace_id}'\n  tailspan export ~/.claude/projects --run 3fa85f64"
    )]
    Export(ExportArgs),
    /// Run an agent and trace its output; its streams, signals and exit code pass through
    #[command(
        after_help = "Example:\n  tailspan exec -- claude -p 'Review src/' --output-format stream-json --verbose \\\n    --forward-subagent-text --thinking-display summarized"
    )]
    Exec(ExecArgs),
    /// Say what a state directory holds, also while its daemon runs
    #[command(after_help = "Example:\n  tailspan status --state-dir /var/lib/tailspan")]
    Status(StatusArgs),
    /// Check the configuration, say which files and formats it finds, and try the endpoint
    #[command(after_help = "Example:\n  tailspan check --config /etc/tailspan.toml")]
    Check(CheckArgs),
    /// Print a completion script for a shell
    #[command(
        after_help = "Example:\n  tailspan completions bash > ~/.local/share/bash-completion/completions/tailspan"
    )]
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub fn log_options(&self) -> log::Options {
        let common = match self {
            Self::Show(ShowArgs { common, .. })
            | Self::Stats(StatsArgs { common, .. })
            | Self::Watch(WatchArgs { common, .. })
            | Self::Export(ExportArgs { common, .. })
            | Self::Exec(ExecArgs { common, .. })
            | Self::Status(StatusArgs { common, .. })
            | Self::Check(CheckArgs { watch: WatchArgs { common, .. } }) => common,
            Self::Completions { .. } => return log::Options::default(),
        };
        let levels = common.log_level.clone().unwrap_or_default();
        log::Options { format: common.log_format, levels, timed: matches!(self, Self::Watch(_)) }
    }
}

#[derive(Debug, Args)]
pub struct ShowArgs {
    /// Files, directories and globs, or - for standard input [default: every agent's logs of the last 24h]
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub filter: RunFilter,
    /// Draw runs as they go, open spans too
    #[arg(long, short, conflicts_with_all = ["json", "sort", "until"])]
    pub follow: bool,
    /// Show all thinking and text, not one line of each
    #[arg(long)]
    pub full: bool,
    /// Draw only the agents, without their words and other tool calls
    #[arg(long)]
    pub agents_only: bool,
    /// List the runs in this order [default: start]
    #[arg(long, value_name = "KEY")]
    pub sort: Option<SortKey>,
    /// Print the list of runs as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Debug, Args)]
pub struct StatsArgs {
    /// Files, directories and globs, or - for standard input [default: your agents' own logs]
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Group the runs by this
    #[arg(long, value_name = "GROUP", default_value = "project")]
    pub by: Grouping,
    /// The order of the rows [default: cost; duration for tools, and name for days]
    #[arg(long, value_name = "KEY")]
    pub sort: Option<SortKey>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub filter: RunFilter,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Debug, Args)]
pub struct WatchArgs {
    /// Files, directories and globs, which need not exist yet [default: the last 24h of --agent's logs, or Claude Code's]
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub state: StateDir,
    /// Serve /metrics, /healthz and /readyz on this address
    #[arg(long, value_name = "ADDR", value_parser = socket_address)]
    pub listen: Option<SocketAddr>,
    /// Also push the metrics of /metrics to the OTLP endpoint
    #[arg(long)]
    pub otlp_metrics: bool,
    /// End a run as incomplete after this much silence [default: 30m; 24h for interactive agents' logs]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub idle_timeout: Option<Duration>,
    /// At SIGTERM, end open runs instead of saving them; for a sidecar
    #[arg(long)]
    pub close_on_exit: bool,
    /// How long to go on delivering after SIGTERM
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration, default_value = "20s")]
    pub shutdown_timeout: Duration,
    /// Pause reading when this many MiB wait for delivery
    #[arg(long, value_name = "MIB", default_value = "1024", value_parser = clap::value_parser!(u32).range(1..))]
    pub outbox_limit: u32,
    /// Use no file notifications and poll more often; for network volumes
    #[arg(long)]
    pub poll: bool,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub delivery: Delivery,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Debug, Args)]
pub struct ExportArgs {
    /// Files, directories and globs, or - for standard input
    #[arg(value_name = "PATH", id = "inputs", required = true)]
    pub paths: Vec<PathBuf>,
    /// Pass standard input on to standard output
    #[arg(long)]
    pub tee: bool,
    /// Only the run whose trace id starts with this, as `show` lists it
    #[arg(long, value_name = "ID", value_parser = run_prefix)]
    pub run: Option<String>,
    /// Exit 3 if a subagent failed or was cut off
    #[arg(long)]
    pub fail_on_subagent_error: bool,
    #[command(flatten)]
    pub state: StateDir,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub delivery: Delivery,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Debug, Args)]
pub struct ExecArgs {
    /// The agent and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
    /// Exit 3 if a subagent failed or was cut off, and the command itself succeeded
    #[arg(long)]
    pub fail_on_subagent_error: bool,
    #[command(flatten)]
    pub state: StateDir,
    #[command(flatten)]
    pub delivery: Delivery,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Debug, Args)]
pub struct StatusArgs {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub state: StateDir,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Debug, Args)]
pub struct CheckArgs {
    #[command(flatten)]
    pub watch: WatchArgs,
}

#[derive(Debug, Args)]
pub struct StateDir {
    /// Where positions, open runs and undelivered spans are kept [default: ~/.local/state/tailspan]
    #[arg(long, value_name = "DIR")]
    pub(super) state_dir: Option<PathBuf>,
}

#[derive(Clone, Debug, Args)]
pub struct Selection {
    /// Read only these agents; with no path, from their default folders
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = agent_parser())]
    pub(super) agent: Vec<String>,
    /// Leave out what is older than this: 12h, 30d, yesterday, 18:00 or 2026-03-01
    #[arg(long, value_name = "WHEN")]
    pub since: Option<When>,
    /// Pass over matching files and folders; can be repeated
    #[arg(long, value_name = "GLOB", value_parser = Glob::new)]
    pub(super) exclude: Vec<Glob>,
    /// Paths with resource attributes of their own, as an [[input]] table of the config file; can be repeated
    #[arg(long, value_name = "TABLE")]
    pub(super) input: Vec<super::InputTable>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Delivery")]
pub struct Delivery {
    /// OTLP base address [default: http://localhost:4318, or port 4317 for gRPC]
    #[arg(long, value_name = "URL")]
    pub(super) endpoint: Option<String>,
    /// OTLP protocol
    #[arg(long, value_name = "P", default_value = "http/protobuf")]
    pub(super) protocol: Protocol,
    /// Write OTLP/JSON to this file, or - for standard output; with no endpoint given, only this is written
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Put links to traces in summaries, logs and alerts: http://localhost:16686/trace/{trace_id}
    #[arg(long, value_name = "TEMPLATE")]
    pub(super) trace_url: Option<String>,
    /// Also send spans that are still open, this often; only for a backend such as Jaeger on Badger [default: off]
    #[arg(long, value_name = "INTERVAL", value_parser = humantime::parse_duration)]
    pub(super) open_spans: Option<Duration>,
    /// Send this header with each request; can be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    pub(super) header: Vec<String>,
    /// How long one request may take [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub(super) timeout: Option<Duration>,
    /// Compress requests
    #[arg(long, value_name = "KIND", default_value = "none")]
    pub(super) compression: Compression,
    /// Trust only the certificates in this PEM file
    #[arg(long, value_name = "FILE")]
    pub(super) certificate: Option<PathBuf>,
    /// The PEM certificate for mutual TLS
    #[arg(long, value_name = "FILE")]
    pub(super) client_certificate: Option<PathBuf>,
    /// The PEM key for mutual TLS
    #[arg(long, value_name = "FILE")]
    pub(super) client_key: Option<PathBuf>,
    /// The resource's service.name [default: the agent's name]
    #[arg(long, value_name = "NAME")]
    pub(super) service_name: Option<String>,
    /// Add this to the resource; can be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub(super) resource_attribute: Vec<String>,
    /// POST an alert here when a run or a subagent fails; for Slack and others, see --alert-format
    #[arg(long, value_name = "URL", help_heading = "Alerts")]
    pub(super) alert_webhook: Option<String>,
    /// What the webhook takes
    #[arg(long, value_name = "FORMAT", default_value = "json", help_heading = "Alerts")]
    pub(super) alert_format: AlertFormat,
    /// What raises an alert [default: subagent-error,run-error,incomplete]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = alert_kinds(), help_heading = "Alerts")]
    pub(super) alert_on: Vec<String>,
    /// A run at work that writes nothing for this long has stalled
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration, default_value = "10m", help_heading = "Alerts")]
    pub(super) stall_after: Duration,
    /// An agent that repeats a failing call this many times is looping
    #[arg(long, value_name = "N", default_value = "10", value_parser = clap::value_parser!(u32).range(2..), help_heading = "Alerts")]
    pub(super) loop_after: u32,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Content and settings")]
pub struct Common {
    /// The input's format [default: detected for each file]
    #[arg(long, value_name = "F", value_parser = format_parser())]
    pub(super) format: Option<&'static Format>,
    /// Which words to keep: all, none or a list of prompts, thinking, text, tool-input, tool-output, errors [default: all but tool-output]
    #[arg(long, value_name = "KINDS")]
    pub(super) content: Option<Kinds>,
    /// Also redact what matches this; can be repeated
    #[arg(long, value_name = "REGEX", value_parser = Regex::new)]
    pub(super) redact: Vec<Regex>,
    /// Turn off the redaction of credentials
    #[arg(long)]
    pub(super) no_redact: bool,
    /// A model's dollars per million input, output, cache_read, cache_write or cache_write_1h tokens; can be repeated
    #[arg(long, value_name = "MODEL.KIND=USD")]
    pub(super) prices: Vec<OwnPrice>,
    /// With detailed, each span's name ends in its summary
    #[arg(long, value_name = "STYLE", default_value = "plain")]
    pub(super) span_names: SpanNames,
    /// How logs are written to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// off, error, warn, info, debug or trace, and MODULE=LEVEL, with commas between [default: info]
    #[arg(long, value_name = "LEVELS")]
    log_level: Option<Levels>,
    /// Read settings from this TOML file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Compression {
    None,
    Gzip,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum SpanNames {
    Plain,
    Detailed,
}

fn alert_kinds() -> PossibleValuesParser {
    let kinds = AlertKind::value_variants().iter().filter_map(ValueEnum::to_possible_value);
    PossibleValuesParser::new(kinds.chain(["all".into()]))
}

pub(super) fn run_prefix(text: &str) -> Result<String, &'static str> {
    let is_id = (1..=32).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then(|| text.to_ascii_lowercase()).ok_or("give the start of a trace id, as `tailspan show` lists it")
}

/// `:9464` means every interface, as it does for other exporters.
fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.to_owned() };
    address
        .to_socket_addrs()
        .ok()
        .and_then(|mut found| found.next())
        .ok_or("give a host and a port, such as 127.0.0.1:9464")
}

fn agent_parser() -> PossibleValuesParser {
    PossibleValuesParser::new(agents::ALL.iter().map(|agent| agent.name).chain(["all"]))
}

fn format_parser() -> impl TypedValueParser<Value = &'static Format> {
    let mut names: Vec<&str> = agents::formats().map(|format| format.name).collect();
    names.sort_unstable();
    PossibleValuesParser::new(names).try_map(|name| agents::format(&name).ok_or("no such format"))
}
