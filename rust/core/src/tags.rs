//! The tag parser: the value of `<name>…</name>` for each name asked for.

use std::collections::HashSet;

use crate::Span;
use crate::chars::{is_space, skip, skip_caseless, trim};
use crate::entities::decode_span;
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
    /// The value must be decoded.
    Encoded(Span),
    /// The first of several readings, which must be decoded. Only a careful reading finds these.
    Unclear(Span),
}

impl Field {
    /// Whether an answer with these `fields` may leave out a list's tag, to say that it is empty.
    /// One that has words and no tag at all says something else.
    pub fn allow_lists(fields: &[Field], answer: &[u8]) -> bool {
        fields.iter().any(|field| *field != Field::Missing) || trim(answer).is_empty()
    }

    /// The decoded value, which is put in `scratch` if it differs from the text.
    #[inline]
    pub fn value<'a>(
        self,
        text: &'a [u8],
        lenient: bool,
        scratch: &'a mut Vec<u8>,
    ) -> Option<&'a [u8]> {
        match self {
            Field::Missing => None,
            Field::Plain(span) => Some(span.of(text)),
            Field::Encoded(span) | Field::Unclear(span) => {
                scratch.clear();
                decode_span(text, span, lenient, scratch);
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

#[derive(Clone)]
struct Tag {
    lower: Vec<u8>,
    opener: Literal,
    closer: Literal,
}

/// A list of tag names, prepared for repeated use.
#[derive(Clone)]
pub struct Tags {
    tags: Vec<Tag>,
    /// No tag can be taken for another or for a row marker, so `read_regular` may be used.
    distinct: bool,
    /// Look at every mention of a tag, where LLMR takes the first.
    careful: bool,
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
        Tags {
            tags,
            distinct,
            careful: false,
        }
    }

    /// The same tags, read with care: a value starts at the last opener before its closer, and
    /// one that a later value or a spare closer disputes is [`Field::Unclear`].
    pub fn careful(self) -> Self {
        let careful = true;
        Tags { careful, ..self }
    }

    /// Each value of the tag at `index` in `block`, for a tag that is a list.
    pub fn each(&self, index: usize, text: &[u8], block: Span) -> impl Iterator<Item = Field> {
        let text = &text[..block.end()];
        let angle = move |at: usize| memchr::memchr(b'<', &text[at..]).map(|hop| at + hop);
        self.tags[index]
            .values(text, block.start(), angle)
            .map(|value| value.map_or(Field::Unclear(Span::default()), Field::Encoded))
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
        let end = self.read_regular(marked, block.start(), fields);
        if end.is_none_or(|end| self.careful && marked.angle(end).is_some()) {
            fields.truncate(first);
            let find = |tag: &Tag| match self.careful {
                true => tag.find_carefully(marked, block.start()),
                false => tag.find(marked, block.start()),
            };
            fields.extend(
                self.tags
                    .iter()
                    .map(|tag| find(tag).unwrap_or(Field::Missing)),
            );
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

    /// The value before each closer from `at`, or `None` for a closer that nothing opened.
    #[inline]
    fn values(
        &self,
        text: &[u8],
        mut at: usize,
        angle: impl Fn(usize) -> Option<usize>,
    ) -> impl Iterator<Item = Option<Span>> {
        std::iter::from_fn(move || {
            let mut start = None;
            loop {
                let stop = angle(at)?;
                at = stop + 1;
                let closes = text.get(at) == Some(&b'/');
                let name = skip(text, at + usize::from(closes), is_space);
                let Some(name_end) = skip_caseless(text, name, &self.lower) else {
                    continue;
                };
                let mut end = skip(text, name_end, is_space);
                if !closes && end > name_end {
                    end = skip(text, end, |byte| byte != b'>' && byte != b'<');
                }
                if text.get(end) == Some(&b'>') {
                    at = end + 1;
                    if closes {
                        return Some(start.map(|start| trimmed(text, start, stop)));
                    }
                    start = Some(at);
                }
            }
        })
    }

    fn find_carefully(&self, marked: Marked, at: usize) -> Option<Field> {
        let text = marked.text;
        let mut values = self.values(text, at, |at| marked.angle(at));
        let first = values.by_ref().flatten().next()?;
        let differs =
            |other: Option<Span>| other.is_none_or(|other| other.of(text) != first.of(text));
        Some(if values.any(differs) {
            Field::Unclear(first)
        } else if marked.next(first.start()) < first.end() {
            Field::Encoded(first)
        } else {
            Field::Plain(first)
        })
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
