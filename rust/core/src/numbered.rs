//! Replies that number their answers with no row tags: a line each, or after a marker.

use std::borrow::Cow;

use memchr::memmem;

use crate::chars::{is_blank, skip, trim};
use crate::scalars::Kind;
use crate::strays::{Line, has_stray};
use crate::{Faults, Span};

/// How a reply numbers its answers.
#[derive(Clone, Debug)]
pub enum Numbering {
    /// `1 good`, `1. good`, `1) good`, `1: good`, `**1.** good` or `| 1 | good |`, a line each.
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
    /// Where its marker, or its line, starts.
    pub start: usize,
    /// The answer, trimmed.
    pub answer: Span,
    /// The same, with any lines that it runs on to.
    pub whole: Span,
    /// What follows `answer`.
    pub sequel: Sequel,
}

/// What stands before the first of some answers.
pub fn preamble<'a>(text: &'a [u8], slots: &[Option<Entry>]) -> &'a [u8] {
    let starts = slots.iter().flatten().map(|entry| entry.start);
    &text[..starts.min().unwrap_or(0)]
}

/// A number in a text: where its marker starts, and where its answer does.
struct Start {
    id: usize,
    marker: usize,
    answer: usize,
    /// What closes a line that opened with `**` or `|`.
    ending: &'static [u8],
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
                    ending: b"",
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
    let margin = skip(text, marker, is_gap);
    let is_table_row = text.get(margin) == Some(&b'|');
    let indent = match is_table_row {
        true => skip(text, margin + 1, is_gap),
        false => past(margin, b"- "),
    };
    let digits = past(indent, b"**");
    let end = skip(text, digits, |byte| byte.is_ascii_digit());
    let stop = past(end, b"**");
    let is_punctuated = matches!(text.get(stop), Some(b'.' | b')' | b':'));
    let mut answer = past(stop + usize::from(is_punctuated), b"**");
    let is_bold = digits > indent && answer - end < 2;
    let mut ending: &[u8] = if is_bold { b"**" } else { b"" };
    if digits == indent && stop == end {
        answer = end + usize::from(is_punctuated); // the stars of `1.**good**` are the answer's
    }
    let is_number = match text.get(answer) {
        _ if is_table_row => {
            (answer, ending) = (skip(text, answer, is_gap) + 1, b"|");
            text.get(answer - 1) == Some(&b'|')
        }
        Some(byte) if is_punctuated => !byte.is_ascii_digit(),
        next => next.is_none_or(|&byte| is_blank(byte)),
    };
    (end > digits && is_number).then(|| Start {
        id: number(&text[digits..end]),
        marker,
        answer,
        ending,
    })
}

/// `text` with a line feed for every other kind of line break, and each byte still in its place.
fn with_line_feeds(text: &[u8]) -> Cow<'_, [u8]> {
    let mut plain = Cow::Borrowed(text);
    let may_break = |at: &usize| matches!(text[*at], 0x0B..=0x0D | 0x1C..=0x1E | 0xC2 | 0xE2);
    for at in (0..text.len()).filter(may_break) {
        let feed: &[u8] = match text[at..] {
            [b'\r', b'\n', ..] => continue,
            [..0x20, ..] => b"\n",
            [0xC2, 0x85, ..] => b" \n",
            [0xE2, 0x80, 0xA8 | 0xA9, ..] => b"  \n",
            _ => continue,
        };
        plain.to_mut()[at..at + feed.len()].copy_from_slice(feed);
    }
    plain
}

fn line_starts(text: &[u8]) -> impl Iterator<Item = usize> {
    std::iter::once(0).chain(memchr::memchr_iter(b'\n', text).map(|at| at + 1))
}

/// The lines of `text` that are not blank.
fn lines<'a>(text: &'a [u8], entries: &[Entry]) -> Vec<Line<'a>> {
    let mut entries = entries.iter().peekable();
    let line = |at| {
        let entry = entries.next_if(|entry| entry.start == at);
        let unnumbered = || Span::new(at, line_end(text, Span::new(at, text.len())));
        let text = trim(entry.map_or_else(unnumbered, |entry| entry.answer).of(text));
        let number = entry.map(|entry| entry.id);
        (number.is_some() || !text.is_empty()).then_some(Line { number, text })
    };
    line_starts(text).filter_map(line).collect()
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
        self.entries_in(&self.prepared(text))
    }

    fn prepared<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        match self {
            Numbering::Lines => with_line_feeds(text),
            Numbering::Marker(_) => text.into(),
        }
    }

    fn entries_in(&self, text: &[u8]) -> Vec<Entry> {
        let starts = match self {
            Numbering::Marker(marker) => marker.starts(text),
            Numbering::Lines => line_starts(text)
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
            if answer.of(text).ends_with(start.ending) {
                answer = until(answer.end() - start.ending.len());
            }
        }
        Entry {
            id: start.id,
            start: start.marker,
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

    /// The first answer to each of rows 1 to `m`. `kinds` are the types of an answer's fields.
    pub fn scan(&self, text: &[u8], m: usize, kinds: &[&Kind]) -> (Faults, Vec<Option<Entry>>) {
        let (mut faults, mut slots) = (Faults::default(), vec![None::<Entry>; m]);
        let text = &*self.prepared(text);
        let entries = self.entries_in(text);
        faults.stray_line =
            matches!(self, Numbering::Lines) && has_stray(&lines(text, &entries), kinds);
        for entry in &entries {
            match slots.get_mut(entry.id.wrapping_sub(1)) {
                None => faults.stray = true,
                Some(Some(_)) => faults.conflict = true,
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
