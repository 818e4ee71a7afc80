//! The top level of a JSON object: enough to tell a line's format, or to pick a few of a call's arguments.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::lenient::{Field, Lenient, Raw, Shape, decode};
use super::parser::{Parser, Result};

/// Few keys are ever looked up, so a list is quicker than a map.
#[derive(Default)]
pub struct Marks<'a>(Vec<(Cow<'a, str>, Raw<'a>)>);

impl<'a> Marks<'a> {
    pub fn parse(json: &'a str) -> Result<Self> {
        let mut entries = Vec::new();
        Parser::whole(json, |parser| {
            parser.entries(|key, parser| Raw::read(parser).map(|raw| entries.push((key, raw))))
        })?;
        Ok(Self(entries))
    }

    /// Empty unless the text is a JSON object.
    pub fn of(json: &'a str) -> Self {
        Self::parse(json).unwrap_or_default()
    }

    /// Empty unless the value is an object.
    pub fn of_value(raw: Raw<'a>) -> Self {
        raw.map(Self::of).unwrap_or_default()
    }

    /// For an object whose keys are data. They come sorted.
    pub fn entries(self) -> impl Iterator<Item = (Cow<'a, str>, Raw<'a>)> {
        BTreeMap::from_iter(self.0).into_iter()
    }

    /// Whether the key is there, and not null.
    pub fn has(&self, key: &'a str) -> bool {
        self.raw(key).is_some()
    }

    pub fn get<T: Shape<'a>>(&self, key: &'a str) -> Lenient<T> {
        decode(self.raw(key))
    }

    /// Empty unless the value is a string.
    pub fn text(&self, key: &'a str) -> Cow<'a, str> {
        self.get(key).0.unwrap_or_default()
    }

    /// Empty unless the value is an object.
    pub fn object(&self, key: &'a str) -> Self {
        Self::of_value(self.raw(key))
    }

    /// Whether the keys are all there, in this order and with other values than null.
    pub fn has_in_order(&self, keys: &[&'a str]) -> bool {
        let place = |key: &&'a str| self.raw(key).map(str::as_ptr);
        keys.iter().all(|key| self.has(key)) && keys.iter().map(place).is_sorted()
    }

    pub fn raw(&self, key: &'a str) -> Raw<'a> {
        self.0.iter().rfind(|(own, _)| own == key)?.1
    }
}
