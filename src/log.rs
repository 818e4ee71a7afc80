//! Logs on standard error, as plain lines or as JSON.

use std::fmt::{self, Write as _};
use std::io::{IsTerminal, Write as _};
use std::path::Path;
use std::time::{Duration, Instant};

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer};

use crate::config::LogFormat;
use crate::model::time::Time;

/// The least time between two warnings of the same kind.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

struct Logger {
    format: LogFormat,
    /// A daemon's lines have a time; a command's are sentences.
    timed: bool,
}

pub fn init(format: LogFormat, timed: bool) {
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::INFO);
    let subscriber = Logger { format, timed }.and_then(ours).with_subscriber(tracing_subscriber::registry());
    _ = tracing::subscriber::set_global_default(subscriber);
}

/// Text with no control character left in it, so that it cannot forge a line or drive a terminal.
pub fn printable(text: &str) -> String {
    let is_hidden = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().flat_map(|c| if is_hidden(c) { c.escape_default().collect() } else { vec![c] }).collect()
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

struct Message(String);

impl Visit for Message {
    fn record_debug(&mut self, _: &Field, value: &dyn fmt::Debug) {
        _ = write!(self.0, "{value:?}");
    }
}

impl<S: Subscriber> Layer<S> for Logger {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut message = Message(String::new());
        event.record(&mut message);
        let (level, time) = (*event.metadata().level(), format!("{:.3}", Time::now().timestamp()));
        let line = match self.format {
            LogFormat::Json => {
                serde_json::json!({ "timestamp": time, "level": level.as_str(), "message": message.0 }).to_string()
            }
            LogFormat::Text if self.timed => format!("{time} {level:5} {}", printable(&message.0)),
            LogFormat::Text => {
                let label = if level == Level::ERROR {
                    "error: "
                } else if level == Level::WARN {
                    "warning: "
                } else {
                    ""
                };
                format!("tailspan: {label}{}", printable(&message.0))
            }
        };
        // A progress bar may be on the line, or the frame of `show --follow` below it.
        let clear = if std::io::stderr().is_terminal() && !self.timed { "\r\x1b[J" } else { "" };
        _ = std::io::stderr().write_all(format!("{clear}{line}\n").as_bytes());
    }
}
