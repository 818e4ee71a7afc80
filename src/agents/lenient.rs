//! JSON fields that tolerate any type. Agents add line types often, and reuse field names with other shapes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Deref;

use super::parser::{Parser, Result};
use crate::model::attribute::{Name, clip, name};
use crate::model::time::Time;

/// A number this large is no count, and would not fit an attribute.
const MAX_NUMBER: u64 = 10u64.pow(18);

/// A field that is `None` when it is absent or has another type than `T`.
#[derive(Debug)]
pub struct Lenient<T>(pub Option<T>);

pub type Str<'a> = Lenient<Cow<'a, str>>;
pub type Count = Lenient<u64>;
pub type Number = Lenient<f64>;
pub type Flag = Lenient<bool>;
/// Boxed, since most lines have few of the objects that a line can have.
pub type Object<T> = Lenient<Box<T>>;
pub type List<T> = Lenient<Vec<Object<T>>>;
/// A value of any type but null, as it is written. [`decode`] reads it if it is needed.
pub type Raw<'a> = Option<&'a str>;

impl<T> Default for Lenient<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Deref for Lenient<T> {
    type Target = Option<T>;

    fn deref(&self) -> &Option<T> {
        &self.0
    }
}

impl Str<'_> {
    /// An empty string counts as absent.
    pub fn get(&self) -> Option<&str> {
        self.0.as_deref().filter(|text| !text.is_empty())
    }

    pub fn text(&self) -> &str {
        self.0.as_deref().unwrap_or_default()
    }

    /// The text as far as a [`Name`] holds it, to compare with one.
    pub fn id(&self) -> Option<&str> {
        self.get().map(clip)
    }

    pub fn name(&self) -> Option<Name> {
        self.get().map(name)
    }
}

impl Flag {
    pub fn is_set(&self) -> bool {
        self.0 == Some(true)
    }
}

impl<T> Object<T> {
    pub fn get(&self) -> Option<&T> {
        self.0.as_deref()
    }
}

impl<T> List<T> {
    /// Those of its items that are objects.
    pub fn items(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten().filter_map(|item| item.get())
    }
}

/// Declares a JSON object, and for each field the keys that it can stand under. Other keys are passed over, and of a key
/// that comes twice, the last counts.
///
/// Fields after `rare` are read like the others, but take memory only in an object in which one is not null.
macro_rules! object {
    (
        $(#[$doc:meta])*
        $name:ident$(<$line:lifetime>)? { $($(#[$field_doc:meta])* $field:ident: $type:ty = $($key:literal)|+,)* }
        $(rare $rare:ident { $($rare_field:ident: $rare_type:ty = $($rare_key:literal)|+,)* })?
    ) => {
        $(#[$doc])*
        #[derive(Debug, Default)]
        pub struct $name$(<$line>)? {
            $($(#[$field_doc])* pub $field: $type,)*
            $(rare: Option<Box<$rare<'a>>>,)?
        }

        $(
            #[derive(Debug, Default)]
            pub struct $rare<'a> { $(pub $rare_field: $rare_type,)* }

            impl<'a> std::ops::Deref for $name<'a> {
                type Target = $rare<'a>;

                fn deref(&self) -> &Self::Target {
                    static NONE: std::sync::LazyLock<$rare> = std::sync::LazyLock::new(Default::default);
                    self.rare.as_deref().unwrap_or_else(|| &NONE)
                }
            }
        )?

        impl<'a> $crate::agents::lenient::Fields<'a> for $name$(<$line>)? {
            fn read_field(
                &mut self,
                key: &[u8],
                parser: &mut $crate::agents::parser::Parser<'a>,
            ) -> $crate::agents::parser::Result<()> {
                use $crate::agents::lenient::{Field, hash_of};
                match hash_of(key) {
                    $(hash if $(hash == const { hash_of($key.as_bytes()) })||+ => self.$field.read_over(parser),)*
                    $($(hash if $(hash == const { hash_of($rare_key.as_bytes()) })||+ => match parser.peek() {
                        b'n' => parser.skip(),
                        _ => $crate::agents::lenient::rare(&mut self.rare).$rare_field.read_over(parser),
                    },)*)?
                    _ => parser.skip(),
                }
            }
        }
    };
}
pub(super) use object;

/// Keys are matched by this alone, as they are written.
/// The compiler searches a list of numbers by halves, but compares a list of strings one by one.
#[inline]
pub const fn hash_of(key: &[u8]) -> u64 {
    const fn mix(hash: u64, word: u64) -> u64 {
        let product = (hash ^ word) as u128 * 0x9E37_79B9_7F4A_7C15;
        product as u64 ^ (product >> 64) as u64
    }
    let (mut hash, mut rest) = (mix(0, key.len() as u64), key);
    if let Some(last) = key.last_chunk() {
        while let Some((word, after @ [_, ..])) = rest.split_first_chunk() {
            (hash, rest) = (mix(hash, u64::from_le_bytes(*word)), after);
        }
        return mix(hash, u64::from_le_bytes(*last));
    }
    while let [byte, after @ ..] = rest {
        (hash, rest) = (hash.rotate_left(8) ^ *byte as u64, after);
    }
    hash
}

/// Kept out of line, as [`Field::read_over`] is.
#[inline(never)]
pub fn rare<T: Default>(fields: &mut Option<Box<T>>) -> &mut T {
    fields.get_or_insert_default()
}

/// What [`object!`] declares.
pub trait Fields<'a>: Default {
    /// Takes the value of one key.
    fn read_field(&mut self, key: &[u8], parser: &mut Parser<'a>) -> Result<()>;

    /// Fills in the fields that `json` has. It fails unless that is an object.
    fn read(&mut self, json: &'a str) -> Result<()> {
        Parser::whole(json, |parser| parser.object(|key, parser| self.read_field(key, parser)))
    }
}

/// Decodes a value that was passed over when its line was read.
pub fn decode<'a, T: Shape<'a>>(raw: Raw<'a>) -> Lenient<T> {
    raw.and_then(|raw| Parser::whole(raw, Field::read).ok()).unwrap_or_default()
}

/// The type of a field, which takes any JSON value.
pub trait Field<'a>: Sized {
    fn read(parser: &mut Parser<'a>) -> Result<Self>;

    /// Reads a value in place of this one.
    // A copy for each of several hundred fields would not fit the processor's cache.
    #[inline(never)]
    fn read_over(&mut self, parser: &mut Parser<'a>) -> Result<()> {
        Self::read(parser).map(|value| *self = value)
    }
}

impl<'a> Field<'a> for Raw<'a> {
    fn read(parser: &mut Parser<'a>) -> Result<Self> {
        Ok(Some(parser.raw()?).filter(|raw| *raw != "null"))
    }
}

impl<'a, T: Shape<'a>> Field<'a> for Lenient<T> {
    #[inline]
    fn read(parser: &mut Parser<'a>) -> Result<Self> {
        T::read(parser).map(Self)
    }
}

/// A type that some JSON values can be read as.
pub trait Shape<'a>: Sized {
    /// Takes the next value. `None` if it has another type.
    fn read(parser: &mut Parser<'a>) -> Result<Option<Self>>;
}

fn skip<T>(parser: &mut Parser) -> Result<Option<T>> {
    parser.skip().map(|()| None)
}

impl<'a> Shape<'a> for Cow<'a, str> {
    fn read(parser: &mut Parser<'a>) -> Result<Option<Self>> {
        if parser.peek() == b'"' { parser.string().map(Some) } else { skip(parser) }
    }
}

impl Shape<'_> for Time {
    fn read(parser: &mut Parser) -> Result<Option<Self>> {
        Ok(Cow::read(parser)?.and_then(|text| Self::parse(&text)))
    }
}

fn number(raw: &str) -> Option<f64> {
    raw.parse().ok().filter(|number: &f64| number.abs() < MAX_NUMBER as f64)
}

impl Shape<'_> for f64 {
    fn read(parser: &mut Parser) -> Result<Option<Self>> {
        parser.raw().map(number)
    }
}

impl Shape<'_> for u64 {
    fn read(parser: &mut Parser) -> Result<Option<Self>> {
        let raw = parser.raw()?;
        let rounded = || number(raw).filter(|number| *number >= 0.0).map(|number| number.round() as Self);
        Ok(raw.parse().ok().filter(|count| *count < MAX_NUMBER).or_else(rounded))
    }
}

impl Shape<'_> for bool {
    fn read(parser: &mut Parser) -> Result<Option<Self>> {
        Ok(parser.raw()?.parse().ok())
    }
}

impl<'a, T: Fields<'a>> Shape<'a> for Box<T> {
    fn read(parser: &mut Parser<'a>) -> Result<Option<Self>> {
        if parser.peek() != b'{' {
            return skip(parser);
        }
        let mut fields = Self::default();
        parser.object(|key, parser| fields.read_field(key, parser)).map(|()| Some(fields))
    }
}

impl<'a, T: Field<'a>> Shape<'a> for Vec<T> {
    fn read(parser: &mut Parser<'a>) -> Result<Option<Self>> {
        if parser.peek() != b'[' {
            return skip(parser);
        }
        let mut items = Self::new();
        parser.array(|parser| T::read(parser).map(|item| items.push(item))).map(|()| Some(items))
    }
}

impl<'a, T: Field<'a>> Shape<'a> for BTreeMap<Cow<'a, str>, T> {
    fn read(parser: &mut Parser<'a>) -> Result<Option<Self>> {
        if parser.peek() != b'{' {
            return skip(parser);
        }
        let mut entries = Self::new();
        parser
            .entries(|key, parser| T::read(parser).map(|value| _ = entries.insert(key, value)))
            .map(|()| Some(entries))
    }
}
