//! The numbered rows that a packed request carries.

use std::io::Write;

use crate::Span;
use crate::chars::{is_blank, trim};
use crate::entities::escape;
use crate::marker::{self, Reading};

/// A payload under construction.
///
/// ```
/// let mut payload = rowpack_core::Payload::default();
/// payload.push(b"a < b");
/// assert_eq!(payload.as_bytes(), b"<row_1>\na &lt; b\n</row_1>");
/// ```
#[derive(Default)]
pub struct Payload {
    bytes: Vec<u8>,
    rows: usize,
}

impl Payload {
    /// Adds a row, escaped, under the next number.
    pub fn push(&mut self, row: &[u8]) {
        self.bytes.reserve(row.len() + 32);
        if self.rows > 0 {
            self.bytes.push(b'\n');
        }
        self.rows += 1;
        self.bytes.push(b'<');
        let name = self.bytes.len();
        write!(self.bytes, "row_{}>", self.rows).expect("a Vec takes any write");
        let name = name..self.bytes.len();
        self.bytes.push(b'\n');
        escape(row, &mut self.bytes);
        self.bytes.extend_from_slice(b"\n</");
        self.bytes.extend_from_within(name);
    }

    /// Adds a row as one line, after the next number. Each break in it is written as `\n`.
    pub fn push_line(&mut self, mut row: &[u8]) {
        self.bytes.extend((self.rows > 0).then_some(b'\n'));
        self.rows += 1;
        write!(self.bytes, "{} ", self.rows).expect("a Vec takes any write");
        let may_break = |byte: &u8| matches!(byte, b'\n'..=b'\r' | 0x1C..=0x1E | 0xC2 | 0xE2);
        while let Some(at) = row.iter().position(may_break) {
            self.bytes.extend_from_slice(&row[..at]);
            let (written, rest): (&[u8], _) = match &row[at..] {
                [b'\r', b'\n', rest @ ..]
                | [0xC2, 0x85, rest @ ..]
                | [0xE2, 0x80, 0xA8 | 0xA9, rest @ ..]
                | [..0x20, rest @ ..] => (b"\\n", rest),
                other => other.split_at(1),
            };
            self.bytes.extend_from_slice(written);
            row = rest;
        }
        self.bytes.extend_from_slice(row);
    }

    /// The payload so far.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// The rows that a request's text carries.
///
/// ```
/// let text = b"Answer as <row_1>label</row_1>.\n<row_1>\na\n</row_1>\n<row_2>\nb\n</row_2>";
/// let found = rowpack_core::PackedRows::find(text);
/// assert_eq!(found.rows.iter().map(|row| row.of(text)).collect::<Vec<_>>(), [b"a", b"b"]);
/// ```
#[derive(Default)]
pub struct PackedRows {
    /// Each row's text, still escaped.
    pub rows: Vec<Span>,
    /// Some row is not on lines of its own, as [`Payload`] would write it.
    pub inline: bool,
    /// Each row only stands for an answer.
    is_sample: bool,
    /// Where the first row's marker starts.
    pub start: usize,
    end: usize,
}

impl PackedRows {
    /// Finds a series of rows numbered from 1. An instruction may show a sample series too, so one
    /// that is laid out as [`Payload`] does it wins, then one with no sample's words, then one
    /// that does not [seem a sample](seems_a_sample), then the longest, then the last.
    pub fn find(text: &[u8]) -> Self {
        let (mut best, mut series, mut open) = (Self::default(), Self::default(), None);
        let mut at = 0;
        while let Some(hop) = memchr::memchr(b'<', &text[at..]) {
            let start = at + hop;
            at = start + 1;
            let (id, closes) = match marker::read(text, start) {
                Reading::Marker { id, closes, end } => {
                    at = end;
                    (id, closes)
                }
                Reading::Other => continue,
                Reading::Unfinished => break,
            };
            if id == 1 && !closes {
                best = best.or_better(std::mem::take(&mut series), text);
                series.start = start;
            }
            if id != series.rows.len() as u64 + 1 {
                continue;
            } else if !closes {
                open = Some(at);
            } else if let Some(from) = open.take() {
                series.add(text, Span::new(from, start));
                series.end = at;
            }
        }
        let best = best.or_better(series, text);
        if best.is_sample {
            Self::default()
        } else {
            best
        }
    }

    /// Whether `text` ends with these rows, laid out as [`Payload`] does it.
    pub fn is_payload_ending(&self, text: &[u8]) -> bool {
        !self.rows.is_empty() && !self.inline && trim(&text[self.end..]).is_empty()
    }

    fn add(&mut self, text: &[u8], block: Span) {
        self.rows.push(if let [b'\n', .., b'\n'] = block.of(text) {
            Span::new(block.start() + 1, block.end() - 1)
        } else {
            self.inline = true;
            block.trim(text, is_blank)
        });
        let last = self.rows[self.rows.len() - 1].of(text);
        self.is_sample =
            self.inline && is_placeholder(last) && (self.is_sample || self.rows.len() == 1);
    }

    fn or_better(self, later: Self, text: &[u8]) -> Self {
        if self.rows.is_empty() {
            return later;
        }
        let rank = |series: &Self| {
            (
                !series.rows.is_empty(),
                !series.inline,
                !series.is_sample,
                !seems_a_sample(text, series.start, &series.rows),
                series.rows.len(),
            )
        };
        if rank(&later) >= rank(&self) {
            later
        } else {
            self
        }
    }
}

/// Whether a series of `rows` at `start` seems to show how to reply: by the words that lead to it,
/// or since it has only numbers. That can only decide between two series.
pub fn seems_a_sample(text: &[u8], start: usize, rows: &[Span]) -> bool {
    const LONGEST_LEAD: usize = 600;
    const ENDINGS: &str = "like|like this|like so|as|for example|e g|format|output|reply|response";
    let before = trim(&text[start.saturating_sub(LONGEST_LEAD)..start]);
    let before = before.strip_suffix(b"```").map_or(before, trim);
    let line = before
        .rsplit(|&byte| byte == b'\n')
        .next()
        .unwrap_or(before);
    let words = line.split(|byte| !byte.is_ascii_alphanumeric());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let ends_with = |ending: &str| {
        let mut last = words.iter().rev();
        let is_next = |word: &str| {
            last.next()
                .is_some_and(|it| it.eq_ignore_ascii_case(word.as_bytes()))
        };
        ending.rsplit(' ').all(is_next)
    };
    let is_wordless = |row: &Span| {
        let is_letter = |byte: &u8| byte.is_ascii_alphabetic() || !byte.is_ascii();
        !row.of(text).iter().any(is_letter)
    };
    // A run's own rows follow these words, whatever they hold.
    let is_announced = line.starts_with(b"There are ") || line.starts_with(b"Every item ");
    !is_announced
        && (words
            .first()
            .is_some_and(|word| word.eq_ignore_ascii_case(b"example"))
            || ENDINGS.split('|').any(ends_with)
            || rows.iter().all(is_wordless))
}

/// Whether a text stands for an answer in an instruction: `label`, `...`, `<mood>...</mood>`.
fn is_placeholder(mut text: &[u8]) -> bool {
    const WORDS: [&str; 7] = ["...", "…", "label", "answer", "value", "category", "result"];
    if text.starts_with(b"<")
        && let Some(end) = memchr::memchr(b'>', text)
    {
        text = text[end + 1..]
            .split(|&byte| byte == b'<')
            .next()
            .unwrap_or(b"<");
    }
    let text = text.to_ascii_lowercase();
    let word = text.strip_prefix(b"your").unwrap_or(&text);
    let word = word
        .iter()
        .copied()
        .filter(|byte| !b" _[]{}".contains(byte));
    WORDS.iter().any(|each| word.clone().eq(each.bytes()))
}
