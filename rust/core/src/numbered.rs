//! Replies that number their answers with no row tags: a line each, or after a marker.

use memchr::memmem;

use crate::chars::{is_blank, skip, trim};
use crate::entities::escape;
use crate::{Faults, Span};

/// How a reply numbers its answers.
#[derive(Clone, Debug)]
pub enum Numbering {
    /// `1 good`, `1. good`, `1) good`, `1: good` or `**1.** good`, a line each.
    Lines,
    /// The user's own words, such as `For question {n},`.
    Marker(Marker),
}

/// The words around a row's number.
#[derive(Clone, Debug)]
pub struct Marker {
    before: Vec<u8>,
    after: Vec<u8>,
    /// Where the marker is an opening tag, the tag that ends the answer.
    closer: Option<Vec<u8>>,
}

/// What follows an answer's first line, before the next number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sequel {
    /// Nothing that could be part of it.
    Nothing,
    /// Lines with no number. They may be more of this answer, or another row's.
    MoreLines,
    /// A blank line and then prose, at the end of the reply.
    ClosingProse,
    /// Its closing tag never comes.
    NoCloser,
}

/// One numbered answer.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// Its number.
    pub id: usize,
    /// The answer, trimmed.
    pub answer: Span,
    /// The same, with any lines that it runs on to.
    pub whole: Span,
    /// What follows `answer`.
    pub sequel: Sequel,
}

/// A number in a text: where its marker starts, and where its answer does.
struct Start {
    id: usize,
    marker: usize,
    answer: usize,
    /// The line opened with `**`, which has yet to close.
    is_bold: bool,
}

impl Marker {
    /// Prepares a template that has `{n}` once.
    pub fn new(template: &str) -> Option<Self> {
        let template = template.trim();
        let (before, after) = template.split_once("{n}")?;
        let name = before.strip_prefix('<').filter(|_| after.ends_with('>'));
        let closer = name.and_then(|name| name.split_once(' '));
        (!after.contains("{n}") && template != "{n}").then(|| Marker {
            before: before.into(),
            after: after.into(),
            closer: closer.map(|(name, _)| format!("</{name}>").into_bytes()),
        })
    }

    fn starts(&self, text: &[u8]) -> Vec<Start> {
        let (mut starts, mut at, mut free) = (Vec::new(), 0, 0);
        while at < text.len() {
            let digits = skip(text, at, |byte| !byte.is_ascii_digit());
            at = skip(text, digits, |byte| byte.is_ascii_digit());
            let (marker, answer) = (
                digits.wrapping_sub(self.before.len()),
                at + self.after.len(),
            );
            let is = |from, to, words: &[u8]| {
                text.get(from..to)
                    .is_some_and(|seen: &[u8]| seen.eq_ignore_ascii_case(words))
            };
            // With no words before it, the 3 of `B3.` or of `3.5` would pass for a marker.
            let stands_apart = || {
                (digits == 0 || is_blank(text[digits - 1]))
                    && !text.get(answer).is_some_and(u8::is_ascii_digit)
            };
            if at > digits
                && marker >= free
                && is(marker, digits, &self.before)
                && is(at, answer, &self.after)
                && (!self.before.is_empty() || stands_apart())
            {
                starts.push(Start {
                    id: number(&text[digits..at]),
                    marker,
                    answer,
                    is_bold: false,
                });
                (at, free) = (answer, answer);
            }
        }
        starts
    }
}

fn number(digits: &[u8]) -> usize {
    let add = |sum: u64, digit: &u8| (sum * 10 + u64::from(digit - b'0')).min(i32::MAX as u64);
    digits.iter().fold(0, add) as usize
}

/// The number that starts the line at `marker`, if one does.
fn line_start(text: &[u8], marker: usize) -> Option<Start> {
    let is_gap = |byte| byte == b' ' || byte == b'\t';
    let past = |at: usize, word: &[u8]| at + word.len() * usize::from(text[at..].starts_with(word));
    let indent = past(skip(text, marker, is_gap), b"- ");
    let digits = past(indent, b"**");
    let end = skip(text, digits, |byte| byte.is_ascii_digit());
    let stop = past(end, b"**");
    let is_punctuated = matches!(text.get(stop), Some(b'.' | b')' | b':'));
    let mut answer = past(stop + usize::from(is_punctuated), b"**");
    let is_bold = digits > indent && answer - end < 2;
    if digits == indent && stop == end {
        answer = end + usize::from(is_punctuated); // the stars of `1.**good**` are the answer's
    }
    let is_number = match text.get(answer) {
        Some(byte) if is_punctuated => !byte.is_ascii_digit(),
        next => next.is_none_or(|&byte| is_blank(byte)),
    };
    (end > digits && is_number).then(|| Start {
        id: number(&text[digits..end]),
        marker,
        answer,
        is_bold,
    })
}

/// The end of the first line of `span`.
fn line_end(text: &[u8], span: Span) -> usize {
    memchr::memchr(b'\n', span.of(text)).map_or(span.end(), |hop| span.start() + hop)
}

/// Where the first blank line of `span` starts.
fn paragraph_end(text: &[u8], span: Span) -> usize {
    let breaks = memchr::memchr_iter(b'\n', span.of(text)).map(|hop| span.start() + hop);
    let mut blank = breaks.filter(|&at| {
        let next = skip(text, at + 1, |byte| is_blank(byte) && byte != b'\n');
        next < span.end() && text[next] == b'\n'
    });
    blank.next().unwrap_or(span.end())
}

impl Numbering {
    /// Each numbered answer, in the order written.
    pub fn entries(&self, text: &[u8]) -> Vec<Entry> {
        let starts = match self {
            Numbering::Marker(marker) => marker.starts(text),
            Numbering::Lines => std::iter::once(0)
                .chain(memchr::memchr_iter(b'\n', text).map(|at| at + 1))
                .filter_map(|at| line_start(text, at))
                .collect(),
        };
        let entry = |(index, start): (usize, &Start)| match starts.get(index + 1) {
            Some(next) => self.entry(text, start, Span::new(start.answer, next.marker), false),
            None => self.entry(text, start, Span::new(start.answer, text.len()), true),
        };
        starts.iter().enumerate().map(entry).collect()
    }

    fn entry(&self, text: &[u8], start: &Start, mut room: Span, is_last: bool) -> Entry {
        let until = |end: usize| Span::new(start.answer, end).trim(text, is_blank);
        let mut sequel = Sequel::Nothing;
        if let Some(closer) = self.closer() {
            match memmem::find(room.of(text), closer) {
                Some(hop) => room = Span::new(room.start(), room.start() + hop),
                None => sequel = Sequel::NoCloser,
            }
        } else if is_last {
            let first = if let Numbering::Lines = self {
                room
            } else {
                room.trim(text, is_blank)
            };
            let fence = memmem::find(first.of(text), b"\n```");
            let fence = fence.filter(|_| memmem::find(&text[..start.marker], b"```").is_some());
            let end = fence.map_or(first.end(), |hop| first.start() + hop);
            room = Span::new(room.start(), paragraph_end(text, first).min(end));
            let is_fenced = fence.is_some() && trim(&text[room.end()..end]).is_empty();
            if !is_fenced && !trim(&text[room.end()..]).is_empty() {
                sequel = Sequel::ClosingProse;
            }
        }
        let whole = until(room.end());
        let mut answer = whole;
        if let Numbering::Lines = self {
            let end = line_end(text, room);
            answer = until(end);
            if !trim(&text[end..room.end()]).is_empty() {
                sequel = Sequel::MoreLines;
            }
            if start.is_bold && answer.of(text).ends_with(b"**") {
                answer = until(answer.end() - 2);
            }
        }
        Entry {
            id: start.id,
            answer,
            whole: if sequel == Sequel::MoreLines {
                whole
            } else {
                answer
            },
            sequel,
        }
    }

    /// The tag that ends each answer, if the marker is an opening tag.
    pub fn closer(&self) -> Option<&[u8]> {
        match self {
            Numbering::Marker(marker) => marker.closer.as_deref(),
            Numbering::Lines => None,
        }
    }

    /// The first answer to each of rows 1 to `m`.
    pub fn scan(&self, text: &[u8], m: usize) -> (Faults, Vec<Option<Entry>>) {
        let (mut faults, mut slots) = (Faults::default(), vec![None::<Entry>; m]);
        let entries = self.entries(text);
        for entry in &entries {
            match slots.get_mut(entry.id.wrapping_sub(1)) {
                None => faults.stray = true,
                Some(Some(first)) => {
                    faults.conflict |= first.whole.of(text) != entry.whole.of(text)
                }
                Some(slot) => *slot = Some(*entry),
            }
        }
        let last = entries.last().map(|entry| entry.sequel);
        faults.cut = last == Some(Sequel::NoCloser);
        faults.ended = matches!(slots.last(), Some(None))
            && entries.last().is_some_and(|entry| {
                let rest = trim(&text[entry.answer.end()..]);
                !rest.is_empty() && self.closer().is_none()
            });
        (faults, slots)
    }
}

/// Appends the `|`-separated fields of `line` as tags. False if there is not one for each name.
pub fn line_as_tags(line: &[u8], names: &[impl AsRef<[u8]>], out: &mut Vec<u8>) -> bool {
    if memchr::memchr_iter(b'|', line).count() + 1 != names.len() {
        return false;
    }
    for (name, field) in names.iter().zip(line.split(|&byte| byte == b'|')) {
        let name = name.as_ref();
        out.extend([b"<", name, b">"].into_iter().flatten());
        escape(trim(field), out);
        out.extend([b"</", name, b">"].into_iter().flatten());
    }
    true
}
