//! Finding the JSON in a single answer that may have prose around it.

use super::fence;
use super::tape::{Tape, Value};
use super::token::Type;
use crate::chars;

impl Tape {
    /// The object or array that `text` is, or else its longest bracketed span, if that parses.
    /// With `scalars`, a text that is one string, number or boolean counts too.
    pub fn extract<'a>(&'a mut self, text: &'a [u8], scalars: bool) -> Option<Value<'a>> {
        let text = fence::strip(text);
        if self.parser(text).document()
            && (scalars || matches!(self.tokens[0].kind, Type::Array | Type::Object))
        {
            return Some(self.value(text, 0));
        }
        let spans = balanced_spans(text, b'{', b'}').chain(balanced_spans(text, b'[', b']'));
        // `min_by_key` keeps the first of equals, as the rule for ties asks.
        self.parse(spans.min_by_key(|span| std::cmp::Reverse(chars::count(span)))?)
    }
}

fn balanced_spans(text: &[u8], opener: u8, closer: u8) -> impl Iterator<Item = &[u8]> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + memchr::memchr(opener, &text[end..])?;
        end = balanced_end(text, start, &[opener], &[closer])?;
        Some(&text[start..end])
    })
}

/// The position after the bracket that closes the one at `at`, passing over quoted strings.
pub fn balanced_end(text: &[u8], mut at: usize, openers: &[u8], closers: &[u8]) -> Option<usize> {
    let mut depth = 0usize;
    loop {
        let byte = *text.get(at)?;
        at += 1;
        if byte == b'"' {
            loop {
                at += memchr::memchr2(b'"', b'\\', text.get(at..)?)? + 1;
                if text[at - 1] == b'"' {
                    break;
                }
                at += 1;
            }
        } else if openers.contains(&byte) {
            depth += 1;
        } else if closers.contains(&byte) {
            depth -= 1;
            if depth == 0 {
                return Some(at);
            }
        }
    }
}
