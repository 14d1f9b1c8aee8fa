//! The tag parser: the value of `<name>…</name>` for each name asked for.

use std::collections::HashSet;

use crate::Span;
use crate::chars::{is_space, skip, skip_caseless};
use crate::entities::unescape_span;
use crate::literal::Literal;
use crate::marker::{self, Reading};
use crate::marks::Marked;

/// One tag's value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    /// The tag is absent or never closed.
    Missing,
    /// The value stands in the text as it is.
    Plain(Span),
    /// The value holds an `&`, so it must be decoded.
    Encoded(Span),
}

impl Field {
    /// The decoded value, which is put in `scratch` if it differs from the text.
    #[inline]
    pub fn value<'a>(self, text: &'a [u8], scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        match self {
            Field::Missing => None,
            Field::Plain(span) => Some(span.of(text)),
            Field::Encoded(span) => {
                scratch.clear();
                unescape_span(text, span, scratch);
                Some(scratch)
            }
        }
    }
}

/// Whether `name` is a letter followed by letters, digits, `_`, `.` or `-`.
pub fn is_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

struct Tag {
    lower: Vec<u8>,
    opener: Literal,
    closer: Literal,
}

/// A list of tag names, prepared for repeated use.
pub struct Tags {
    tags: Vec<Tag>,
    /// No tag can be taken for another or for a row marker, so `read_regular` may be used.
    distinct: bool,
}

impl Tags {
    /// Prepares `names`, each of which must pass [`is_name`].
    pub fn new(names: &[impl AsRef<str>]) -> Self {
        let tag = |name: &str| Tag {
            lower: name.to_ascii_lowercase().into_bytes(),
            opener: Literal::new(format!("<{name}>").as_bytes()),
            closer: Literal::new(format!("</{name}>").as_bytes()),
        };
        let tags: Vec<_> = names.iter().map(|name| tag(name.as_ref())).collect();
        let mut seen = HashSet::new();
        let distinct = tags.iter().all(|tag| {
            let opener = [b"<", &tag.lower[..], b">"].concat();
            seen.insert(&tag.lower) && matches!(marker::read(&opener, 0), Reading::Other)
        });
        Tags { tags, distinct }
    }

    /// The number of tags.
    #[inline]
    pub fn count(&self) -> usize {
        self.tags.len()
    }

    /// Appends, for each tag, what lies between its leftmost opener in `block` and the first
    /// closer after that.
    pub(crate) fn read(&self, marked: Marked, block: Span, fields: &mut Vec<Field>) {
        let first = fields.len();
        let marked = marked.until(block.end());
        if self.read_regular(marked, block.start(), fields).is_none() {
            fields.truncate(first);
            let find = |tag: &Tag| tag.find(marked, block.start()).unwrap_or(Field::Missing);
            fields.extend(self.tags.iter().map(find));
        }
    }

    /// The usual case: from `at`, the tags come in order, spelled as asked, with no other `<`
    /// among them. Then nothing later can change their values. Returns their end.
    #[inline(always)]
    pub(crate) fn read_regular(
        &self,
        marked: Marked,
        mut at: usize,
        fields: &mut Vec<Field>,
    ) -> Option<usize> {
        if !self.distinct {
            return None;
        }
        for tag in &self.tags {
            let field;
            (field, at) = tag.read_exact(marked, at)?;
            fields.push(field);
        }
        Some(at)
    }
}

impl Tag {
    #[inline(always)]
    fn read_exact(&self, marked: Marked, at: usize) -> Option<(Field, usize)> {
        let text = marked.text;
        let start = self.opener.skip(text, marked.angle(at)?)?;
        let stop = marked.next(start);
        if let Some(end) = self.closer.skip(text, stop) {
            return Some((Field::Plain(trimmed(text, start, stop)), end));
        }
        let stop = marked.angle(stop)?;
        let end = self.closer.skip(text, stop)?;
        Some((Field::Encoded(trimmed(text, start, stop)), end))
    }

    fn find(&self, marked: Marked, mut at: usize) -> Option<Field> {
        let text = marked.text;
        let start = loop {
            at = skip(text, marked.angle(at)? + 1, is_space);
            if let Some(end) = skip_caseless(text, at, &self.lower) {
                match *text.get(end)? {
                    b'>' => break end + 1,
                    byte if is_space(byte) => break end + memchr::memchr(b'>', &text[end..])? + 1,
                    _ => {}
                }
            }
        };
        let mut encoded = false;
        at = start;
        loop {
            let stop = marked.next(at);
            at = stop + 1;
            if *text.get(stop)? == b'&' {
                encoded = true;
            } else if text.get(at) == Some(&b'/')
                && let Some(end) = skip_caseless(text, skip(text, at + 1, is_space), &self.lower)
                && text.get(skip(text, end, is_space)) == Some(&b'>')
            {
                let span = trimmed(text, start, stop);
                return Some(if encoded {
                    Field::Encoded(span)
                } else {
                    Field::Plain(span)
                });
            }
        }
    }
}

/// The value between a tag's `>` and its closer's `<`, neither of which is a space.
#[inline(always)]
fn trimmed(text: &[u8], start: usize, stop: usize) -> Span {
    let span = Span::new(start, stop);
    if text[start] > b' ' && text[stop - 1] > b' ' {
        return span;
    }
    std::hint::cold_path();
    span.trim(text, is_space)
}
