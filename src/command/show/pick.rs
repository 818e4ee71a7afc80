//! Keeps the spans of a few runs, to draw them, and of any number a line each, to list them.

use crate::config::ShowArgs;
use crate::model::span::Span;
use crate::model::time::Time;
use crate::render::{Listing, Outline};

/// More runs than this are listed.
const MAX_DRAWN: usize = 3;

pub struct Picked {
    pub listings: Vec<Listing>,
    /// The spans of each run, unless the runs are to be listed.
    drawn: Vec<((Time, u128), Vec<Span>)>,
    most_drawn: usize,
}

impl Picked {
    pub fn new(arguments: &ShowArgs) -> Self {
        let most_drawn = if arguments.json || arguments.sort.is_some() { 0 } else { MAX_DRAWN };
        Self { listings: Vec::new(), drawn: Vec::new(), most_drawn }
    }

    pub fn add(&mut self, spans: Vec<Span>) {
        let Some(listing) = Outline::finished(&spans).as_ref().map(Listing::of) else { return };
        self.drawn.push(((listing.start, listing.trace), spans));
        self.listings.push(listing);
        if self.listings.len() > self.most_drawn {
            self.drawn.clear();
        }
    }

    /// Oldest first.
    pub fn take_drawn(&mut self) -> Vec<Vec<Span>> {
        self.drawn.sort_by_key(|(key, _)| *key);
        self.drawn.drain(..).map(|(_, spans)| spans).collect()
    }
}
