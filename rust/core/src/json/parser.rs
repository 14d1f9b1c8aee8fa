//! The JSON parser. When it fails, the tape keeps all that it had read.

use super::tape::{Tape, Token, Type, Value};
use super::{MAX_DEPTH, MAX_NUMBER_LENGTH};
use crate::chars::{is_space, skip};
use crate::{Span, search};

/// Why parsing stopped early.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    /// The text ended.
    Cut,
    /// A byte cannot stand where it does.
    BadByte,
}

/// The position after what was read.
type Step = Result<usize, Stop>;

impl Tape {
    /// Parses the whole of `text`, replacing what the tape held.
    pub fn parse<'a>(&'a mut self, text: &'a [u8]) -> Option<Value<'a>> {
        self.parse_document(text).then(|| self.value(text, 0))
    }

    pub(super) fn parse_document(&mut self, text: &[u8]) -> bool {
        self.tokens.clear();
        let start = if text.starts_with("\u{FEFF}".as_bytes()) {
            3
        } else {
            0
        };
        self.append(text, start)
            .is_ok_and(|end| is_ignorable_tail(text, end))
    }

    /// Adds the value that starts at `at`.
    pub(super) fn append(&mut self, text: &[u8], at: usize) -> Step {
        self.any(text, at, 0)
    }

    #[inline(always)]
    fn push(&mut self, kind: Type, start: usize, end: usize) {
        self.tokens.push(Token {
            kind,
            span: Span::new(start, end),
            size: 1,
        });
    }

    #[inline(always)]
    fn any(&mut self, text: &[u8], at: usize, depth: usize) -> Step {
        let (byte, at) = next(text, at)?;
        match byte {
            b'"' => self.string(text, at + 1),
            b'0'..=b'9' | b'-' => self.number(text, at),
            b'{' => self.container(text, at, depth, Type::Object),
            b'[' => self.container(text, at, depth, Type::Array),
            b't' => self.word(text, at, b"true", Type::True),
            b'f' => self.word(text, at, b"false", Type::False),
            b'n' => self.word(text, at, b"null", Type::Null),
            _ => Err(Stop::BadByte),
        }
    }

    #[inline(never)]
    fn container(&mut self, text: &[u8], start: usize, depth: usize, kind: Type) -> Step {
        if depth == MAX_DEPTH {
            return Err(Stop::BadByte);
        }
        let index = self.tokens.len();
        self.push(kind, start, start);
        let step = match kind {
            Type::Object => self.members(text, start + 1, depth + 1),
            _ => self.elements(text, start + 1, depth + 1),
        };
        let size = (self.tokens.len() - index) as u32;
        self.tokens[index] = Token {
            kind,
            span: Span::new(start, step.unwrap_or(start)),
            size,
        };
        step
    }

    #[inline(always)]
    fn elements(&mut self, text: &[u8], at: usize, depth: usize) -> Step {
        let (byte, mut at) = next(text, at)?;
        if byte == b']' {
            return Ok(at + 1);
        }
        loop {
            match next(text, self.any(text, at, depth)?)? {
                (b',', comma) => at = comma + 1,
                (b']', end) => return Ok(end + 1),
                _ => return Err(Stop::BadByte),
            }
        }
    }

    #[inline(always)]
    fn members(&mut self, text: &[u8], at: usize, depth: usize) -> Step {
        let (byte, mut at) = next(text, at)?;
        if byte == b'}' {
            return Ok(at + 1);
        }
        loop {
            at = self.string(text, expect(text, at, b'"')?)?;
            match next(text, self.any(text, expect(text, at, b':')?, depth)?)? {
                (b',', comma) => at = comma + 1,
                (b'}', end) => return Ok(end + 1),
                _ => return Err(Stop::BadByte),
            }
        }
    }

    #[inline(always)]
    fn string(&mut self, text: &[u8], start: usize) -> Step {
        let stop = search::string_stop(text, start).ok_or(Stop::Cut)?;
        let (kind, end) = match text[stop] {
            b'"' => (Type::String, stop),
            _ => (Type::EscapedString, closing_quote(text, stop)?),
        };
        self.push(kind, start, end);
        Ok(end + 1)
    }

    #[inline(always)]
    fn number(&mut self, text: &[u8], start: usize) -> Step {
        let digits = |at: usize| match text.get(at) {
            Some(b'0'..=b'9') => Ok(skip(text, at + 1, |byte| byte.is_ascii_digit())),
            Some(_) => Err(Stop::BadByte),
            None => Err(Stop::Cut),
        };
        let mut kind = Type::Integer;
        let mut at = start + usize::from(text[start] == b'-');
        at = if text.get(at) == Some(&b'0') {
            at + 1
        } else {
            digits(at)?
        };
        if text.get(at) == Some(&b'.') {
            kind = Type::Float;
            at = digits(at + 1)?;
        }
        if matches!(text.get(at), Some(b'e' | b'E')) {
            kind = Type::Float;
            at = digits(at + 1 + usize::from(matches!(text.get(at + 1), Some(b'+' | b'-'))))?;
        }
        if at - start > MAX_NUMBER_LENGTH {
            return Err(Stop::BadByte);
        }
        self.push(kind, start, at);
        Ok(at)
    }

    #[inline(always)]
    fn word(&mut self, text: &[u8], at: usize, word: &[u8], kind: Type) -> Step {
        if !text[at..].starts_with(word) {
            return Err(if word.starts_with(&text[at..]) {
                Stop::Cut
            } else {
                Stop::BadByte
            });
        }
        self.push(kind, at, at + word.len());
        Ok(at + word.len())
    }
}

/// The next byte that is neither white space nor in a comment, and its position.
#[inline(always)]
fn next(text: &[u8], mut at: usize) -> Result<(u8, usize), Stop> {
    loop {
        match *text.get(at).ok_or(Stop::Cut)? {
            b'/' => at = skip_comment(text, at)?,
            byte if byte <= b' ' && is_space(byte) => at += 1,
            byte => return Ok((byte, at)),
        }
    }
}

#[inline(always)]
fn expect(text: &[u8], at: usize, wanted: u8) -> Step {
    if text.get(at) == Some(&wanted) {
        return Ok(at + 1);
    }
    let (byte, at) = next(text, at)?;
    if byte == wanted {
        Ok(at + 1)
    } else {
        Err(Stop::BadByte)
    }
}

#[cold]
fn skip_comment(text: &[u8], at: usize) -> Step {
    let end: &[u8] = match text.get(at + 1).ok_or(Stop::Cut)? {
        b'/' => b"\n",
        b'*' => b"*/",
        _ => return Err(Stop::BadByte),
    };
    let length = memchr::memmem::find(&text[at + 2..], end).ok_or(Stop::Cut)?;
    Ok(at + 2 + length + end.len())
}

/// The position of the quote that ends a string, checking its escapes from `at` on.
fn closing_quote(text: &[u8], mut at: usize) -> Step {
    loop {
        at = search::string_stop(text, at).ok_or(Stop::Cut)?;
        at += match &text[at..] {
            [b'"', ..] => return Ok(at),
            [b'\\'] => return Err(Stop::Cut),
            [
                b'\\',
                b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't',
                ..,
            ] => 2,
            [b'\\', b'u', rest @ ..] if rest.iter().take(4).all(u8::is_ascii_hexdigit) => 6,
            _ => return Err(Stop::BadByte),
        };
    }
}

/// White space and comments may follow a document, and so may an unfinished comment or string.
fn is_ignorable_tail(text: &[u8], at: usize) -> bool {
    match next(text, at) {
        Ok((b'"', quote)) => closing_quote(text, quote + 1) == Err(Stop::Cut),
        other => other == Err(Stop::Cut),
    }
}
