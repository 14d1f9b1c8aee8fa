//! Reading and writing the escapes of JSON strings.

use std::io::Write;

use crate::marks::{BLOCK, block_at, bytes_between};

/// What to do with an escape for half of a surrogate pair, which UTF-8 cannot hold.
#[derive(Clone, Copy, PartialEq)]
pub enum Surrogates {
    /// Encode it like any other code point, as Python's `surrogatepass` does.
    Keep,
    /// Write U+FFFD, so that the result is valid UTF-8.
    Replace,
}

/// Finds the bytes that a backslash escapes, in one block after another.
#[derive(Default)]
pub struct Escapes {
    /// 1 if the last block ended with a backslash that escapes.
    carry: u64,
}

impl Escapes {
    /// The bits of the escaped bytes, given those of the backslashes.
    #[inline(always)]
    pub fn next(&mut self, backslashes: u64) -> u64 {
        const ODD: u64 = 0xAAAA_AAAA_AAAA_AAAA;
        // In a run of backslashes every second one escapes. The borrow of the subtraction travels
        // the length of each run, and so tells those that start on an odd bit from the rest.
        let free = backslashes & !self.carry;
        let escapes_and_ends = (free << 1 | ODD).wrapping_sub(free) ^ ODD;
        let escaped = escapes_and_ends ^ (backslashes | self.carry);
        self.carry = (escapes_and_ends & backslashes) >> 63;
        escaped
    }
}

/// The byte that each letter after a backslash stands for.
const UNESCAPED: [u8; 256] = {
    let (mut table, mut byte) = ([0; 256], 0);
    while byte < 256 {
        table[byte] = match byte as u8 {
            b'b' => 8,
            b'f' => 12,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            other => other,
        };
        byte += 1;
    }
    table
};

/// Appends the content of a string that the parser has accepted.
pub fn decode(raw: &[u8], surrogates: Surrogates, out: &mut Vec<u8>) {
    out.reserve(raw.len() + BLOCK);
    // Copies of a fixed length, between arrays with room to spare, need no branch and no check.
    let (mut source, mut target) = ([0; 2 * BLOCK], [0; 2 * BLOCK]);
    let mut at = 0;
    while at < raw.len() {
        let block = block_at(raw, at);
        let backslashes = bytes_between(&block, b'\\', b'\\');
        let escaped = Escapes::default().next(backslashes);
        // The block is left at a `\u`, or at a backslash that is its last byte.
        let stops =
            (escaped & bytes_between(&block, b'u', b'u')) >> 1 | backslashes & !escaped & 1 << 63;
        let end = (stops.trailing_zeros() as usize).min(raw.len() - at);
        let mut letters = escaped & !stops & stops.wrapping_sub(1);
        source[..BLOCK].copy_from_slice(&block);
        let (mut from, mut to) = (0, 0);
        while letters != 0 {
            let letter = letters.trailing_zeros() as usize;
            copy_block(&source, from, &mut target, to);
            to += letter - 1 - from;
            target[to % BLOCK] = UNESCAPED[usize::from(block[letter % BLOCK])];
            (from, to, letters) = (letter + 1, to + 1, letters & (letters - 1));
        }
        copy_block(&source, from, &mut target, to);
        let length = out.len() + to + end - from;
        out.extend_from_slice(&target[..BLOCK]);
        out.truncate(length);
        at += end;
        while stops != 0
            && let Some(mut point) = code_unit(raw, at)
        {
            at += 6;
            if let 0xD800..0xDC00 = point
                && let Some(low @ 0xDC00..0xE000) = code_unit(raw, at)
            {
                point = 0x10000 + ((point - 0xD800) << 10) + (low - 0xDC00);
                at += 6;
            }
            push_code_point(point, surrogates, out);
        }
    }
}

#[inline(always)]
fn copy_block(source: &[u8; 2 * BLOCK], from: usize, target: &mut [u8; 2 * BLOCK], to: usize) {
    target[to % BLOCK..][..BLOCK].copy_from_slice(&source[from % BLOCK..][..BLOCK]);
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
