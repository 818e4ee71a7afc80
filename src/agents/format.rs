//! A [`Reader`] with its types erased, so that the engine handles all formats alike.

use std::any::Any;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use serde_json::value::RawValue;

use super::lenient::Fields;
use super::{Context, Emitter, Extent, Line, Marks, Placement, Reader, Step, Timeout, parser};
use crate::model::attribute::Name;
use crate::model::content::Policy;
#[cfg(test)]
use crate::model::stored::Layout;
use crate::model::table::Tables;

pub struct Format {
    pub name: &'static str,
    pub extent: Extent,
    pub idle_timeout: Duration,
    pub(super) detect: fn(&Marks) -> bool,
    pub(super) parse: fn(&str) -> parser::Result<Box<dyn Record + '_>>,
    pub new_reader: fn() -> Box<dyn AnyReader>,
    pub reader_version: u32,
    /// From JSON, and the version that saved it.
    pub restore_reader: fn(&str, u32) -> serde_json::Result<Box<dyn AnyReader>>,
    #[cfg(test)]
    pub reader_layout: fn(&'static str) -> Layout,
}

impl Format {
    pub const fn of<R: Reader>() -> Self {
        Self {
            name: R::FORMAT,
            extent: R::EXTENT,
            idle_timeout: R::IDLE_TIMEOUT,
            detect: R::detect,
            parse: |json| {
                let mut parsed = Box::new(Parsed::<R> { line: Default::default(), json });
                parsed.line.read(json)?;
                Ok(parsed)
            },
            new_reader: || Box::new(R::default()),
            reader_version: R::VERSION,
            restore_reader: |json, version| Ok(Box::new(restore::<R>(json, version)?)),
            #[cfg(test)]
            reader_layout: Layout::json::<R>,
        }
    }

    /// A stream is the output of a process that has no person at its terminal.
    pub fn is_headless(&self) -> bool {
        self.name.ends_with("-stream")
    }
}

fn restore<R: Reader>(json: &str, version: u32) -> serde_json::Result<R> {
    if version == R::VERSION {
        return serde_json::from_str(json);
    }
    let mut saved = serde_json::from_str(json)?;
    R::upgrade(&mut saved, version);
    serde_json::from_value(saved)
}

impl fmt::Debug for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// A parsed line of any format.
pub trait Record: Send {
    fn line(&self) -> &dyn Line;
    fn json(&self) -> &str;
    fn place(&self, path: &Path) -> Option<Placement>;
    /// A reader of another format ignores it.
    fn offer(&self, reader: &mut dyn AnyReader, context: &Context, out: &mut Emitter) -> Step;
}

struct Parsed<'a, R: Reader> {
    line: R::Line<'a>,
    json: &'a str,
}

impl<R: Reader> Record for Parsed<'_, R> {
    fn line(&self) -> &dyn Line {
        &self.line
    }

    fn json(&self) -> &str {
        self.json
    }

    fn place(&self, path: &Path) -> Option<Placement> {
        R::place(path, &self.line)
    }

    fn offer(&self, reader: &mut dyn AnyReader, context: &Context, out: &mut Emitter) -> Step {
        let reader: &mut dyn Any = reader;
        reader.downcast_mut::<R>().map_or(Step::Ignored, |reader| reader.handle_line(&self.line, context, out))
    }
}

/// The methods of [`Reader`] that take no line.
pub trait AnyReader: Any + Send {
    fn handle_end_of_child(&mut self, child: &Name, context: &Context, out: &mut Emitter);
    fn poll_timeout(&self) -> Option<Timeout>;
    fn handle_timeout(&mut self, timeout: Timeout, context: &Context, out: &mut Emitter);
    fn has_child(&self, id: &str) -> bool;
    fn seal(&mut self, policy: &Policy);
    fn tables(&mut self) -> Tables<'_>;
    fn save(&self) -> serde_json::Result<Box<RawValue>>;
}

impl<R: Reader> AnyReader for R {
    fn handle_end_of_child(&mut self, child: &Name, context: &Context, out: &mut Emitter) {
        Reader::handle_end_of_child(self, child, context, out);
    }

    fn poll_timeout(&self) -> Option<Timeout> {
        Reader::poll_timeout(self)
    }

    fn handle_timeout(&mut self, timeout: Timeout, context: &Context, out: &mut Emitter) {
        Reader::handle_timeout(self, timeout, context, out);
    }

    fn has_child(&self, id: &str) -> bool {
        Reader::has_child(self, id)
    }

    fn seal(&mut self, policy: &Policy) {
        Reader::seal(self, policy);
    }

    fn tables(&mut self) -> Tables<'_> {
        Reader::tables(self)
    }

    fn save(&self) -> serde_json::Result<Box<RawValue>> {
        serde_json::value::to_raw_value(self)
    }
}
