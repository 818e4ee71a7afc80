//! Holds every saved type to the layout that was released.

use std::fs;

use super::conversation::Stored;
use crate::agents;
use crate::export::alert::Alert;
use crate::model::attribute::{Attribute, Value};
use crate::model::content::Text;
use crate::model::event::{Ending, ModelCall, Note};
use crate::model::span::SpanEvent;
use crate::model::stored::{Layout, breaks};
use crate::source::TrackedFile;
use crate::trace::{Item, Timeline, Tree};

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/state/layout.txt");

fn current() -> Vec<String> {
    let mut all = vec![
        Layout::postcard::<Attribute>("attribute"),
        Layout::postcard::<Value>("value"),
        Layout::postcard::<Text>("content"),
        Layout::postcard::<Ending>("ending"),
        Layout::postcard::<Note>("note"),
        Layout::postcard::<SpanEvent>("span-event"),
        Layout::postcard::<Item>("item"),
        Layout::json::<ModelCall>("model-call"),
        Layout::json::<Timeline>("timeline"),
        Layout::json::<Tree>("tree"),
        Layout::json::<Stored<()>>("conversation"),
        Layout::json::<TrackedFile>("file"),
        Layout::json::<Alert>("alert"),
    ];
    all.extend(agents::formats().map(|format| (format.reader_layout)(format.name)));
    all.iter().flat_map(|layout| layout.lines(&all)).collect()
}

#[test]
fn saved_types_read_what_was_released() {
    let released = fs::read_to_string(RELEASED).unwrap();
    let breaks = breaks(&released.lines().collect::<Vec<_>>(), &current());
    assert!(breaks.is_empty(), "see \"Changing what is stored\" in docs/architecture.md:\n{}", breaks.join("\n"));
}

#[test]
#[ignore = "writes tests/state/layout.txt"]
fn pin_the_layout() {
    fs::write(RELEASED, current().join("\n") + "\n").unwrap();
}
