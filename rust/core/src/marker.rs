//! Recognising `<row_1>` and `</row_1>`, however loosely they are written.

use crate::chars::{is_space, skip, skip_caseless, strip_wide_spaces};

/// A marker with a larger id than this neither opens nor closes a row.
pub const LARGEST_ID: u64 = i32::MAX as u64;

/// What stands at a `<`.
pub enum Reading {
    Marker {
        id: u64,
        closes: bool,
        end: usize,
    },
    /// A marker that the text ends in, so that none can follow.
    Unfinished,
    Other,
}

/// Reads what follows the `<` at `at`.
#[inline(always)]
pub fn read(text: &[u8], at: usize) -> Reading {
    let digit = |byte: u8| u64::from(byte - b'0');
    let marker = |id, closes, length: usize| Reading::Marker {
        id,
        closes,
        end: at + length,
    };
    match text[at + 1..] {
        [b'r', b'o', b'w', b'_', ones @ b'0'..=b'9', b'>', ..] => marker(digit(ones), false, 7),
        [
            b'r',
            b'o',
            b'w',
            b'_',
            tens @ b'0'..=b'9',
            ones @ b'0'..=b'9',
            b'>',
            ..,
        ] => marker(digit(tens) * 10 + digit(ones), false, 8),
        [b'/', b'r', b'o', b'w', b'_', ones @ b'0'..=b'9', b'>', ..] => {
            marker(digit(ones), true, 8)
        }
        [
            b'/',
            b'r',
            b'o',
            b'w',
            b'_',
            tens @ b'0'..=b'9',
            ones @ b'0'..=b'9',
            b'>',
            ..,
        ] => marker(digit(tens) * 10 + digit(ones), true, 9),
        _ => read_loose(text, at),
    }
}

fn read_loose(text: &[u8], at: usize) -> Reading {
    let at = skip(text, at + 1, is_space);
    let slash = text.get(at) == Some(&b'/');
    let at = skip(text, at + usize::from(slash), is_space);
    let Some(at) = skip_caseless(text, at, b"row") else {
        return Reading::Other;
    };
    let digits = at + usize::from(matches!(text.get(at), Some(b'_' | b'-')));
    let tail = skip(text, digits, |byte| byte.is_ascii_digit());
    if tail == digits {
        return Reading::Other;
    }
    let id = text[digits..tail].iter().fold(0, |id, digit| {
        (id * 10 + u64::from(digit - b'0')).min(LARGEST_ID + 1)
    });
    let end = skip(text, tail, |byte| byte != b'>');
    if end == text.len() {
        return Reading::Unfinished;
    }
    // An opener that lacks its `>` swallows the next closer, and then acts as one.
    let mut swallowed = text[tail..end].split(|&byte| byte == b'<').skip(1);
    let closes = slash || swallowed.any(|rest| strip_wide_spaces(rest).starts_with(b"/"));
    Reading::Marker {
        id,
        closes,
        end: end + 1,
    }
}
