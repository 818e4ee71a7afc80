//! Walks through a JSON text once, checks it, and lends out its strings.
//!
//! Lines are mostly short keys, plain strings and small integers, which a general parser takes twice as long over.
//! Those are scanned here. `jiter` undoes escapes, and `serde_json` passes over whatever is unusual.

use std::borrow::Cow;

use jiter::Jiter;
use serde::de::IgnoredAny;
use wide::u8x16;

/// Input could otherwise overflow the stack.
const MAX_DEPTH: u32 = 64;

#[derive(Debug)]
pub struct NotJson;

pub type Result<T> = std::result::Result<T, NotJson>;

pub struct Parser<'a> {
    json: &'a str,
    position: usize,
    depth: u32,
}

impl<'a> Parser<'a> {
    /// Has `read` take the one value that `json` must hold.
    pub fn whole<T>(json: &'a str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut parser = Self { json, position: 0, depth: 0 };
        let value = read(&mut parser)?;
        parser.peek();
        if parser.position == json.len() { Ok(value) } else { Err(NotJson) }
    }

    /// The next byte that is no white space, or zero at the end.
    #[inline]
    pub fn peek(&mut self) -> u8 {
        while self.byte() <= b' ' && matches!(self.byte(), b' ' | b'\t' | b'\n' | b'\r') {
            self.position += 1;
        }
        self.byte()
    }

    /// Passes over the next value, and gives it as it is written.
    pub fn raw(&mut self) -> Result<&'a str> {
        self.peek();
        let start = self.position;
        self.skip()?;
        self.json.get(start..self.position).ok_or(NotJson)
    }

    #[inline]
    pub fn string(&mut self) -> Result<Cow<'a, str>> {
        self.expect(b'"')?;
        let start = self.position;
        self.skip_plain_text();
        if self.byte() == b'"' {
            self.position += 1;
            return self.json.get(start..self.position - 1).map(Cow::Borrowed).ok_or(NotJson);
        }
        self.string_with_escapes(start - 1).map(Cow::Owned)
    }

    fn string_with_escapes(&mut self, start: usize) -> Result<String> {
        let mut jiter = Jiter::new(&self.json.as_bytes()[start..]);
        let text = jiter.next_str().map_err(|_| NotJson)?.to_owned();
        self.position = start + jiter.current_index();
        Ok(text)
    }

    /// `read` gets each key as it is written, and must take its value.
    #[inline]
    pub fn object(&mut self, mut read: impl FnMut(&'a [u8], &mut Self) -> Result<()>) -> Result<()> {
        self.items(b'{', b'}', |parser| {
            parser.expect(b'"')?;
            let start = parser.position;
            parser.skip_rest_of_string()?;
            let key = &parser.json.as_bytes()[start..parser.position - 1];
            parser.expect(b':')?;
            read(key, parser)
        })
    }

    /// As [`Self::object`], for an object whose keys are data.
    pub fn entries(&mut self, mut read: impl FnMut(Cow<'a, str>, &mut Self) -> Result<()>) -> Result<()> {
        self.items(b'{', b'}', |parser| {
            let key = parser.string()?;
            parser.expect(b':')?;
            read(key, parser)
        })
    }

    /// `read` must take each item.
    pub fn array(&mut self, read: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.items(b'[', b']', read)
    }

    #[inline]
    fn items(&mut self, open: u8, close: u8, mut read: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        if self.depth == MAX_DEPTH {
            return self.skip_anything();
        }
        self.expect(open)?;
        self.depth += 1;
        let mut has_item = self.peek() != close;
        while has_item {
            read(self)?;
            has_item = self.expect(b',').is_ok();
        }
        self.depth -= 1;
        self.expect(close)
    }

    pub fn skip(&mut self) -> Result<()> {
        match self.peek() {
            b'"' => {
                self.position += 1;
                self.skip_rest_of_string()
            }
            b'{' => self.skip_object(),
            b'[' => self.skip_array(),
            _ => {
                let rest = &self.json.as_bytes()[self.position..];
                self.position += match rest {
                    [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => 4,
                    [b'f', b'a', b'l', b's', b'e', ..] => 5,
                    _ => match rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count()) {
                        (digits @ ([_] | [b'1'..=b'9', ..]), [] | [b',' | b'}', ..]) => digits.len(),
                        _ => return self.skip_anything(),
                    },
                };
                Ok(())
            }
        }
    }

    // Apart, these two leave `skip` cheap to enter.
    #[inline(never)]
    fn skip_object(&mut self) -> Result<()> {
        self.object(|_, parser| parser.skip())
    }

    #[inline(never)]
    fn skip_array(&mut self) -> Result<()> {
        self.array(Self::skip)
    }

    /// It has no limit on depth or digits: a tool's arguments can be any JSON, and their line must not be lost.
    #[cold]
    fn skip_anything(&mut self) -> Result<()> {
        let rest = self.json.get(self.position..).ok_or(NotJson)?;
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        values.next().and_then(std::result::Result::ok).ok_or(NotJson)?;
        self.position += values.byte_offset();
        Ok(())
    }

    #[inline(always)]
    fn skip_rest_of_string(&mut self) -> Result<()> {
        self.skip_plain_text();
        if self.byte() != b'"' {
            self.skip_escaped_text()?;
        }
        self.position += 1;
        Ok(())
    }

    /// Goes to the closing quote.
    fn skip_escaped_text(&mut self) -> Result<()> {
        loop {
            self.position += match &self.json.as_bytes()[self.position..] {
                [b'"', ..] => return Ok(()),
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit) => 6,
                _ => return Err(NotJson),
            };
            self.skip_plain_text();
        }
    }

    /// Goes to the next quote, backslash or control character.
    #[inline(always)]
    fn skip_plain_text(&mut self) {
        let mut rest = &self.json.as_bytes()[self.position..];
        let length = loop {
            let Some((block, after)) = rest.split_first_chunk() else {
                break rest.iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..b' ')).count();
            };
            let block = u8x16::from_array(*block);
            let found = (block.simd_eq(b'"') | block.simd_eq(b'\\') | block.simd_le(b' ' - 1)).to_bitmask();
            if found != 0 {
                break found.trailing_zeros() as usize;
            }
            rest = after;
        };
        self.position = self.json.len() - rest.len() + length;
    }

    #[inline]
    fn expect(&mut self, byte: u8) -> Result<()> {
        let is_next = self.byte() == byte || self.peek() == byte;
        self.position += usize::from(is_next);
        if is_next { Ok(()) } else { Err(NotJson) }
    }

    #[inline]
    fn byte(&self) -> u8 {
        self.json.as_bytes().get(self.position).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    const SAMPLE: &str = r#"{"key":"a plain text","é語\n":["\"\\\/\b\f\n\r\t\u00e9\ud83d\ude00 ¢Ü !#[]",{}],
        "n": [0, 7,10, -0.5e+3,12.25, true,false,null, [] ], "":{"a":{"b":120}, "c":0}}"#;
    const PIECES: [&str; 24] = [
        "\"", "\\", "{", "}", "[", "]", ",", ":", " ", "\n", "\0", "\x1f", "\x0c", "\x7f", "0", "1", "-", ".", "e",
        "\\u", "é", "¢", "null", "8 bytes.",
    ];

    fn value(parser: &mut Parser) -> Result<Value> {
        let (mut entries, mut items) = (serde_json::Map::new(), Vec::new());
        Ok(match parser.peek() {
            b'"' => parser.string()?.into(),
            b'{' => {
                parser.entries(|key, parser| value(parser).map(|value| _ = entries.insert(key.into(), value)))?;
                entries.into()
            }
            b'[' => {
                parser.array(|parser| value(parser).map(|value| items.push(value)))?;
                items.into()
            }
            _ => parser.raw()?.parse().map_err(|_| NotJson)?,
        })
    }

    #[test]
    fn it_takes_and_refuses_what_serde_json_does() {
        let (mut random, mut valid) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let mut json = SAMPLE.to_owned();
            for _ in 0..random.usize(..3) {
                let start = json.floor_char_boundary(random.usize(..=json.len()));
                let end = json.floor_char_boundary(start + if random.u8(..20) == 0 { 999 } else { random.usize(..3) });
                json.replace_range(
                    start..end,
                    random.choice(PIECES).filter(|_| random.u8(..4) > 0).unwrap_or_default(),
                );
            }
            let is_json = serde_json::from_str::<IgnoredAny>(&json).is_ok();
            assert_eq!(Parser::whole(&json, Parser::raw).ok(), is_json.then(|| json.trim()), "{json:?}");
            assert_eq!(Parser::whole(&json, value).ok(), json.parse().ok(), "{json:?}");
            valid += usize::from(is_json);
        }
        assert!((8_000..16_000).contains(&valid));
    }

    #[test]
    fn depth_is_no_limit() {
        let deep = format!("{}1{}", r#"{"a":["#.repeat(50_000), "]}".repeat(50_000));
        assert!(Parser::whole(&deep, Parser::skip).is_ok());
        assert!(Parser::whole(&deep[..deep.len() - 1], Parser::skip).is_err());
    }
}
