//! The top level of a JSON object: enough to tell a line's format, or to pick a few of a call's arguments.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::lenient::{Key, Lenient, Shape, decode};

#[derive(Default)]
pub struct Marks<'a>(BTreeMap<Key<'a>, Option<&'a RawValue>>);

impl<'a> Marks<'a> {
    pub fn parse(json: &'a str) -> serde_json::Result<Self> {
        serde_json::from_str(json).map(Self)
    }

    /// Empty unless the text is a JSON object.
    pub fn of(json: &'a str) -> Self {
        Self::parse(json).unwrap_or_default()
    }

    /// Empty unless the value is an object.
    pub fn of_value(raw: Option<&'a RawValue>) -> Self {
        raw.map(|raw| Self::of(raw.get())).unwrap_or_default()
    }

    /// For an object whose keys are data.
    pub fn entries(self) -> impl Iterator<Item = (Cow<'a, str>, Option<&'a RawValue>)> {
        self.0.into_iter().map(|(key, value)| (key.0, value))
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
        let place = |key: &&'a str| self.raw(key).map(|raw| raw.get().as_ptr());
        keys.iter().all(|key| self.has(key)) && keys.iter().map(place).is_sorted()
    }

    pub fn raw(&self, key: &'a str) -> Option<&'a RawValue> {
        *self.0.get(&Key(key.into()))?
    }
}
