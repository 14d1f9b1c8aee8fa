//! JSON's scalars, and the gaps between its tokens.
//!
//! `STORED` chooses the syntax that programs write over the one that models do.

use super::MAX_NUMBER_LENGTH;
use super::strings::Escapes;
use super::token::{Token, Type};
use crate::chars::{is_blank, is_space, skip};
use crate::marks::{BLOCK, Marked, block_at, bytes_between, window};

/// Why parsing stopped early.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    /// The text ended.
    Cut,
    /// A byte cannot stand where it does, in the token that starts at this position.
    BadByte(u32),
}

#[cold]
pub fn bad_byte<T>(token: usize) -> Result<T, Stop> {
    Err(Stop::BadByte(token as u32))
}

/// The position after what was read.
pub type End = Result<usize, Stop>;

/// A token, and the position after it.
type Read = Result<(Token, usize), Stop>;

/// The string, number, boolean or null whose first byte, `byte`, is at `at`.
#[inline(always)]
pub fn scalar<const STORED: bool>(marked: Marked, byte: u8, at: usize) -> Read {
    if byte == b'"' {
        return string(marked, at + 1);
    }
    // Row numbers are most of the rest.
    let (kind, end) = match window(marked.text, at) {
        Some([b'0'..=b'9', b',', _]) => (Type::Integer, at + 1),
        Some([b'1'..=b'9', b'0'..=b'9', b',']) => (Type::Integer, at + 2),
        _ => unquoted::<STORED>(marked.text, at)?,
    };
    Ok((Token::new(kind, at, end), end))
}

/// The string whose content starts at `start`.
#[inline(always)]
pub fn string(marked: Marked, start: usize) -> Read {
    let stop = marked.next(start);
    let (kind, end) = match marked.text.get(stop) {
        Some(b'"') => (Type::String, stop),
        _ => (Type::EscapedString, closing_quote(marked.text, start)?),
    };
    Ok((Token::new(kind, start, end), end + 1))
}

#[inline(never)]
fn unquoted<const STORED: bool>(text: &[u8], at: usize) -> Result<(Type, usize), Stop> {
    let word = |word: &[u8], kind| match &text[at..] {
        rest if rest.starts_with(word) => Ok((kind, at + word.len())),
        rest if word.starts_with(rest) => Err(Stop::Cut),
        _ => bad_byte(at),
    };
    match text[at] {
        b't' => word(b"true", Type::True),
        b'f' => word(b"false", Type::False),
        b'n' => word(b"null", Type::Null),
        b'N' if STORED => word(b"NaN", Type::Float),
        b'I' if STORED => word(b"Infinity", Type::Float),
        b'-' if STORED && text.get(at + 1) == Some(&b'I') => word(b"-Infinity", Type::Float),
        _ => number(text, at),
    }
}

pub fn number(text: &[u8], start: usize) -> Result<(Type, usize), Stop> {
    let digits = |at: usize| match text.get(at) {
        Some(b'0'..=b'9') => Ok(skip(text, at + 1, |byte| byte.is_ascii_digit())),
        Some(_) => bad_byte(start),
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
        return bad_byte(start);
    }
    Ok((kind, at))
}

/// The next byte that is neither white space nor in a comment, and its position.
#[inline(always)]
pub fn next<const STORED: bool>(text: &[u8], mut at: usize) -> Result<(u8, usize), Stop> {
    loop {
        match *text.get(at).ok_or(Stop::Cut)? {
            b'/' if !STORED => at = skip_comment(text, at)?,
            byte if byte <= b' ' && (is_blank(byte) || !STORED && is_space(byte)) => at += 1,
            byte => return Ok((byte, at)),
        }
    }
}

#[inline(always)]
pub fn expect<const STORED: bool>(text: &[u8], at: usize, wanted: u8) -> End {
    if text.get(at) == Some(&wanted) {
        return Ok(at + 1);
    }
    let (byte, at) = next::<STORED>(text, at)?;
    if byte == wanted {
        Ok(at + 1)
    } else {
        bad_byte(at)
    }
}

#[cold]
fn skip_comment(text: &[u8], at: usize) -> End {
    let end: &[u8] = match text.get(at + 1).ok_or(Stop::Cut)? {
        b'/' => b"\n",
        b'*' => b"*/",
        _ => return bad_byte(at),
    };
    let length = memchr::memmem::find(&text[at + 2..], end).ok_or(Stop::Cut)?;
    Ok(at + 2 + length + end.len())
}

/// The position of the quote that ends the string from `start`, whose escapes it checks.
///
/// JSON that is stored in a string has an escape every few bytes, so it goes a block at a time.
#[inline(never)]
fn closing_quote(text: &[u8], start: usize) -> End {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has it.
        return unsafe { closing_quote_avx2(text, start) };
    }
    closing_quote_with(text, start, bytes_between)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn closing_quote_avx2(text: &[u8], start: usize) -> End {
    closing_quote_with(text, start, |block, low, high| {
        crate::marks::avx2::bytes_between(block, low, high)
    })
}

#[inline(always)]
fn closing_quote_with(
    text: &[u8],
    start: usize,
    bytes_between: impl Fn(&[u8; BLOCK], u8, u8) -> u64,
) -> End {
    let mut escapes = Escapes::default();
    for at in (start..text.len()).step_by(BLOCK) {
        let block = block_at(text, at);
        let equal = |byte| bytes_between(&block, byte, byte);
        let (quotes, backslashes) = (equal(b'"'), equal(b'\\'));
        let escaped = escapes.next(backslashes);
        let stops = quotes & !escaped | bytes_between(&block, 0, 0x1F);
        let before_stop = !stops & stops.wrapping_sub(1);
        let mut unusual = escaped & before_stop & !(quotes | backslashes | equal(b'n'));
        while unusual != 0 {
            match &text[at + unusual.trailing_zeros() as usize..] {
                [] | [b'/' | b'b' | b'f' | b'r' | b't', ..] => {}
                [b'u', rest @ ..] if rest.iter().take(4).all(u8::is_ascii_hexdigit) => {}
                _ => return bad_byte(start - 1),
            }
            unusual &= unusual - 1;
        }
        if stops != 0 {
            let stop = at + stops.trailing_zeros() as usize;
            return if text[stop] == b'"' {
                Ok(stop)
            } else {
                bad_byte(start - 1)
            };
        }
    }
    Err(Stop::Cut)
}

/// White space and comments may follow a document, and so may an unfinished comment or string.
pub fn is_ignorable_tail(marked: Marked, at: usize) -> bool {
    match next::<false>(marked.text, at) {
        Ok((b'"', quote)) => closing_quote(marked.text, quote + 1) == Err(Stop::Cut),
        other => other == Err(Stop::Cut),
    }
}
