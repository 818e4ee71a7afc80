//! Splits bytes into records.

pub mod json;
