//! Walks through a JSON text once, and lends out its strings. `jiter` does the scanning.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, Peek};
use serde::de::IgnoredAny;

/// Some of the agents' objects can hold their own kind, so input could otherwise overflow the stack.
const MAX_DEPTH: u32 = 64;

#[derive(Debug)]
pub struct NotJson;

impl From<JiterError> for NotJson {
    fn from(_: JiterError) -> Self {
        Self
    }
}

pub type Result<T> = std::result::Result<T, NotJson>;

/// Reads the value of one field into `T`.
pub type FieldReader<'a, T> = fn(&mut T, &mut Parser<'a>) -> Result<()>;

pub struct Parser<'a> {
    /// What `jiter` is reading.
    json: &'a str,
    jiter: Jiter<'a>,
    depth: u32,
}

impl<'a> Parser<'a> {
    /// Has `read` take the one value that `json` must hold.
    pub fn whole<T>(json: &'a str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut parser = Self { json, jiter: Jiter::new(json.as_bytes()), depth: 0 };
        let value = read(&mut parser)?;
        parser.jiter.finish()?;
        Ok(value)
    }

    /// The first byte of the next value.
    pub fn peek(&mut self) -> Result<Peek> {
        Ok(self.jiter.peek()?)
    }

    /// Passes over the next value, and gives it as it is written.
    pub fn raw(&mut self) -> Result<&'a str> {
        let (next, start) = (self.peek()?, self.jiter.current_index());
        match self.jiter.known_skip(next) {
            Ok(()) => self.json.get(start..self.jiter.current_index()).ok_or(NotJson),
            Err(_) => self.raw_without_limits(start),
        }
    }

    /// `jiter` limits depth and digits, but a tool's arguments can be any JSON, and their line must not be lost.
    #[cold]
    fn raw_without_limits(&mut self, start: usize) -> Result<&'a str> {
        let rest = self.json.get(start..).ok_or(NotJson)?;
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        values.next().and_then(std::result::Result::ok).ok_or(NotJson)?;
        let (raw, after) = rest.split_at_checked(values.byte_offset()).ok_or(NotJson)?;
        (self.json, self.jiter) = (after, Jiter::new(after.as_bytes()));
        Ok(raw)
    }

    /// After [`Self::peek`] has found a string.
    pub fn string(&mut self) -> Result<Cow<'a, str>> {
        Ok(borrow_from(self.json, self.jiter.known_str()?))
    }

    /// After [`Self::peek`] has found a number. `None` if it is too large.
    pub fn number(&mut self, next: Peek) -> Result<Option<f64>> {
        let start = self.jiter.current_index();
        match self.jiter.known_number(next) {
            Ok(number) => Ok(Some(number.into())),
            Err(_) => self.raw_without_limits(start).map(|_| None),
        }
    }

    /// Reads an object into `fields`. `reader_of` gets each key as it is written.
    pub fn object<T>(&mut self, fields: &mut T, reader_of: impl Fn(&[u8]) -> FieldReader<'a, T>) -> Result<()> {
        if self.depth == MAX_DEPTH {
            return self.raw().map(drop);
        }
        self.depth += 1;
        let mut next = self.jiter.next_object_bytes()?;
        while let Some(key) = next {
            reader_of(key)(fields, self)?;
            next = self.jiter.next_key_bytes()?;
        }
        self.depth -= 1;
        Ok(())
    }

    /// For an object whose keys are data. `read` must take each value.
    pub fn entries(&mut self, mut read: impl FnMut(Cow<'a, str>, &mut Self) -> Result<()>) -> Result<()> {
        let mut next = self.jiter.next_object()?;
        while let Some(key) = next {
            read(borrow_from(self.json, key), self)?;
            next = self.jiter.next_key()?;
        }
        Ok(())
    }

    /// `read` must take each item.
    pub fn array(&mut self, mut read: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let mut next = self.jiter.next_array()?;
        while next.is_some() {
            read(self)?;
            next = self.jiter.array_step()?;
        }
        Ok(())
    }
}

/// A string with no escapes is a part of `json`. Any other lies in `jiter`'s buffer, and has to be copied.
fn borrow_from<'a>(json: &'a str, text: &str) -> Cow<'a, str> {
    let start = text.as_ptr().addr().wrapping_sub(json.as_ptr().addr());
    json.get(start..start.wrapping_add(text.len())).map_or_else(|| text.to_owned().into(), Cow::Borrowed)
}
