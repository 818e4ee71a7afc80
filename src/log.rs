//! Logs on standard error, as plain lines or as JSON.

use std::fmt;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::str::FromStr;
use std::time::{Duration, Instant};

use tracing::level_filters::LevelFilter;
use tracing::{Event, Level};
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::{Layer, Registry};

use crate::model::time::Time;

/// The least time between two warnings of the same kind.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// Levels as `RUST_LOG` has them. One with no module is tailspan's alone, so a library logs only when it is named.
#[derive(Clone, Debug, Default)]
pub struct Levels(Targets);

impl FromStr for Levels {
    type Err = &'static str;

    fn from_str(list: &str) -> Result<Self, Self::Err> {
        // `Targets` would take a misspelt level for a module.
        let is_clear = list.split(',').all(|part| part.contains('=') || part.parse::<LevelFilter>().is_ok());
        let targets = list.trim_end_matches(',').parse().ok().filter(|_| is_clear);
        targets.map(Self).ok_or("give off, error, warn, info, debug or trace, or MODULE=LEVEL")
    }
}

#[derive(Default)]
pub struct Options {
    pub format: LogFormat,
    pub levels: Levels,
    /// A daemon's lines have a time; a command's are sentences.
    pub timed: bool,
}

pub fn init(Options { format, levels: Levels(levels), timed }: Options) {
    let own_level = levels.default_level().unwrap_or(LevelFilter::INFO);
    let filter = Targets::new().with_target(env!("CARGO_CRATE_NAME"), own_level).with_targets(levels);
    let layer = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let layer = match format {
        LogFormat::Json => {
            let time: fn(&mut Writer) -> fmt::Result = |line| write!(line, "{:.3}", Time::now().timestamp());
            let layer = layer.json().flatten_event(true).with_current_span(false).with_span_list(false);
            layer.with_target(false).with_timer(time).with_writer(|| JsonWriter).boxed()
        }
        LogFormat::Text => {
            let fields = debug_fn(|line, field, value| match (field.name(), printable(&format!("{value:?}"))) {
                ("message", text) => line.write_str(&text),
                (name, text) => write!(line, "{name}={text}"),
            });
            layer.fmt_fields(fields.delimited(" ")).event_format(TextLine { timed }).boxed()
        }
    };
    _ = tracing::subscriber::set_global_default(layer.and_then(filter).with_subscriber(Registry::default()));
}

/// Standard error, for JSON lines. The layer writes each line in one piece, so no character is split.
struct JsonWriter;

impl io::Write for JsonWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(printable_json(&String::from_utf8_lossy(line)).as_bytes()).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

struct TextLine {
    timed: bool,
}

impl<Fields: for<'a> FormatFields<'a> + 'static> FormatEvent<Registry, Fields> for TextLine {
    fn format_event(&self, context: &FmtContext<Registry, Fields>, mut line: Writer, event: &Event) -> fmt::Result {
        let level = *event.metadata().level();
        // A progress bar may be on the line, or the frame of `show --follow` below it.
        if !self.timed && io::stderr().is_terminal() {
            line.write_str("\r\x1b[J")?;
        }
        match level {
            _ if self.timed => write!(line, "{:.3} {level:5} ", Time::now().timestamp()),
            Level::ERROR => write!(line, "tailspan: error: "),
            Level::WARN => write!(line, "tailspan: warning: "),
            Level::INFO => write!(line, "tailspan: "),
            _ => write!(line, "tailspan: debug: "),
        }?;
        context.format_fields(line.by_ref(), event)?;
        writeln!(line)
    }
}

/// Text with no control character left in it, so that it cannot forge a line or drive a terminal.
pub fn printable(text: &str) -> String {
    let is_hidden = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().flat_map(|c| if is_hidden(c) { c.escape_default().collect() } else { vec![c] }).collect()
}

/// The same for JSON, which allows DEL and the C1 controls unescaped although a terminal would obey them.
pub fn printable_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}' => escaped += &format!("\\u{:04x}", u32::from(c)),
            _ => escaped.push(c),
        }
    }
    escaped
}

/// `1 run`, `2 runs`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A path as a shell takes it. The default state directory of macOS has a space in it.
pub fn shell_word(path: &Path) -> String {
    let word = path.display().to_string();
    let is_plain = word.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// Keeps a warning that can recur from flooding the log.
#[derive(Clone, Debug, Default)]
pub struct Throttle(Option<Instant>);

impl Throttle {
    pub fn is_due(&mut self) -> bool {
        let due = self.0.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL);
        if due {
            self.0 = Some(Instant::now());
        }
        due
    }
}
