//! JSON fields that tolerate any type. Agents add line types often, and reuse field names with other shapes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Deref;

use jiter::Peek;

use super::parser::{FieldReader, Parser, Result};
use crate::model::attribute::{Name, clip, name};
use crate::model::time::Time;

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
/// Fields after `rare` are read like the others, but take memory only in an object that has one of them.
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
            fn reader_of(key: &[u8]) -> $crate::agents::parser::FieldReader<'a, Self> {
                use $crate::agents::lenient::Field;
                match key {
                    $(_ if $(key == $key.as_bytes())||+ => |object, parser| {
                        Field::read(parser).map(|value| object.$field = value)
                    },)*
                    $($(_ if $(key == $rare_key.as_bytes())||+ => |object, parser| {
                        let value: $rare_type = Field::read(parser)?;
                        if value.is_some() {
                            object.rare.get_or_insert_default().$rare_field = value;
                        }
                        Ok(())
                    },)*)?
                    _ => |_, parser| parser.raw().map(drop),
                }
            }
        }
    };
}
pub(super) use object;

/// What [`object!`] declares.
pub trait Fields<'a>: Default {
    fn reader_of(key: &[u8]) -> FieldReader<'a, Self>;

    /// Fills in the fields that `json` has. It fails unless that is an object.
    fn read(&mut self, json: &'a str) -> Result<()> {
        Parser::whole(json, |parser| parser.object(self, Self::reader_of))
    }
}

/// Decodes a value that was passed over when its line was read.
pub fn decode<'a, T: Shape<'a>>(raw: Raw<'a>) -> Lenient<T> {
    raw.and_then(|raw| Parser::whole(raw, Field::read).ok()).unwrap_or_default()
}

/// The type of a field, which takes any JSON value.
pub trait Field<'a>: Sized {
    fn read(parser: &mut Parser<'a>) -> Result<Self>;
}

impl<'a> Field<'a> for Raw<'a> {
    fn read(parser: &mut Parser<'a>) -> Result<Self> {
        Ok(Some(parser.raw()?).filter(|raw| *raw != "null"))
    }
}

impl<'a, T: Shape<'a>> Field<'a> for Lenient<T> {
    fn read(parser: &mut Parser<'a>) -> Result<Self> {
        T::read(parser.peek()?, parser).map(Self)
    }
}

/// A type that some JSON values can be read as.
pub trait Shape<'a>: Sized {
    /// Takes the value that opens with `next`. `None` if it has another type.
    fn read(next: Peek, parser: &mut Parser<'a>) -> Result<Option<Self>>;
}

fn skip<T>(parser: &mut Parser) -> Result<Option<T>> {
    parser.raw().map(|_| None)
}

impl<'a> Shape<'a> for Cow<'a, str> {
    fn read(next: Peek, parser: &mut Parser<'a>) -> Result<Option<Self>> {
        if next == Peek::String { parser.string().map(Some) } else { skip(parser) }
    }
}

impl Shape<'_> for Time {
    fn read(next: Peek, parser: &mut Parser) -> Result<Option<Self>> {
        Ok(Cow::read(next, parser)?.and_then(|text| Self::parse(&text)))
    }
}

impl Shape<'_> for f64 {
    fn read(next: Peek, parser: &mut Parser) -> Result<Option<Self>> {
        if next.is_num() { Ok(parser.number(next)?.filter(|number| number.abs() < 1e18)) } else { skip(parser) }
    }
}

impl Shape<'_> for u64 {
    fn read(next: Peek, parser: &mut Parser) -> Result<Option<Self>> {
        Ok(f64::read(next, parser)?.filter(|number| *number >= 0.0).map(|number| number.round() as Self))
    }
}

impl Shape<'_> for bool {
    fn read(_: Peek, parser: &mut Parser) -> Result<Option<Self>> {
        Ok(parser.raw()?.parse().ok())
    }
}

impl<'a, T: Fields<'a>> Shape<'a> for Box<T> {
    fn read(next: Peek, parser: &mut Parser<'a>) -> Result<Option<Self>> {
        if next != Peek::Object {
            return skip(parser);
        }
        let mut fields = Self::default();
        parser.object(&mut *fields, T::reader_of).map(|()| Some(fields))
    }
}

impl<'a, T: Field<'a>> Shape<'a> for Vec<T> {
    fn read(next: Peek, parser: &mut Parser<'a>) -> Result<Option<Self>> {
        if next != Peek::Array {
            return skip(parser);
        }
        let mut items = Self::new();
        parser.array(|parser| T::read(parser).map(|item| items.push(item))).map(|()| Some(items))
    }
}

impl<'a, T: Field<'a>> Shape<'a> for BTreeMap<Cow<'a, str>, T> {
    fn read(next: Peek, parser: &mut Parser<'a>) -> Result<Option<Self>> {
        if next != Peek::Object {
            return skip(parser);
        }
        let mut entries = Self::new();
        parser
            .entries(|key, parser| T::read(parser).map(|value| _ = entries.insert(key, value)))
            .map(|()| Some(entries))
    }
}
