//! The types that every other module shares: events, spans, their attributes, content and times.

pub mod attribute;
pub mod content;
pub mod event;
pub mod span;
pub mod time;
