//! Escaping text so that it cannot pass for a tag, and undoing that.

use crate::{Span, search};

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
    let reach = &text[..text.len().min(end + search::WINDOW)];
    while let Some(at) = search::either(reach, done, b'&', b'&').filter(|&at| at < end) {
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
