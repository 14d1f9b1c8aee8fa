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
    end: usize,
}

impl PackedRows {
    /// Finds a series of rows numbered from 1. An instruction may show a sample series too, so one
    /// that is laid out as [`Payload`] does it wins, then one with no sample's words, then the
    /// longest, then the last.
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
                best = best.or_better(std::mem::take(&mut series));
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
        let best = best.or_better(series);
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

    fn or_better(self, later: Self) -> Self {
        let rank = |series: &Self| {
            (
                !series.rows.is_empty(),
                !series.inline,
                !series.is_sample,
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
