//! JSON fields that tolerate any type. Agents add line types often, and reuse field names with other shapes.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::model::attribute::{Name, clip, name};
use crate::model::time::Time;

/// A field that is `None` when it is absent or has another type than `T`.
#[derive(Debug)]
pub struct Lenient<T>(pub Option<T>);

pub type Str<'a> = Lenient<Cow<'a, str>>;
pub type Count = Lenient<u64>;
pub type Number = Lenient<f64>;
pub type Flag = Lenient<bool>;
pub type Object<T> = Lenient<Fields<T>>;
pub type List<T> = Lenient<Vec<Object<T>>>;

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
        self.0.as_ref().map(Fields::get)
    }
}

impl<T> List<T> {
    /// Those of its items that are objects.
    pub fn items(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten().filter_map(|item| item.get())
    }
}

/// Boxed, since most lines have few of the objects that a line can have.
#[derive(Debug)]
pub struct Fields<T>(Box<T>);

impl<T> Fields<T> {
    pub fn new(fields: T) -> Self {
        Self(Box::new(fields))
    }

    pub fn get(&self) -> &T {
        &self.0
    }
}

/// Declares a JSON object with many fields, each with the keys that it can stand under. Unlike a derived one,
/// it pays only for the keys that a line has, and a key that comes twice is no error.
///
/// Fields after `rare` are read like the others, but take memory only in an object that has one of them.
macro_rules! object {
    (
        $name:ident<$line:lifetime> { $($field:ident: $type:ty = $($key:literal)|+,)* }
        $(rare $rare:ident { $($rare_field:ident: $rare_type:ty = $($rare_key:literal)|+,)* })?
    ) => {
        #[derive(Debug, Default)]
        pub struct $name<$line> {
            $(pub $field: $type,)*
            $(rare: Option<Box<$rare<$line>>>,)?
        }

        $(
            #[derive(Debug, Default)]
            pub struct $rare<$line> { $(pub $rare_field: $rare_type,)* }

            impl<$line> std::ops::Deref for $name<$line> {
                type Target = $rare<$line>;

                fn deref(&self) -> &Self::Target {
                    static NONE: std::sync::LazyLock<$rare> = std::sync::LazyLock::new(Default::default);
                    self.rare.as_deref().unwrap_or_else(|| &NONE)
                }
            }
        )?

        impl<'de: $line, $line> serde::de::Visitor<'de> for &mut $name<$line> {
            type Value = ();

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: serde::de::MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
                while let Some($crate::agents::lenient::Key(key)) = map.next_key()? {
                    match &*key {
                        $($($key)|+ => self.$field = map.next_value()?,)*
                        $($($($rare_key)|+ => {
                            let value: $rare_type = map.next_value()?;
                            if value.is_some() {
                                self.rare.get_or_insert_default().$rare_field = value;
                            }
                        })*)?
                        _ => _ = map.next_value::<serde::de::IgnoredAny>()?,
                    }
                }
                Ok(())
            }
        }

        impl<'de: $line, $line> serde::Deserialize<'de> for $name<$line> {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let mut object = Self::default();
                deserializer.deserialize_map(&mut object).map(|()| object)
            }

            fn deserialize_in_place<D: serde::Deserializer<'de>>(deserializer: D, place: &mut Self) -> Result<(), D::Error> {
                deserializer.deserialize_map(place)
            }
        }
    };
}
pub(super) use object;

#[derive(PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
#[serde(transparent)]
pub struct Key<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// Decodes a value that was passed over when its line was read.
pub fn decode<'a, T: Shape<'a>>(raw: Option<&'a RawValue>) -> Lenient<T> {
    raw.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
}

/// The JSON types that a value can be made from.
pub trait Shape<'de>: Sized {
    fn from_text(_: Cow<'de, str>) -> Option<Self> {
        None
    }

    fn from_number(_: f64) -> Option<Self> {
        None
    }

    fn from_bool(_: bool) -> Option<Self> {
        None
    }

    fn from_map<A: MapAccess<'de>>(map: A) -> Result<Option<Self>, A::Error> {
        IgnoredAny.visit_map(map).map(|_| None)
    }

    fn from_list<A: SeqAccess<'de>>(list: A) -> Result<Option<Self>, A::Error> {
        IgnoredAny.visit_seq(list).map(|_| None)
    }
}

impl<'de: 'a, 'a> Shape<'de> for Cow<'a, str> {
    fn from_text(text: Cow<'de, str>) -> Option<Self> {
        Some(text)
    }
}

impl Shape<'_> for u64 {
    fn from_number(number: f64) -> Option<Self> {
        (0.0..1e18).contains(&number).then(|| number.round() as u64)
    }
}

impl Shape<'_> for f64 {
    fn from_number(number: f64) -> Option<Self> {
        Some(number).filter(|number| number.abs() < 1e18)
    }
}

impl Shape<'_> for Time {
    fn from_text(text: Cow<'_, str>) -> Option<Self> {
        Self::parse(&text)
    }
}

impl Shape<'_> for bool {
    fn from_bool(flag: bool) -> Option<Self> {
        Some(flag)
    }
}

impl<'de, T: Deserialize<'de> + Default> Shape<'de> for Fields<T> {
    fn from_map<A: MapAccess<'de>>(map: A) -> Result<Option<Self>, A::Error> {
        let mut fields = Box::default();
        T::deserialize_in_place(MapAccessDeserializer::new(map), &mut fields).map(|()| Some(Self(fields)))
    }
}

impl<'de, T: Deserialize<'de>> Shape<'de> for Vec<T> {
    fn from_list<A: SeqAccess<'de>>(list: A) -> Result<Option<Self>, A::Error> {
        Self::deserialize(SeqAccessDeserializer::new(list)).map(Some)
    }
}

impl<'de, T: Shape<'de>> Deserialize<'de> for Lenient<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyType(PhantomData)).map(Self)
    }
}

struct AnyType<T>(PhantomData<T>);

impl<'de, T: Shape<'de>> Visitor<'de> for AnyType<T> {
    type Value = Option<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Option<T>, E> {
        Ok(None)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Option<T>, E> {
        Ok(T::from_bool(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Option<T>, E> {
        Ok(T::from_number(number as f64))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Option<T>, E> {
        Ok(T::from_number(number as f64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Option<T>, E> {
        Ok(T::from_number(number))
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Option<T>, E> {
        Ok(T::from_text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Option<T>, E> {
        Ok(T::from_text(text.to_owned().into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Option<T>, A::Error> {
        T::from_map(map)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Option<T>, A::Error> {
        T::from_list(list)
    }
}
