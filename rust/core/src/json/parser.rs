//! The JSON parser. When it fails, the tape keeps all that it had read.

use super::lexer::{self, End, bad_byte, expect, next};
use super::pattern::Pattern;
use super::tape::{Tape, Value};
use super::token::{Token, Type};
use super::{MAX_DEPTH, MAX_STORED_DEPTH};
use crate::chars::trim;
use crate::marks::{Class, Marked};

impl Tape {
    /// Parses the whole of `text`, replacing what the tape held.
    pub fn parse<'a>(&'a mut self, text: &'a [u8]) -> Option<Value<'a>> {
        self.parser(text).document().then(|| self.value(text, 0))
    }

    /// Parses JSON as programs store it: the standard, plus the `NaN` and `Infinity` that Python
    /// writes, nested up to [`MAX_STORED_DEPTH`].
    pub fn parse_stored<'a>(&'a mut self, text: &'a [u8]) -> Option<Value<'a>> {
        let end = self.parser_of::<true>(text).append(0).ok()?;
        trim(&text[end..]).is_empty().then(|| self.value(text, 0))
    }

    /// Empties the tape for `text`, which a model wrote.
    #[inline]
    pub(super) fn parser<'a>(&'a mut self, text: &'a [u8]) -> Parser<'a> {
        self.parser_of(text)
    }

    #[inline]
    fn parser_of<'a, const STORED: bool>(&'a mut self, text: &'a [u8]) -> Parser<'a, STORED> {
        self.tokens.clear();
        Parser {
            marked: self.marks.mark(text, Class::StringStops),
            tokens: &mut self.tokens,
            pattern: &mut self.pattern,
        }
    }
}

pub struct Parser<'a, const STORED: bool = false> {
    pub marked: Marked<'a>,
    pub tokens: &'a mut Vec<Token>,
    pattern: &'a mut Pattern,
}

impl<const STORED: bool> Parser<'_, STORED> {
    /// Whether the whole text is one value.
    pub fn document(&mut self) -> bool {
        let mark = "\u{FEFF}".as_bytes();
        let start = mark.len() * usize::from(self.marked.text.starts_with(mark));
        self.append(start)
            .is_ok_and(|end| lexer::is_ignorable_tail(self.marked, end))
    }

    /// Adds the value that starts at `at`.
    pub fn append(&mut self, at: usize) -> End {
        self.any(at, 0)
    }

    #[inline(always)]
    fn any(&mut self, at: usize, depth: usize) -> End {
        match next::<STORED>(self.marked.text, at)? {
            (b'{', at) => self.container(at, depth, Type::Object),
            (b'[', at) => self.container(at, depth, Type::Array),
            (byte, at) => {
                let (token, end) = lexer::scalar::<STORED>(self.marked, byte, at)?;
                self.tokens.push(token);
                Ok(end)
            }
        }
    }

    #[inline(never)]
    fn container(&mut self, start: usize, depth: usize, kind: Type) -> End {
        if depth == if STORED { MAX_STORED_DEPTH } else { MAX_DEPTH } {
            return bad_byte(start);
        }
        let index = self.tokens.len();
        self.tokens.push(Token::new(kind, start, start));
        let end = match kind {
            Type::Object => self.members(start + 1, depth + 1),
            _ => self.elements(start + 1, depth + 1),
        };
        self.tokens[index] = Token {
            size: (self.tokens.len() - index) as u32,
            ..Token::new(kind, start, end.unwrap_or(start))
        };
        end
    }

    #[inline(always)]
    fn elements(&mut self, at: usize, depth: usize) -> End {
        let text = self.marked.text;
        let (byte, mut at) = next::<STORED>(text, at)?;
        if byte == b']' {
            return Ok(at + 1);
        }
        loop {
            let index = self.tokens.len();
            let mut end = self.any(at, depth)?;
            if self.tokens[index].kind == Type::Object {
                end = self
                    .pattern
                    .repeat::<STORED>(self.marked, self.tokens, index);
            }
            match next::<STORED>(text, end)? {
                (b',', comma) => at = comma + 1,
                (b']', end) => return Ok(end + 1),
                (_, at) => return bad_byte(at),
            }
        }
    }

    #[inline(always)]
    fn members(&mut self, at: usize, depth: usize) -> End {
        let text = self.marked.text;
        let (byte, mut at) = next::<STORED>(text, at)?;
        if byte == b'}' {
            return Ok(at + 1);
        }
        loop {
            let (key, end) = lexer::string(self.marked, expect::<STORED>(text, at, b'"')?)?;
            self.tokens.push(key);
            match next::<STORED>(text, self.any(expect::<STORED>(text, end, b':')?, depth)?)? {
                (b',', comma) => at = comma + 1,
                (b'}', end) => return Ok(end + 1),
                (_, at) => return bad_byte(at),
            }
        }
    }
}
