//! Reading and writing the escapes of JSON strings.

use std::io::Write;

/// What to do with an escape for half of a surrogate pair, which UTF-8 cannot hold.
#[derive(Clone, Copy, PartialEq)]
pub enum Surrogates {
    /// Encode it like any other code point, as Python's `surrogatepass` does.
    Keep,
    /// Write U+FFFD, so that the result is valid UTF-8.
    Replace,
}

/// Appends the content of a string that the parser has accepted.
pub fn decode(raw: &[u8], surrogates: Surrogates, out: &mut Vec<u8>) {
    let mut done = 0;
    while let Some(hop) = memchr::memchr(b'\\', &raw[done..]) {
        let at = done + hop;
        out.extend_from_slice(&raw[done..at]);
        done = at + 2;
        match raw[at + 1] {
            b'b' => out.push(8),
            b'f' => out.push(12),
            b'n' => out.push(b'\n'),
            b'r' => out.push(b'\r'),
            b't' => out.push(b'\t'),
            b'u' => {
                done = at;
                while let Some(mut point) = code_unit(raw, done) {
                    done += 6;
                    if let 0xD800..0xDC00 = point
                        && let Some(low @ 0xDC00..0xE000) = code_unit(raw, done)
                    {
                        point = 0x10000 + ((point - 0xD800) << 10) + (low - 0xDC00);
                        done += 6;
                    }
                    push_code_point(point, surrogates, out);
                }
            }
            byte => out.push(byte),
        }
    }
    out.extend_from_slice(&raw[done..]);
}

#[inline]
fn code_unit(raw: &[u8], at: usize) -> Option<u32> {
    let digits = raw.get(at..at + 6)?.strip_prefix(b"\\u")?;
    let value = |digit: u8| u32::from((digit & 0xF) + 9 * (digit >> 6));
    Some(
        digits
            .iter()
            .fold(0, |unit, &digit| unit << 4 | value(digit)),
    )
}

#[inline]
fn push_code_point(point: u32, surrogates: Surrogates, out: &mut Vec<u8>) {
    let tail = |shift: u32| 0x80 | (point >> shift) as u8 & 0x3F;
    match point {
        0..0x80 => out.push(point as u8),
        0x80..0x800 => out.extend([0xC0 | (point >> 6) as u8, tail(0)]),
        0xD800..0xE000 if surrogates == Surrogates::Replace => out.extend("\u{FFFD}".bytes()),
        0x800..0x10000 => out.extend([0xE0 | (point >> 12) as u8, tail(6), tail(0)]),
        _ => out.extend([0xF0 | (point >> 18) as u8, tail(12), tail(6), tail(0)]),
    }
}

/// Appends `content` with the escapes that JSON needs, and no quotes around it.
pub fn encode(mut content: &[u8], out: &mut Vec<u8>) {
    while let [byte, rest @ ..] = content {
        content = rest;
        let mut escape = |unit: u32| write!(out, "\\u{unit:04x}").expect("a Vec takes any write");
        match (*byte, rest) {
            (b'"' | b'\\', _) => out.extend([b'\\', *byte]),
            (8, _) => out.extend(b"\\b"),
            (12, _) => out.extend(b"\\f"),
            (b'\n', _) => out.extend(b"\\n"),
            (b'\r', _) => out.extend(b"\\r"),
            (b'\t', _) => out.extend(b"\\t"),
            (..0x20, _) => escape(u32::from(*byte)),
            (0xED, [high @ 0xA0..=0xBF, low, rest @ ..]) => {
                escape(0xD000 | u32::from(high & 0x3F) << 6 | u32::from(low & 0x3F));
                content = rest;
            }
            _ => out.push(*byte),
        }
    }
}
