//! Chooses among runs as they end, so that of all the others only a line is kept.

use std::collections::BTreeMap;

use crate::config::ShowArgs;
use crate::model::span::Span;
use crate::model::time::Time;
use crate::render::{Listing, Outline};

/// More runs than this are listed.
const MAX_DRAWN: usize = 3;

pub struct Picker<'a> {
    arguments: &'a ShowArgs,
    open: BTreeMap<u128, Vec<Span>>,
    /// By start and trace id, so that a copy of a file adds nothing.
    listings: BTreeMap<(Time, u128), Listing>,
    drawn: BTreeMap<(Time, u128), Vec<Span>>,
    runs_read: u64,
    runs_with_id: u64,
}

/// Oldest first.
pub struct Picked {
    pub listings: Vec<Listing>,
    /// The spans of each of them, unless they are too many.
    pub drawn: Vec<Vec<Span>>,
    pub runs_read: u64,
    /// How many runs `--run` let through.
    pub runs_with_id: u64,
}

impl<'a> Picker<'a> {
    pub fn new(arguments: &'a ShowArgs) -> Self {
        Self {
            arguments,
            open: BTreeMap::new(),
            listings: BTreeMap::new(),
            drawn: BTreeMap::new(),
            runs_read: 0,
            runs_with_id: 0,
        }
    }

    pub fn add(&mut self, span: Span) {
        let (trace, is_root) = (span.trace, span.is_root());
        self.runs_read += u64::from(is_root);
        if self.arguments.run.as_ref().is_some_and(|id| !span.is_in_run(id)) {
            return;
        }
        self.open.entry(trace).or_default().push(span);
        if is_root && let Some(spans) = self.open.remove(&trace) {
            self.runs_with_id += 1;
            self.consider(spans);
        }
    }

    fn consider(&mut self, spans: Vec<Span>) {
        let outline = Outline::finished(&spans).filter(|outline| !self.arguments.failed || outline.has_failure());
        let Some(listing) = outline.as_ref().map(Listing::of) else { return };
        let key = (listing.start, listing.trace);
        self.listings.entry(key).or_insert(listing);
        self.drawn.entry(key).or_insert(spans);
        if self.arguments.last && self.listings.len() > 1 {
            self.listings.pop_first();
            self.drawn.pop_first();
        }
        if self.listings.len() > if self.arguments.run.is_some() { 1 } else { MAX_DRAWN } {
            self.drawn.clear();
        }
    }

    pub fn finish(self) -> Picked {
        Picked {
            listings: self.listings.into_values().collect(),
            drawn: self.drawn.into_values().collect(),
            runs_read: self.runs_read,
            runs_with_id: self.runs_with_id,
        }
    }
}
