//! Rewriting nearly JSON as JSON, where it has only one reading.
//!
//! It takes trailing commas, single quotes, bare keys, raw line breaks in strings, and Python's
//! `True`, `False` and `None`. It never guesses where a string ends or a comma belongs.

use super::MAX_DEPTH;
use super::lexer::{self, End, Stop, bad_byte, expect, next};
use super::strings::encode;
use crate::chars::skip;

/// Appends the value at `at` to `out`, compact. After an error, `out` has what came before it.
pub fn mend(text: &[u8], at: usize, out: &mut Vec<u8>) -> End {
    value(text, at, 1, out)
}

fn value(text: &[u8], at: usize, depth: usize, out: &mut Vec<u8>) -> End {
    match next::<false>(text, at)? {
        (b'{' | b'[', at) if depth >= MAX_DEPTH => bad_byte(at),
        (opener @ (b'{' | b'['), at) => container(text, at, opener, depth, out),
        (b'"' | b'\'', at) => string(text, at, out),
        (b'-' | b'0'..=b'9', at) => {
            let (_, end) = lexer::number(text, at)?;
            out.extend_from_slice(&text[at..end]);
            Ok(end)
        }
        (_, at) => {
            let end = word_end(text, at)?;
            out.extend_from_slice(match &text[at..end] {
                b"true" | b"True" => b"true",
                b"false" | b"False" => b"false",
                b"null" | b"None" => b"null",
                _ => return bad_byte(at),
            });
            Ok(end)
        }
    }
}

fn word_end(text: &[u8], at: usize) -> End {
    match skip(text, at, |byte| {
        byte.is_ascii_alphanumeric() || byte == b'_'
    }) {
        end if end == text.len() => Err(Stop::Cut),
        end if end == at => bad_byte(at),
        end => Ok(end),
    }
}

fn container(text: &[u8], start: usize, opener: u8, depth: usize, out: &mut Vec<u8>) -> End {
    let closer = if opener == b'{' { b'}' } else { b']' };
    out.push(opener);
    let (mut byte, mut at) = next::<false>(text, start + 1)?;
    while byte != closer {
        if opener == b'{' {
            at = expect::<false>(text, key(text, at, out)?, b':')?;
            out.push(b':');
        }
        (byte, at) = next::<false>(text, value(text, at, depth + 1, out)?)?;
        if byte == b',' {
            (byte, at) = next::<false>(text, at + 1)?;
            out.extend((byte != closer).then_some(b','));
        } else if byte != closer {
            return bad_byte(at);
        }
    }
    out.push(closer);
    Ok(at + 1)
}

fn key(text: &[u8], at: usize, out: &mut Vec<u8>) -> End {
    if matches!(text[at], b'"' | b'\'') {
        return string(text, at, out);
    }
    let end = word_end(text, at)?;
    out.extend([b"\"", &text[at..end], b"\""].into_iter().flatten());
    Ok(end)
}

fn string(text: &[u8], start: usize, out: &mut Vec<u8>) -> End {
    let (quote, mut at) = (text[start], start + 1);
    out.push(b'"');
    loop {
        let stop = skip(text, at, |byte| {
            !matches!(byte, ..0x20 | b'"' | b'\'' | b'\\')
        });
        out.extend_from_slice(&text[at..stop]);
        let length = match &text[stop..] {
            [] | [b'\\'] => return Err(Stop::Cut),
            [byte, ..] if *byte == quote => break at = stop + 1,
            [b'\\', b'u', rest @ ..] if rest.iter().take(4).all(u8::is_ascii_hexdigit) => {
                out.extend_from_slice(b"\\u");
                2
            }
            [
                b'\\',
                byte @ (b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't'),
                ..,
            ] => {
                out.extend([b'\\', *byte]);
                2
            }
            // Python's escape, and Markdown's.
            [b'\\', byte @ (b'\'' | b'_'), ..] => {
                out.push(*byte);
                2
            }
            [b'\\', ..] => return bad_byte(stop),
            [byte, ..] => {
                encode(&[*byte], out);
                1
            }
        };
        at = stop + length;
    }
    out.push(b'"');
    Ok(at)
}
