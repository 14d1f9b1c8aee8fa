//! Recognising `<row_1>` and `</row_1>`, however loosely they are written.

use crate::chars::{is_space, skip, strip_wide_spaces};
use crate::marks::window;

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

/// An opener spelled just as the prompt spells it, with up to three digits.
#[derive(Clone, Copy)]
pub struct Exact {
    pub id: usize,
    /// The position after it.
    pub end: usize,
    /// The bytes after its `<`, and how many of them its closer must repeat.
    name: u64,
    length: usize,
}

impl Exact {
    /// Reads what follows the `<` at `at`.
    #[inline(always)]
    pub fn read(text: &[u8], at: usize) -> Option<Self> {
        let bytes = window(text, at + 1)?;
        let opener = |id: usize, length: usize| {
            let (end, name) = (at + 1 + length, u64::from_le_bytes(*bytes));
            Some(Exact {
                id,
                end,
                name,
                length,
            })
        };
        let digit = |at: usize| Some(usize::from(bytes[at] ^ b'0')).filter(|&digit| digit < 10);
        if !bytes.starts_with(b"row_") {
            None
        } else if bytes[5] == b'>' {
            opener(digit(4)?, 6)
        } else if bytes[6] == b'>' {
            opener(digit(4)? * 10 + digit(5)?, 7)
        } else if bytes[7] == b'>' {
            opener(digit(4)? * 100 + digit(5)? * 10 + digit(6)?, 8)
        } else {
            None
        }
    }

    /// Where its closer ends, if that stands at the `<` at `at` and is spelled alike.
    #[inline(always)]
    pub fn skip_closer(self, text: &[u8], at: usize) -> Option<usize> {
        let found = match window::<10>(text, at) {
            Some([_, b'/', name @ ..]) => {
                (u64::from_le_bytes(*name) ^ self.name) << (64 - 8 * self.length) == 0
            }
            Some(_) => false,
            None => {
                std::hint::cold_path();
                let name = text[at..].strip_prefix(b"</")?;
                name.starts_with(&self.name.to_le_bytes()[..self.length])
            }
        };
        found.then_some(at + 2 + self.length)
    }
}

/// Reads what follows the `<` at `at`.
#[inline]
pub fn read(text: &[u8], at: usize) -> Reading {
    let at = skip(text, at + 1, is_space);
    let slash = text.get(at) == Some(&b'/');
    let at = skip(text, at + usize::from(slash), is_space);
    // No letter of `row` has a form beyond ASCII, so one comparison serves for every case.
    let name = window::<3>(text, at).map(|name| name.map(|byte| byte | 0x20));
    if name != Some(*b"row") {
        return Reading::Other;
    }
    let at = at + 3;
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
    let closes =
        slash || (end > tail && swallowed.any(|rest| strip_wide_spaces(rest).starts_with(b"/")));
    Reading::Marker {
        id,
        closes,
        end: end + 1,
    }
}
