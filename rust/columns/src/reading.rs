//! How replies are to be read, and rewriting those of other people's formats in row tags.

use std::io::Write;

use memchr::memmem;
use rowpack_core::chars::{is_space, skip, skip_caseless, trim};
use rowpack_core::entities::escape;
use rowpack_core::fields::{Head, line_as_tags};
use rowpack_core::json::{ItemRule, ResultScanner, Style, Surrogates, Type, Value};
use rowpack_core::numbered::{Numbering, Sequel, preamble};
use rowpack_core::scalars::Kind;
use rowpack_core::{Faults, RowScanner, RowState, row_numbers, without_thinking};

/// With no `m`, a number that is this far beyond the count of numbers is a stray, such as a year.
const MOST_MISSING: usize = 1000;

/// How replies are to be read.
#[derive(Clone)]
pub struct Reading {
    /// As LLMR does: the first of everything, and nothing mended.
    pub exact: bool,
    /// How they number their answers, if not with row tags or in JSON.
    pub numbering: Option<Numbering>,
    /// The member that holds a JSON item's number.
    pub row_key: String,
    /// Only what follows the last use of these words is read.
    pub after: Option<String>,
    /// A value in doubt keeps its first reading, and is not null.
    pub keeps_first: bool,
}

impl Default for Reading {
    fn default() -> Self {
        Reading {
            exact: false,
            numbering: None,
            row_key: "row".into(),
            after: None,
            keeps_first: false,
        }
    }
}

impl Reading {
    /// Whether the answers are in numbered lines.
    pub fn has_lines(&self) -> bool {
        matches!(self.numbering, Some(Numbering::Lines))
    }

    /// The part of `text` to read, which is none if it lacks the words of `after`.
    #[inline]
    pub(crate) fn reply<'a>(&self, text: &'a [u8], own_tags: &[u8]) -> &'a [u8] {
        let text = match self.exact {
            true => text,
            false => without_thinking(text, own_tags),
        };
        match &self.after {
            None => text,
            Some(words) => {
                memmem::rfind(text, words.as_bytes()).map_or(&[], |at| &text[at + words.len()..])
            }
        }
    }

    pub(crate) fn items<'a>(&'a self, value_key: &'a str) -> ItemRule<'a> {
        ItemRule {
            row_key: &self.row_key,
            value_key,
            by_position: true,
        }
    }

    /// The highest row number of a reply, or 1 if it has none.
    pub(crate) fn highest_number(&self, text: &[u8], is_json: bool) -> usize {
        let text = self.reply(text, b"");
        let mut numbers = match &self.numbering {
            Some(numbering) => numbering.entries(text).iter().map(|each| each.id).collect(),
            None if is_json => Vec::new(),
            None => row_numbers(text),
        };
        if numbers.is_empty() && self.numbering.is_none() {
            numbers = ResultScanner::default().numbers(text, self.items(""));
        }
        let most = (numbers.len() + MOST_MISSING).min(rowpack_core::MAX_ROWS);
        numbers
            .into_iter()
            .filter(|&id| id <= most)
            .fold(1, usize::max)
    }
}

/// Rewrites replies in row tags, so that one reader serves every format.
#[derive(Default)]
pub(crate) struct Transcriber {
    /// The reply last rewritten.
    pub text: Vec<u8>,
    /// For each of its rows, the best that can be said of it.
    pub states: Vec<RowState>,
    rows: RowScanner,
    results: ResultScanner,
}

/// What a row's block is to hold.
#[derive(Clone, Copy)]
pub(crate) struct Blocks<'a> {
    /// The names of its tags; none for text.
    pub tags: &'a [String],
    /// The types of its fields; none if they are not known.
    pub kinds: &'a [&'a Kind],
}

impl Blocks<'_> {
    /// Whether it ends in free text, which prose after the last row might be part of.
    fn is_open_ended(self) -> bool {
        matches!(self.kinds.last(), Some(Kind::Text))
    }
}

impl Transcriber {
    /// Rewrites `text` and returns its faults, unless it is to be read as it is.
    #[inline]
    pub fn rewrite(
        &mut self,
        reading: &Reading,
        text: &[u8],
        m: usize,
        blocks: Blocks,
    ) -> Option<Faults> {
        self.text.clear();
        self.states.clear();
        match &reading.numbering {
            Some(numbering) => Some(self.numbered(numbering, text, m, blocks)),
            None if reading.exact || starts_with_rows(text) => None,
            None => self.json(reading, text, m, blocks),
        }
    }

    fn numbered(&mut self, numbering: &Numbering, text: &[u8], m: usize, blocks: Blocks) -> Faults {
        let (faults, slots) = numbering.scan(text, m, blocks.kinds);
        let head = Head::of(preamble(text, &slots), blocks.tags);
        for (id, slot) in (1..).zip(slots) {
            self.states.push(match slot.map(|entry| entry.sequel) {
                None => RowState::Missing,
                Some(Sequel::NoCloser) => RowState::Broken,
                Some(Sequel::MoreLines) => RowState::Unclear,
                Some(Sequel::ClosingProse) if blocks.is_open_ended() => RowState::Unclear,
                Some(_) => RowState::Sound,
            });
            let Some(entry) = slot.filter(|entry| entry.sequel != Sequel::NoCloser) else {
                continue;
            };
            let whole = entry.whole.of(text);
            block(id, &mut self.text, |out| match blocks.tags {
                [] if numbering.closer().is_some() => copy_markup(whole, out),
                [] => escape(whole, out),
                tags if has_a_tag(whole, tags) => copy_markup(whole, out),
                tags if blocks.is_open_ended() => _ = line_as_tags(&head.naming(whole), tags, out),
                tags => _ = line_as_tags(&head.naming(entry.answer.of(text)), tags, out),
            });
        }
        faults
    }

    #[cold]
    fn json(&mut self, reading: &Reading, text: &[u8], m: usize, blocks: Blocks) -> Option<Faults> {
        memchr::memchr2(b'{', b'[', text).filter(|_| !self.rows.has_rows(text))?;
        let only_tag = blocks.tags.first().filter(|_| blocks.tags.len() == 1);
        let rule = reading.items(only_tag.map_or("", String::as_str));
        let (faults, items) = self.results.scan_carefully(text, m, rule, &mut self.states);
        for (id, item) in (1..).zip(items.iter()) {
            let Some(item) = item else { continue };
            block(id, &mut self.text, |out| {
                write_item(item, rule.row_key, blocks.tags, out)
            });
        }
        Some(faults)
    }
}

fn starts_with_rows(text: &[u8]) -> bool {
    let first = memchr::memchr(b'<', text);
    first.is_some_and(|at| {
        matches!(
            skip_caseless(text, at + 1, b"row").map(|end| &text[end..]),
            Some([b'_' | b'-', b'1', b'>', ..])
        )
    })
}

fn block(id: usize, out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    write!(out, "<row_{id}>").expect("a Vec takes any write");
    content(out);
    write!(out, "</row_{id}>").expect("a Vec takes any write");
}

/// An item's members as `tags`. As text, an item is its one member, or else its JSON.
fn write_item(item: Value, row_key: &str, tags: &[String], out: &mut Vec<u8>) {
    let write = |value: Value, out: &mut Vec<u8>| match value.kind() {
        Type::Null => {}
        Type::Array | Type::Object => {
            let mut json = Vec::new();
            let without_row = value.token_index() == item.token_index();
            let style = Style {
                without_row,
                ..Style::default()
            };
            value.write(style, &mut json);
            escape(&json, out);
        }
        _ => escape(value.content(Surrogates::Replace, &mut Vec::new()), out),
    };
    for tag in tags {
        let Some(value) = item.get(tag.as_bytes()) else {
            continue;
        };
        let elements: Vec<_> = value
            .children()
            .filter(|_| value.kind() == Type::Array)
            .collect();
        for each in if value.kind() == Type::Array {
            elements
        } else {
            vec![value]
        } {
            write!(out, "<{tag}>").expect("a Vec takes any write");
            write(each, out);
            write!(out, "</{tag}>").expect("a Vec takes any write");
        }
    }
    if tags.is_empty() {
        let mut own = item
            .members()
            .filter(|(key, _)| !key.is(row_key.as_bytes()));
        match (own.next(), own.next()) {
            (Some((_, only)), None) => write(only, out),
            (Some(_), Some(_)) => write(item, out),
            _ => {}
        }
    }
}

fn has_a_tag(answer: &[u8], tags: &[String]) -> bool {
    memmem::find_iter(answer, b"</").any(|at| {
        let is_closer =
            |tag: &String| skip_caseless(answer, at + 2, tag.to_ascii_lowercase().as_bytes());
        tags.iter()
            .filter_map(is_closer)
            .any(|end| answer.get(end) == Some(&b'>'))
    })
}

/// Copies tags and entities as they are, apart from any that could pass for a row's.
fn copy_markup(answer: &[u8], out: &mut Vec<u8>) {
    let answer = trim(answer);
    for (at, &byte) in answer.iter().enumerate() {
        let name = || skip(answer, at + 1, |byte| is_space(byte) || byte == b'/');
        let is_marker = |end: usize| {
            matches!(
                answer[end..],
                [b'0'..=b'9', ..] | [b'_' | b'-', b'0'..=b'9', ..]
            )
        };
        if byte == b'<' && skip_caseless(answer, name(), b"row").is_some_and(is_marker) {
            out.extend_from_slice(b"&lt;");
        } else {
            out.push(byte);
        }
    }
}
