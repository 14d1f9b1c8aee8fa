//! The three kinds of white space, and matching without regard to case.

/// Space, tab, CR or LF: what trimming removes.
#[inline]
pub fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

/// A blank, VT or FF: what may pad a tag or its value.
#[inline]
pub fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

/// The first position from `at` whose byte fails `test`.
#[inline]
pub fn skip(text: &[u8], mut at: usize, test: impl Fn(u8) -> bool) -> usize {
    while at < text.len() && test(text[at]) {
        at += 1;
    }
    at
}

/// `text` without its leading spaces, Unicode's breaking spaces included.
pub fn strip_wide_spaces(mut text: &[u8]) -> &[u8] {
    loop {
        text = match text {
            [byte, rest @ ..] if is_space(*byte) => rest,
            [0xE1, 0x9A, 0x80, rest @ ..]
            | [
                0xE2,
                0x80,
                0x80..=0x86 | 0x88..=0x8A | 0xA8 | 0xA9,
                rest @ ..,
            ]
            | [0xE2, 0x81, 0x9F, rest @ ..]
            | [0xE3, 0x80, 0x80, rest @ ..] => rest,
            _ => return text,
        }
    }
}

/// `text` without the blanks at its ends.
#[inline]
pub fn trim(mut text: &[u8]) -> &[u8] {
    while let [first, rest @ ..] = text
        && is_blank(*first)
    {
        text = rest;
    }
    while let [rest @ .., last] = text
        && is_blank(*last)
    {
        text = rest;
    }
    text
}

/// Where `lower` ends, if it stands at `at` in any case. The long s and the Kelvin sign count.
#[inline]
pub fn skip_caseless(text: &[u8], at: usize, lower: &[u8]) -> Option<usize> {
    let mut rest = text.get(at..)?;
    for &wanted in lower {
        rest = match rest {
            [byte, rest @ ..] if byte.to_ascii_lowercase() == wanted => rest,
            [0xC5, 0xBF, rest @ ..] if wanted == b's' => rest,
            [0xE2, 0x84, 0xAA, rest @ ..] if wanted == b'k' => rest,
            _ => return None,
        };
    }
    Some(text.len() - rest.len())
}

/// The number of characters in `text`.
pub fn count(text: &[u8]) -> usize {
    text.iter().filter(|&&byte| byte & 0xC0 != 0x80).count()
}
