//! Standard output, as lines that stay and, on a terminal, a frame below them that is redrawn.
//!
//! Between redraws the cursor rests on the frame's first line, which is blank. So there is no count of lines that a
//! resize or a log message could spoil.
//!
//! When tmux is narrowed, it wraps the frame's lines and pushes as many off the top into its history, where nothing can
//! erase them. So under tmux a frame with few lines above it is drawn on the alternate screen, which has no history.

use std::io::{self, BufWriter, IsTerminal, Write};

use anstream::{AutoStream, ColorChoice};
use jiff::tz::TimeZone;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::tcgetwinsize;

use crate::config::Environment;
use crate::log::printable_json;
use crate::render::{Detail, Line, View};

const DEFAULT_WIDTH: usize = 100;
const DEFAULT_HEIGHT: usize = 24;
/// Past this, a row and its bar are too far apart to be read together.
const MAX_WIDTH: usize = 240;

const ERASE_BELOW: &str = "\x1b[J";
const ERASE_REST_OF_LINE: &str = "\x1b[K";
const ENTER_ALTERNATE: &str = "\x1b[?1049h\x1b[H";
const LEAVE_ALTERNATE: &str = "\x1b[?1049l";
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";

pub struct Screen {
    colour: bool,
    pub can_redraw: bool,
    columns: Option<usize>,
    pub detail: Detail,
    zone: TimeZone,
    lines_printed: usize,
    frame: Vec<Line>,
    in_tmux: bool,
    on_alternate: bool,
}

impl Screen {
    pub fn new(environment: &Environment) -> Self {
        Self {
            colour: AutoStream::choice(&io::stdout()) != ColorChoice::Never,
            can_redraw: io::stdout().is_terminal() && environment.get("TERM") != Some("dumb"),
            columns: environment.get("COLUMNS").and_then(|columns| columns.parse().ok()).filter(|columns| *columns > 0),
            detail: Detail::default(),
            zone: TimeZone::system(),
            lines_printed: 0,
            frame: Vec::new(),
            in_tmux: environment.get("TMUX").is_some(),
            on_alternate: false,
        }
    }

    /// Columns and rows. Behind a pager, standard error still knows them.
    fn size() -> Option<(usize, usize)> {
        let size = tcgetwinsize(io::stdout()).or_else(|_| tcgetwinsize(io::stderr())).ok()?;
        (size.ws_col > 0 && size.ws_row > 0).then_some((size.ws_col.into(), size.ws_row.into()))
    }

    pub fn view(&self) -> View {
        let width = self.columns.or(Self::size().map(|(columns, _)| columns)).unwrap_or(DEFAULT_WIDTH);
        View { width: width.min(MAX_WIDTH), detail: self.detail, zone: self.zone.clone() }
    }

    /// The view and the height for a frame. It keeps off the last column, where erasing would take a character.
    pub fn frame_view(&self) -> (View, usize) {
        let (view, (columns, rows)) = (self.view(), Self::size().unwrap_or((usize::MAX, DEFAULT_HEIGHT)));
        (View { width: view.width.min(columns - 1), ..view }, rows)
    }

    /// The lines take the frame's place.
    pub fn print(&mut self, lines: impl IntoIterator<Item = Line>) -> io::Result<()> {
        let (mut out, mut text) = (BufWriter::new(io::stdout().lock()), String::new());
        if std::mem::take(&mut self.on_alternate) {
            write!(out, "{LEAVE_ALTERNATE}")?;
        }
        if !std::mem::take(&mut self.frame).is_empty() {
            write!(out, "\r{ERASE_BELOW}")?;
        }
        for line in lines {
            text.clear();
            line.write(self.colour, &mut text);
            writeln!(out, "{text}")?;
            self.lines_printed += 1;
        }
        out.flush()
    }

    /// An array, with each item on a line of its own.
    pub fn print_json(&self, items: &[serde_json::Value]) -> io::Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        for (index, item) in items.iter().enumerate() {
            let text = printable_json(&item.to_string());
            write!(out, "{}\n  {text}", if index == 0 { "[" } else { "," })?;
        }
        writeln!(out, "{}]", if items.is_empty() { "[" } else { "\n" })?;
        out.flush()
    }

    /// A blank line, unless nothing is above it.
    pub fn separate(&mut self) -> io::Result<()> {
        self.print((self.lines_printed > 0).then(Line::default))
    }

    pub fn redraw(&mut self, frame: Vec<Line>) -> io::Result<()> {
        if frame == self.frame {
            return Ok(());
        }
        let above = Self::size().map_or(0, |(_, rows)| rows.saturating_sub(frame.len())).min(self.lines_printed);
        // At a third of the width, each line adds two. The first two lines are short, and all that an idle frame has.
        let is_tall = self.in_tmux && 2 * frame.len().saturating_sub(2) > above;
        let mut text = match (std::mem::replace(&mut self.on_alternate, is_tall), is_tall) {
            (false, true) => format!("\r{ERASE_BELOW}{ENTER_ALTERNATE}"),
            (true, false) => LEAVE_ALTERNATE.to_owned(),
            _ => String::new(),
        };
        // A terminal may take a character for wider than we do, and a line that wrapped would shift the frame.
        text += &format!("\r{WRAP_OFF}");
        for (index, line) in frame.iter().enumerate() {
            if index > 0 {
                text += ERASE_REST_OF_LINE;
                text += "\r\n";
            }
            line.write(self.colour, &mut text);
        }
        text += ERASE_BELOW;
        if frame.len() > 1 {
            text += &format!("\x1b[{}A", frame.len() - 1);
        }
        self.frame = frame;
        let mut out = io::stdout().lock();
        out.write_all(format!("{text}\r{WRAP_ON}").as_bytes())?;
        out.flush()
    }

    /// Whether the reader has gone, which a write would show only once there is something to write.
    pub fn is_closed(&self) -> bool {
        let out = io::stdout();
        let mut watched = [PollFd::new(&out, PollFlags::OUT)];
        poll(&mut watched, Some(&Timespec::default())).is_ok()
            && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        if self.on_alternate {
            _ = self.print([]);
        }
    }
}
