//! Lists the names and types under which a value is saved, so that a test can hold them to `tests/state/layout.txt`.
//!
//! A saved type needs only serde's derives. The test fails if a released field or variant is renamed, removed or
//! retyped, and if a released struct gains a field that older rows could not be read without.

use std::any::type_name;
use std::cell::RefCell;

use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, DeserializeSeed, EnumAccess, IntoDeserializer, VariantAccess, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

/// A saved type, under a label that stays when the type is renamed.
#[derive(Clone, Copy)]
pub struct Layout {
    label: &'static str,
    type_name: &'static str,
    /// Postcard stores fields and variants by position, so their order counts too.
    by_position: bool,
    probe: fn(Probe) -> Result<(), Error>,
}

impl Layout {
    pub fn json<T: DeserializeOwned>(label: &'static str) -> Self {
        Self { label, type_name: type_name::<T>(), by_position: false, probe: |probe| T::deserialize(probe).map(drop) }
    }

    pub fn postcard<T: DeserializeOwned>(label: &'static str) -> Self {
        Self { by_position: true, ..Self::json::<T>(label) }
    }

    /// A line for each value in it: its path, its type, and `required` if it has no default.
    /// A type that is among `all` is only referred to.
    pub fn lines(&self, all: &[Self]) -> Vec<String> {
        let (mut lines, mut pending) = (Vec::new(), vec![(self.label.to_owned(), Vec::new(), false)]);
        while let Some((path, route, required)) = pending.pop() {
            let found = self.visit(&route, None).0;
            let other = all.iter().find(|other| other.type_name == found.type_name && other.label != self.label);
            let kind = other.map_or(found.kind, |other| other.label);
            lines.push(format!("{path} {kind}{}", if required { " required" } else { "" }));
            assert!(route.len() < 32, "{path} is recursive");
            for (index, name) in found.parts.iter().enumerate().rev().filter(|_| other.is_none()) {
                let is_missed = || self.visit(&route, Some(index)).1.contains("missing field");
                let required = found.kind == "struct" && (self.by_position || is_missed());
                let place = if self.by_position && found.is_named() { format!("{index}:") } else { String::new() };
                pending.push((format!("{path}/{place}{name}"), [&route[..], &[index]].concat(), required));
            }
        }
        lines
    }

    /// What lies at the end of `route`, and the error that comes of leaving out its field number `omit`.
    fn visit(&self, route: &[usize], omit: Option<usize>) -> (Found, String) {
        let found = RefCell::new(Found { kind: "unknown", ..Found::default() });
        let result = (self.probe)(Probe { route: Some(route), omit, found: &found });
        (found.into_inner(), result.err().map(|error| error.to_string()).unwrap_or_default())
    }
}

/// The ways in which a state with the `released` layout could not be read by types with the `current` one.
pub fn breaks(released: &[&str], current: &[String]) -> Vec<String> {
    let optional = |line: &str| line.trim_end_matches(" required").to_owned();
    let path = |line: &str| line.split(' ').next().unwrap_or_default().to_owned();
    let gone = released.iter().filter(|old| !current.iter().any(|line| optional(line) == optional(old)));
    let is_in_released_struct = |line: &&String| {
        let parent = path(line).rsplit_once('/').map(|(parent, _)| format!("{parent} struct"));
        released.iter().any(|old| Some(optional(old)) == parent)
    };
    let required = current.iter().filter(|line| line.ends_with(" required") && !released.contains(&line.as_str()));
    gone.map(|line| format!("{line}: is gone or has changed"))
        .chain(required.filter(is_in_released_struct).map(|line| format!("{line}: older rows lack it")))
        .collect()
}

#[derive(Default)]
struct Found {
    kind: &'static str,
    type_name: &'static str,
    parts: Vec<String>,
}

impl Found {
    fn is_named(&self) -> bool {
        matches!(self.kind, "struct" | "enum")
    }
}

/// A deserializer that follows a route of part numbers into a type, and notes what the type asks for at its end.
/// Everything off the route gets the smallest value that fits.
#[derive(Clone, Copy)]
struct Probe<'a> {
    route: Option<&'a [usize]>,
    omit: Option<usize>,
    found: &'a RefCell<Found>,
}

impl Probe<'_> {
    fn note<T>(self, kind: &'static str, parts: impl IntoIterator<Item = impl ToString>) {
        if self.route == Some(&[]) {
            let parts = parts.into_iter().map(|part| part.to_string()).collect();
            self.found.replace(Found { kind, type_name: type_name::<T>(), parts });
        }
    }

    fn next(self) -> Option<usize> {
        self.route?.first().copied()
    }

    fn part(self, index: usize) -> Self {
        Self { route: self.route.and_then(|route| route.strip_prefix(&[index])), ..self }
    }
}

macro_rules! leaves {
    ($($method:ident $kind:literal $visit:ident($($value:expr)?);)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.note::<V::Value>($kind, 0..0);
            visitor.$visit($($value)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    leaves! {
        deserialize_bool "bool" visit_bool(false);
        deserialize_u8 "u8" visit_u8(1);
        deserialize_u16 "u16" visit_u16(1);
        deserialize_u32 "u32" visit_u32(1);
        deserialize_u64 "u64" visit_u64(1);
        deserialize_u128 "u128" visit_u128(1);
        deserialize_i32 "i32" visit_i32(1);
        deserialize_i64 "i64" visit_i64(1);
        deserialize_f64 "f64" visit_f64(1.0);
        deserialize_str "text" visit_str("");
        deserialize_string "text" visit_str("");
        deserialize_bytes "bytes" visit_bytes(&[]);
        deserialize_byte_buf "bytes" visit_bytes(&[]);
        deserialize_unit "unit" visit_unit();
    }

    forward_to_deserialize_any! { i8 i16 f32 char unit_struct identifier ignored_any }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if type_name::<V::Value>().contains("::Table<") {
            return self.deserialize_map(visitor);
        }
        self.note::<V::Value>("any", 0..0);
        visitor.visit_str("")
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.note::<V::Value>("option", ["some"]);
        if self.next().is_some() { visitor.visit_some(self.part(0)) } else { visitor.visit_none() }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.note::<V::Value>("list", ["item"]);
        visitor.visit_seq(SeqDeserializer::new(self.next().map(|_| self.part(0)).into_iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.note::<V::Value>("map", ["key", "value"]);
        visitor.visit_map(MapDeserializer::new(self.next().map(|_| (self.part(0), self.part(1))).into_iter()))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        self.note::<V::Value>("tuple", 0..length);
        visitor.visit_seq(SeqDeserializer::new((0..length).map(|index| self.part(index))))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, length: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_tuple(length, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, fields: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.note::<V::Value>("struct", fields);
        let omitted = self.omit.filter(|_| self.route == Some(&[]));
        // The field on the route goes first, so that an error in another cannot hide it.
        let others = (0..fields.len()).filter(|index| ![omitted, self.next()].contains(&Some(*index)));
        let given = self.next().into_iter().chain(others).map(|index| (fields[index], self.part(index)));
        visitor.visit_map(MapDeserializer::new(given))
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, variants: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.note::<V::Value>("enum", variants);
        let index = self.next().unwrap_or(0);
        visitor.visit_enum(Variant(variants[index], self.part(index)))
    }
}

impl IntoDeserializer<'_> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

struct Variant<'a>(&'a str, Probe<'a>);

impl<'de, 'a> EnumAccess<'de> for Variant<'a> {
    type Error = Error;
    type Variant = Probe<'a>;

    fn variant_seed<V: DeserializeSeed<'de>>(self, seed: V) -> Result<(V::Value, Probe<'a>), Error> {
        Ok((seed.deserialize(self.0.into_deserializer())?, self.1))
    }
}

impl<'de> VariantAccess<'de> for Probe<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        self.note::<()>("unit", 0..0);
        Ok(())
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Error> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_tuple(length, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: &'static [&'static str], visitor: V) -> Result<V::Value, Error> {
        self.deserialize_struct("", fields, visitor)
    }
}

mod tests {
    use serde::{Deserialize, Serialize};

    use super::*;

    macro_rules! breaks_of {
        ($encoding:ident, { $($old:tt)* }, { $($new:tt)* }) => {{
            #[derive(Serialize, Deserialize)]
            struct Old { $($old)* }
            #[derive(Serialize, Deserialize)]
            struct New { $($new)* }
            let released = Layout::$encoding::<Old>("it").lines(&[]);
            let released: Vec<&str> = released.iter().map(String::as_str).collect();
            breaks(&released, &Layout::$encoding::<New>("it").lines(&[])).len()
        }};
    }

    #[test]
    fn a_change_that_older_rows_would_not_survive_is_found() {
        assert_eq!(breaks_of!(json, { a: Option<bool> }, { b: Option<bool> }), 2);
        assert_eq!(breaks_of!(json, { a: Vec<(bool, u64)> }, { a: Vec<(bool, String)> }), 1);
        assert_eq!(breaks_of!(json, { a: bool }, { a: bool, b: u64 }), 1);
        assert_eq!(breaks_of!(postcard, { a: bool }, { a: bool, b: Option<u64> }), 1);
        assert_eq!(breaks_of!(postcard, { a: u64, b: u64 }, { b: u64, a: u64 }), 4);
    }

    #[test]
    fn a_pinned_name_and_a_field_with_a_default_pass() {
        assert_eq!(breaks_of!(json, { a: bool }, { #[serde(rename = "a")] b: bool }), 0);
        assert_eq!(breaks_of!(json, { a: bool }, { #[serde(default)] b: u64, c: Option<u64>, a: bool }), 0);
    }
}
