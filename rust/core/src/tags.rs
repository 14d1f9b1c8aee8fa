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
    /// one that a spare opener, a spare closer or a later value disputes is [`Field::Unclear`].
    pub fn careful(self) -> Self {
        let careful = true;
        Tags { careful, ..self }
    }

    /// Each value of the tag at `index` in `block`, for a tag that is a list.
    pub fn each(&self, index: usize, text: &[u8], block: Span) -> impl Iterator<Item = Field> {
        let text = &text[..block.end()];
        let angle = move |at: usize| memchr::memchr(b'<', &text[at..]).map(|hop| at + hop);
        let mut at = block.start();
        std::iter::from_fn(
            move || match self.tags[index].next_value(text, &mut at, angle)? {
                Field::Missing => Some(Field::Unclear(Span::default())),
                value => Some(value),
            },
        )
    }

    /// The number of tags.
    #[inline]
    pub fn count(&self) -> usize {
        self.tags.len()
    }

    /// Appends, for each tag, what lies between its leftmost opener in `block` and the first
    /// closer after that. True if the block has no `<` but those of its tags, in order.
    pub(crate) fn read(&self, marked: Marked, block: Span, fields: &mut Vec<Field>) -> bool {
        let first = fields.len();
        let marked = marked.until(block.end());
        let end = self.read_regular(marked, block.start(), fields);
        let is_regular = end.is_some_and(|end| marked.angle(end).is_none());
        if end.is_none() || (self.careful && !is_regular) {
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
        is_regular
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

    /// The value before the next closer from `at`, or `Missing` for a closer that nothing opened.
    #[inline(always)]
    fn next_value(
        &self,
        text: &[u8],
        at: &mut usize,
        angle: impl Fn(usize) -> Option<usize>,
    ) -> Option<Field> {
        // The last opener, and whether an earlier one may be the real one.
        let (mut opener, mut is_nested) = (None::<Span>, false);
        loop {
            let stop = angle(*at)?;
            *at = stop + 1;
            let closes = text.get(*at) == Some(&b'/');
            let initial = text.get(*at + usize::from(closes))? | 0x20;
            if initial.is_ascii_lowercase() && initial != self.lower[0] {
                continue;
            }
            let exact = if closes { &self.closer } else { &self.opener };
            let Some(end) = exact
                .skip(text, stop)
                .or_else(|| self.skip_loosely(text, *at, closes))
            else {
                continue;
            };
            *at = end;
            if closes {
                return Some(
                    match opener.map(|opener| trimmed(text, opener.end(), stop)) {
                        None => Field::Missing,
                        Some(value) if is_nested => Field::Unclear(value),
                        Some(value) => Field::Encoded(value),
                    },
                );
            }
            is_nested |= opener.is_some_and(|earlier| may_enclose(text, earlier, stop));
            opener = Some(Span::new(stop, *at));
        }
    }

    /// Where its opener or closer ends, in any spelling, if that follows the `<` before `at`.
    #[inline(always)]
    fn skip_loosely(&self, text: &[u8], at: usize, closes: bool) -> Option<usize> {
        let name = skip(text, at + usize::from(closes), is_space);
        let name_end = skip_caseless(text, name, &self.lower)?;
        let mut end = skip(text, name_end, is_space);
        if !closes && end > name_end {
            end = skip(text, end, |byte| byte != b'>' && byte != b'<');
        }
        (text.get(end) == Some(&b'>')).then_some(end + 1)
    }

    fn find_carefully(&self, marked: Marked, mut at: usize) -> Option<Field> {
        let (text, mut first) = (marked.text, None::<Span>);
        while let Some(value) = self.next_value(text, &mut at, |at| marked.angle(at)) {
            match (first, value) {
                (None, Field::Missing) => {}
                (None, Field::Encoded(span)) => first = Some(span),
                (None, _) => return Some(value),
                (Some(first), Field::Encoded(span)) if span.of(text) == first.of(text) => {}
                (Some(first), _) => return Some(Field::Unclear(first)),
            }
        }
        first.map(|first| match marked.next(first.start()) < first.end() {
            true => Field::Encoded(first),
            false => Field::Plain(first),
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

/// Whether the value of an `earlier` opener may hold the one at `later`. Not if it is a stutter,
/// or is only mentioned in a sentence while the later one starts a line.
#[cold]
fn may_enclose(text: &[u8], earlier: Span, later: usize) -> bool {
    let byte_before = |at: usize| {
        text[..at]
            .iter()
            .rfind(|byte| !matches!(byte, b' ' | b'\t'))
    };
    let is_mention = !matches!(byte_before(earlier.start()), None | Some(b'\n' | b'>'))
        && byte_before(later) == Some(&b'\n');
    !is_mention && !trim(&text[earlier.end()..later]).is_empty()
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
