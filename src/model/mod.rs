//! The types that every other module shares: events, spans, their attributes, content and times.

pub mod attribute;
pub mod content;
pub mod event;
pub mod span;
#[cfg(test)]
pub mod stored;
#[allow(dead_code)]
pub mod table;
pub mod time;
