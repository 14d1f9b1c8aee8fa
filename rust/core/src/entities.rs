//! Escaping text so that it cannot pass for a tag, and undoing that.

use crate::Span;
use crate::marks::window;

/// Appends `text` to `out` with `&`, `<` and `>` written as entities.
pub fn escape(text: &[u8], out: &mut Vec<u8>) {
    let mut done = 0;
    for at in memchr::memchr3_iter(b'&', b'<', b'>', text) {
        out.extend_from_slice(&text[done..at]);
        out.extend_from_slice(match text[at] {
            b'&' => b"&amp;",
            b'<' => b"&lt;",
            _ => b"&gt;",
        });
        done = at + 1;
    }
    out.extend_from_slice(&text[done..]);
}

/// Appends `text` to `out` with XML's five named entities decoded, in one pass.
pub fn unescape(text: &[u8], out: &mut Vec<u8>) {
    unescape_span(text, Span::new(0, text.len()), out);
}

/// [`unescape`] for a part of `text`. The bytes after it let whole windows be searched and copied.
pub fn unescape_span(text: &[u8], span: Span, out: &mut Vec<u8>) {
    let (mut done, end) = (span.start(), span.end());
    while let Some(at) = ampersand(text, done, end) {
        let (byte, length) = match text[at + 1..end] {
            [b'a', b'm', b'p', b';', ..] => (b'&', 5),
            [b'l', b't', b';', ..] => (b'<', 4),
            [b'g', b't', b';', ..] => (b'>', 4),
            [b'q', b'u', b'o', b't', b';', ..] => (b'"', 6),
            [b'a', b'p', b'o', b's', b';', ..] => (b'\'', 6),
            _ => (b'&', 1),
        };
        Span::new(done, at).append(text, out);
        out.push(byte);
        done = at + length;
    }
    Span::new(done, end).append(text, out);
}

/// The first `&` from `at` up to `end`. Entities tend to be close together, so it looks near first.
#[inline(always)]
fn ampersand(text: &[u8], at: usize, end: usize) -> Option<usize> {
    const ONES: u128 = u128::MAX / 255;
    let near = window(text, at).map_or(0, |bytes| {
        let others = u128::from_le_bytes(*bytes) ^ (ONES * u128::from(b'&'));
        others.wrapping_sub(ONES) & !others & (ONES << 7)
    });
    match near {
        0 => memchr::memchr(b'&', &text[at..end]).map(|hop| at + hop),
        _ => Some(at + near.trailing_zeros() as usize / 8).filter(|&found| found < end),
    }
}
