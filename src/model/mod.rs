//! The types that every other module shares: events, spans, their attributes, content, prices and times.

pub mod attribute;
pub mod content;
pub mod event;
pub mod price;
pub mod span;
#[cfg(test)]
pub mod stored;
pub mod table;
pub mod time;
