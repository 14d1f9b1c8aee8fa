//! Reading and writing the escapes of JSON strings.

use std::io::Write;

use crate::marks::{BLOCK, block_at, bytes_between, window};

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
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") {
        // SAFETY: the processor has both.
        return unsafe { decode_with_shuffles(raw, surrogates, out) };
    }
    decode_with(raw, surrogates, out, close_gaps);
}

/// For each choice of eight bytes to drop, the positions of those that stay, a byte each.
const KEPT: [u64; 256] = {
    let (mut table, mut dropped) = ([0; 256], 0);
    while dropped < 256 {
        let mut at = 8;
        while at > 0 {
            at -= 1;
            if dropped >> at & 1 == 0 {
                table[dropped] = table[dropped] << 8 | at;
            }
        }
        dropped += 1;
    }
    table
};

/// Moves the bytes at `positions` to the front.
fn close_gaps(eight: u64, positions: u64) -> u64 {
    u64::from_le_bytes(positions.to_le_bytes().map(|at| (eight >> (8 * at)) as u8))
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,popcnt")]
fn decode_with_shuffles(raw: &[u8], surrogates: Surrogates, out: &mut Vec<u8>) {
    use std::arch::x86_64::{_mm_cvtsi64_si128, _mm_cvtsi128_si64, _mm_shuffle_epi8};
    decode_with(raw, surrogates, out, |eight, positions| {
        let [eight, positions] = [
            _mm_cvtsi64_si128(eight as i64),
            _mm_cvtsi64_si128(positions as i64),
        ];
        _mm_cvtsi128_si64(_mm_shuffle_epi8(eight, positions)) as u64
    });
}

/// Takes a block at a time: drops the backslashes that escape, and then replaces `n` and its kin.
#[inline(always)]
fn decode_with(
    raw: &[u8],
    surrogates: Surrogates,
    out: &mut Vec<u8>,
    close_gaps: impl Fn(u64, u64) -> u64,
) {
    let (mut at, mut is_sparse) = (0, true);
    while at < raw.len() {
        if is_sparse && decode_sparse(raw, at, out).is_some() {
            at += BLOCK;
            continue;
        }
        let block = block_at(raw, at);
        let equal = |byte| bytes_between(&block, byte, byte);
        let backslashes = equal(b'\\');
        let escaped = Escapes::default().next(backslashes);
        let dropped = backslashes & !escaped;
        is_sparse = dropped.count_ones() <= 2;
        // The block ends early at a `\u`, or at an escape that runs into the next block.
        let stops = (escaped & equal(b'u')) >> 1 | dropped & 1 << (BLOCK - 1);
        let length = (stops.trailing_zeros() as usize).min(raw.len() - at);
        let within = !stops & stops.wrapping_sub(1);

        let start = out.len();
        out.extend_from_slice(&[0; BLOCK + 8]);
        let target: &mut [u8; BLOCK + 8] = out.last_chunk_mut().expect("it has just been added");
        let mut to = 0;
        for (eight, gaps) in block.as_chunks().0.iter().zip(dropped.to_le_bytes()) {
            let kept = close_gaps(u64::from_le_bytes(*eight), KEPT[usize::from(gaps)]);
            target[to..to + 8].copy_from_slice(&kept.to_le_bytes());
            to += gaps.count_zeros() as usize;
        }
        let mut letters = escaped & within & bytes_between(&block, b'a', b'z');
        while letters != 0 {
            let from = letters.trailing_zeros() as usize;
            let to = from - (dropped & ((1 << from) - 1)).count_ones() as usize;
            target[to] = UNESCAPED[usize::from(block[from])];
            letters &= letters - 1;
        }
        out.truncate(start + length - (dropped & within).count_ones() as usize);

        at += length;
        while let Some(mut point) = code_unit(raw, at) {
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

/// Decodes a whole block if it has at most one escape, which is usual in text that is not JSON.
#[inline(always)]
fn decode_sparse(raw: &[u8], at: usize, out: &mut Vec<u8>) -> Option<()> {
    let source: &[u8; 2 * BLOCK + 2] = window(raw, at)?;
    let backslashes = bytes_between(source.first_chunk()?, b'\\', b'\\');
    let first = backslashes.trailing_zeros() as usize;
    let (count, letter) = (backslashes.count_ones() as usize, source[first + 1]);
    if count > 1 || first == BLOCK - 1 || (count == 1) & (letter == b'u') {
        return None;
    }
    // With no escape, the second copy lands past the end, and is cut off.
    let start = out.len();
    out.extend_from_slice(source.first_chunk::<BLOCK>()?);
    out.truncate(start + first);
    out.extend_from_slice(&source[first + 1..][..BLOCK]);
    out[start + first] = UNESCAPED[usize::from(letter)];
    out.truncate(start + BLOCK - count);
    Some(())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vector_and_portable_code_decode_as_serde_does() {
        let pieces = [
            "a", "é", "n", "u", r"\\", r"\\", r#"\""#, r"\n", r"\/", r"\t", r"\u00e9",
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        for length in 0..400 {
            let kinds = rng.usize(1..=pieces.len());
            let raw: String = (0..length).map(|_| pieces[rng.usize(..kinds)]).collect();
            let expected: String = serde_json::from_str(&format!("\"{raw}\"")).unwrap();
            let (mut best, mut portable) = (Vec::new(), Vec::new());
            decode(raw.as_bytes(), Surrogates::Replace, &mut best);
            decode_with(
                raw.as_bytes(),
                Surrogates::Replace,
                &mut portable,
                close_gaps,
            );
            assert_eq!([best, portable], [expected.as_bytes(); 2]);
        }
    }
}
