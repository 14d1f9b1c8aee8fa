//! The tag parser: the value of `<name>…</name>` for each name asked for.

use std::collections::HashSet;

use crate::chars::{is_space, skip, skip_caseless};
use crate::entities::unescape_span;
use crate::literal::Literal;
use crate::marker::{self, Reading};
use crate::{Span, search};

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
///
/// ```
/// use rowpack_core::Tags;
/// let (text, mut fields) = (b"<City> Lima </city>", Vec::new());
/// Tags::new(&["city"]).read(text, &mut fields);
/// assert_eq!(fields[0].value(text, &mut Vec::new()), Some(&b"Lima"[..]));
/// ```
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
            seen.insert(&tag.lower) && matches!(marker::read(tag.opener.bytes(), 0), Reading::Other)
        });
        Tags { tags, distinct }
    }

    /// The number of tags.
    #[inline]
    pub fn count(&self) -> usize {
        self.tags.len()
    }

    /// Replaces `fields` with one field for each tag, read from a single answer.
    pub fn read(&self, text: &[u8], fields: &mut Vec<Field>) {
        fields.clear();
        if self.read_regular(text, 0, fields).is_none() {
            self.read_loose(text, Span::new(0, text.len()), fields);
        }
    }

    /// The usual case: from `at`, the tags come in order, spelled as asked, with no other `<`
    /// among them. Then nothing later can change their values. Appends them and returns their end.
    #[inline(always)]
    pub(crate) fn read_regular(
        &self,
        text: &[u8],
        at: usize,
        fields: &mut Vec<Field>,
    ) -> Option<usize> {
        if !self.distinct {
            return None;
        }
        let before = fields.len();
        let mut at = at;
        for tag in &self.tags {
            let Some((field, end)) = tag.read_exact(text, at) else {
                fields.truncate(before);
                return None;
            };
            fields.push(field);
            at = end;
        }
        Some(at)
    }

    /// The whole rule: appends, for each tag, what lies between its leftmost opener in `block`
    /// and the first closer after that.
    pub(crate) fn read_loose(&self, text: &[u8], block: Span, fields: &mut Vec<Field>) {
        let text = &text[..block.end()];
        fields.extend(
            self.tags
                .iter()
                .map(|tag| tag.find(text, block.start()).unwrap_or(Field::Missing)),
        );
    }
}

impl Tag {
    #[inline(always)]
    fn read_exact(&self, text: &[u8], at: usize) -> Option<(Field, usize)> {
        let start = match self.opener.skip(text, at) {
            Some(start) => start,
            None => self.opener.skip(text, search::angle(text, at)?)?,
        };
        let stop = search::either(text, start, b'<', b'&')?;
        if let Some(end) = self.closer.skip(text, stop) {
            return Some((
                Field::Plain(Span::new(start, stop).trim(text, is_space)),
                end,
            ));
        }
        let stop = search::either(text, stop, b'<', b'<')?;
        let end = self.closer.skip(text, stop)?;
        Some((
            Field::Encoded(Span::new(start, stop).trim(text, is_space)),
            end,
        ))
    }

    fn find(&self, text: &[u8], mut at: usize) -> Option<Field> {
        let start = loop {
            at = skip(text, search::angle(text, at)? + 1, is_space);
            if let Some(end) = skip_caseless(text, at, &self.lower) {
                match *text.get(end)? {
                    b'>' => break end + 1,
                    byte if is_space(byte) => break search::either(text, end, b'>', b'>')? + 1,
                    _ => {}
                }
            }
        };
        let mut encoded = false;
        at = start;
        loop {
            let stop = search::either(text, at, b'<', if encoded { b'<' } else { b'&' })?;
            at = stop + 1;
            if text[stop] == b'&' {
                encoded = true;
            } else if text.get(at) == Some(&b'/')
                && let Some(end) = skip_caseless(text, skip(text, at + 1, is_space), &self.lower)
                && text.get(skip(text, end, is_space)) == Some(&b'>')
            {
                let span = Span::new(start, stop).trim(text, is_space);
                return Some(if encoded {
                    Field::Encoded(span)
                } else {
                    Field::Plain(span)
                });
            }
        }
    }
}
