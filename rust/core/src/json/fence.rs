//! Removing a Markdown code fence.

use crate::chars::{skip, strip_wide_spaces, trim};

/// `text` trimmed, and without the fence around it if it has one at both ends.
#[inline]
pub fn strip(text: &[u8]) -> &[u8] {
    let text = trim(text);
    if !(text.starts_with(b"```") && text.ends_with(b"```")) {
        return text;
    }
    let label = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
    let rest = strip_wide_spaces(&text[skip(text, 3, label)..]);
    match rest.strip_suffix(b"```") {
        Some(body) => body.strip_suffix(b"\n").unwrap_or(body),
        None => rest,
    }
}
