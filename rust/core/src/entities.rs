//! Escaping text so that it cannot pass for a tag, and undoing that.

use crate::Span;
use crate::chars::trim;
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
    decode_span(text, span, false, out);
}

/// [`unescape`], and also `&#39;`, `&#x27;` and a text that is one CDATA section.
pub fn decode(text: &[u8], out: &mut Vec<u8>) {
    decode_span(text, Span::new(0, text.len()), true, out);
}

/// For a part of `text`: [`decode`] if `lenient`, and else [`unescape`].
#[inline]
pub fn decode_span(text: &[u8], span: Span, lenient: bool, out: &mut Vec<u8>) {
    if lenient && let Some(content) = cdata(span.of(text)) {
        return out.extend_from_slice(content);
    }
    let (mut done, end) = (span.start(), span.end());
    while let Some(at) = ampersand(text, done, end) {
        let (byte, length) = match text[at + 1..end] {
            [b'#', ref rest @ ..] if lenient && let Some((c, length)) = numbered(rest) => {
                Span::new(done, at).append(text, out);
                out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
                done = at + 2 + length;
                continue;
            }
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

#[inline]
fn cdata(text: &[u8]) -> Option<&[u8]> {
    let content = trim(text)
        .strip_prefix(b"<![CDATA[")?
        .strip_suffix(b"]]>")?;
    memchr::memmem::find(content, b"]]>")
        .is_none()
        .then_some(content)
}

/// The character that `39;` or `x27;` names, and the length of that.
#[cold]
fn numbered(text: &[u8]) -> Option<(char, usize)> {
    let end = text.iter().take(9).position(|&byte| byte == b';')?;
    let (digits, radix) = match &text[..end] {
        [b'x' | b'X', digits @ ..] => (digits, 16),
        digits => (digits, 10),
    };
    let digits = str::from_utf8(digits)
        .ok()
        .filter(|d| !d.starts_with('+'))?;
    let point = u32::from_str_radix(digits, radix).ok()?;
    Some((char::from_u32(point).filter(|&c| c != '\0')?, end + 1))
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
