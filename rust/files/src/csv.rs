//! Reading CSV strictly, by the rules of Python's `csv` module.
//!
//! Arrow's reader and the `csv` crate take an unclosed quote for one long cell, which swallows the
//! rows below it without a word.

use std::io::{self, Read};
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array};
use memchr::{memchr, memchr2, memchr2_iter, memchr3, memrchr2};
use rowpack_columns::Strings;
use rowpack_core::chars::{self, skip};
use simdutf8::basic::from_utf8;

use crate::lines::is_blank;

/// How many rows tell the size of a block's columns.
const SAMPLED: usize = 8;

/// What to do with a row that has too few or too many cells.
#[derive(Clone, Copy, PartialEq)]
pub enum Ragged {
    /// Report it as a fault.
    Error,
    /// Fill it with empty cells, or join its extra cells to the last.
    Keep,
    /// Leave it out.
    Skip,
}

/// How a file is written.
#[derive(Clone)]
pub struct Layout {
    /// What separates cells.
    pub delimiter: char,
    /// False if `"` is an ordinary character.
    pub quotes: bool,
    /// Spaces at the start of a cell are dropped.
    pub padded: bool,
    /// A row that is only a Markdown fence is dropped.
    pub fenced: bool,
    /// What to do with a row that does not fit the header.
    pub ragged: Ragged,
    /// The lines to pass over.
    pub lines_above: usize,
    /// Whether a header follows those lines, to be passed over too.
    pub has_header: bool,
    /// The number of columns, at least 1.
    pub width: usize,
    /// The most characters in a cell.
    pub longest_cell: usize,
    /// The most characters in a line.
    pub longest_line: usize,
}

/// Why a row cannot be read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The file ends inside its quotes.
    UnclosedQuote {
        /// The last line.
        line: usize,
    },
    /// Text follows a closing quote.
    TextAfterQuote {
        /// The line of that quote.
        line: usize,
    },
    /// A cell is over the limit.
    LongCell {
        /// The line on which it passes the limit.
        line: usize,
    },
    /// A line is over the limit. Nothing after it is read.
    LongLine,
    /// It is not valid UTF-8.
    NotUtf8,
    /// It has this many cells, which the header does not.
    Width(usize),
}

impl Fault {
    /// How many lines are lost with a row that starts on `first`. A quote that is left open
    /// swallows lines that may each have been a row.
    pub fn lines_lost(self, first: usize) -> usize {
        match self {
            Fault::UnclosedQuote { line }
            | Fault::TextAfterQuote { line }
            | Fault::LongCell { line } => line + 1 - first,
            _ => 1,
        }
    }
}

/// Rows whose cells have been found, for any thread to take them out.
pub struct SplitRows {
    text: Vec<u8>,
    cells: Vec<Cell>,
    /// Each row's line, and which of `cells` it has or why it cannot be read.
    rows: Vec<(usize, Result<std::ops::Range<usize>, Fault>)>,
    delimiter: Vec<u8>,
    width: usize,
}

/// The cells of one row.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    text: &'a [u8],
    cells: &'a [Cell],
    delimiter: &'a [u8],
    width: usize,
}

impl SplitRows {
    /// The size of their text.
    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    /// Each row, after its line.
    pub fn rows(&self) -> impl Iterator<Item = (usize, Result<Row<'_>, Fault>)> {
        let row = |cells| Row {
            text: &self.text,
            cells: &self.cells[cells],
            delimiter: &self.delimiter,
            width: self.width,
        };
        self.rows
            .iter()
            .cloned()
            .map(move |(line, cells)| (line, cells.map(row)))
    }
}

impl Row<'_> {
    /// Appends a cell, which is UTF-8. The last takes in any that are too many.
    pub fn append(self, column: usize, out: &mut Vec<u8>) {
        let count = if column + 1 == self.width {
            usize::MAX
        } else {
            1
        };
        for (index, cell) in self.cells.iter().skip(column).take(count).enumerate() {
            if index > 0 {
                out.extend_from_slice(self.delimiter);
            }
            cell.append(self.text, out);
        }
    }
}

/// Some rows of a file.
pub struct Rows {
    /// `entry`, which counts these rows and faults from 0; each row's line; then the cells.
    pub columns: Vec<ArrayRef>,
    /// The rows that were left out: the line of each, and why.
    pub faults: Vec<(usize, Fault)>,
}

/// A cell's bytes in the buffer, inside any quotes.
#[derive(Clone, Copy)]
struct Cell {
    start: usize,
    end: usize,
    has_doubled_quotes: bool,
}

/// How the splitting of one row ended.
enum Split {
    /// The row ends with the line end at this position.
    Whole(usize),
    /// The row cannot be read. The next one starts after the line that holds this position.
    Faulty(Fault, usize),
    /// The row goes on past the lines that are there.
    Unfinished,
}

/// Reads one file from start to end: `feed` it bytes, and `take` rows until there are none.
pub struct CsvReader {
    layout: Layout,
    delimiter: Vec<u8>,
    columns: Vec<usize>,
    buffer: Vec<u8>,
    /// Where the next row starts, and its line.
    at: usize,
    line: usize,
    /// Where the last whole line ends.
    end: usize,
    is_at_end: bool,
    /// An unfinished row is split again only when this many bytes wait, which keeps time linear.
    wait_for: usize,
    cells: Vec<Cell>,
    ragged_rows: (usize, usize),
}

impl CsvReader {
    /// A reader of `columns`, which count from 0.
    pub fn new(layout: Layout, columns: Vec<usize>) -> Self {
        CsvReader {
            delimiter: layout.delimiter.to_string().into(),
            layout,
            columns,
            buffer: Vec::new(),
            at: 0,
            line: 1,
            end: 0,
            is_at_end: false,
            wait_for: 0,
            cells: Vec::new(),
            ragged_rows: (0, 0),
        }
    }

    /// Adds the file's next bytes. None at all mean that it has ended.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.read_from(bytes, bytes.len())
            .expect("a slice can be read");
    }

    /// As `feed`, with up to `most` bytes of `source`. Returns how many there were.
    pub fn read_from(&mut self, source: impl Read, most: usize) -> io::Result<usize> {
        self.buffer.drain(..self.at);
        (self.end, self.at) = (self.end - self.at, 0);
        let known = self.buffer.len().saturating_sub(1).max(self.end);
        self.buffer.reserve(most);
        let count = source.take(most as u64).read_to_end(&mut self.buffer)?;
        self.is_at_end = count == 0;
        // A CR at the very end may be half of a CRLF.
        let settled = self.buffer.strip_suffix(b"\r").unwrap_or(&self.buffer);
        if self.is_at_end {
            self.end = self.buffer.len();
        } else if let Some(last) = memrchr2(b'\n', b'\r', &settled[known..]) {
            self.end = known + last + 1;
        }
        Ok(count)
    }

    /// All the whole rows that it holds, or nothing if more bytes are needed.
    pub fn split_off(&mut self) -> Option<SplitRows> {
        let (mut cells, mut rows) = (Vec::new(), Vec::new());
        while let Some((line, row)) = self.next_row() {
            match row.and_then(|()| self.fit(line)) {
                Ok(false) => {}
                Ok(true) => {
                    rows.push((line, Ok(cells.len()..cells.len() + self.cells.len())));
                    cells.extend_from_slice(&self.cells);
                }
                // The buffer is gone, and the rows above with it.
                Err(Fault::LongLine) => rows = vec![(line, Err(Fault::LongLine))],
                Err(fault) => rows.push((line, Err(fault))),
            }
        }
        rows.first()?;
        let rest = self.buffer[self.at..].to_vec();
        (self.end, self.at) = (self.end - self.at, 0);
        Some(SplitRows {
            text: std::mem::replace(&mut self.buffer, rest),
            cells,
            rows,
            delimiter: self.delimiter.clone(),
            width: self.layout.width,
        })
    }

    /// How many rows were kept or skipped though they did not fit, and the line of the first.
    pub fn ragged_rows(&self) -> (usize, usize) {
        self.ragged_rows
    }

    /// Up to `most` rows and faults, or nothing if more bytes are needed.
    pub fn take(&mut self, most: usize) -> Option<Rows> {
        let mut values: Vec<_> = self.columns.iter().map(|_| Strings::default()).collect();
        let (mut entries, mut lines, mut faults) = (Vec::new(), Vec::new(), Vec::new());
        let start = self.at;
        while entries.len() + faults.len() < most {
            let Some((line, row)) = self.next_row() else {
                break;
            };
            match row.and_then(|()| self.fit(line)) {
                Ok(false) => {}
                Ok(true) => {
                    entries.push((entries.len() + faults.len()) as i64);
                    lines.push(line as i64);
                    let row = Row {
                        text: &self.buffer,
                        cells: &self.cells,
                        delimiter: &self.delimiter,
                        width: self.layout.width,
                    };
                    for (&column, value) in self.columns.iter().zip(&mut values) {
                        row.append(column, &mut value.bytes);
                        value.end_value();
                        if entries.len() == SAMPLED {
                            let times = (self.end - self.at) / (self.at - start);
                            value.reserve_times(times.min(most / SAMPLED) + 1);
                        }
                    }
                }
                Err(fault) => faults.push((line, fault)),
            }
        }
        if entries.is_empty() && faults.is_empty() {
            return None;
        }
        let numbers =
            [entries, lines].map(|numbers| Arc::new(Int64Array::from(numbers)) as ArrayRef);
        let columns = numbers
            .into_iter()
            .chain(values.into_iter().map(Strings::into_array));
        Some(Rows {
            columns: columns.collect(),
            faults,
        })
    }

    /// Moves past the next row below the header, leaving its cells in `cells`. Returns its line.
    fn next_row(&mut self) -> Option<(usize, Result<(), Fault>)> {
        loop {
            let (start, line) = (self.at, self.line);
            let is_above = line <= self.layout.lines_above;
            let must_wait =
                start == self.end || self.end - start < self.wait_for && !self.is_at_end;
            let (stop, mut row) = match () {
                _ if must_wait => return self.refuse_long_line(self.buffer.len()),
                _ if is_above => (start, Ok(())),
                _ => match self.split() {
                    Split::Whole(stop) => (stop, Ok(())),
                    Split::Faulty(fault, stop) => (stop, Err(fault)),
                    Split::Unfinished => {
                        self.wait_for = (self.end - start) * 3 / 2;
                        return self.refuse_long_line(self.buffer.len());
                    }
                },
            };
            let next = after_line(&self.buffer[..self.end], stop);
            if let Some(refusal) = self.refuse_long_line(next) {
                return Some(refusal);
            }
            let bytes = &self.buffer[start..next];
            (self.at, self.line, self.wait_for) = (next, line + count_lines(bytes), 0);
            if let Err(
                Fault::TextAfterQuote { line }
                | Fault::UnclosedQuote { line }
                | Fault::LongCell { line },
            ) = &mut row
            {
                *line = self.line - 1;
            }
            if !is_above && !std::mem::take(&mut self.layout.has_header) {
                let is_utf8 = |()| from_utf8(bytes).map(drop).map_err(|_| Fault::NotUtf8);
                return Some((line, row.and_then(is_utf8)));
            }
        }
    }

    /// Ends the reading if a line from the next row's start up to `end` is over the limit.
    #[inline]
    fn refuse_long_line(&mut self, end: usize) -> Option<(usize, Result<(), Fault>)> {
        let (text, longest) = (&self.buffer[..end], self.layout.longest_line);
        let (mut at, mut line) = (self.at, self.line);
        while end - at > longest {
            let next = after_line(text, at);
            if next - at > longest.saturating_mul(4) || chars::count(&text[at..next]) > longest {
                (self.at, self.end) = (0, 0);
                self.buffer.clear();
                return Some((line, Err(Fault::LongLine)));
            }
            (at, line) = (next, line + 1);
        }
        None
    }

    /// Splits the next row into `cells`.
    fn split(&mut self) -> Split {
        let (text, layout) = (&self.buffer[..self.end], &self.layout);
        let mut at = self.at;
        self.cells.clear();
        loop {
            if layout.padded {
                at = skip(text, at, |byte| byte == b' ');
            }
            let is_quoted = layout.quotes && text.get(at) == Some(&b'"');
            let cell = if is_quoted {
                quoted(text, at + 1)
            } else {
                unquoted(text, at, &self.delimiter)
            };
            if let Some(overflow) = cell.overflow(text, layout.longest_cell) {
                return Split::Faulty(Fault::LongCell { line: 0 }, overflow);
            }
            if is_quoted && cell.end == text.len() {
                return match self.is_at_end {
                    true => Split::Faulty(Fault::UnclosedQuote { line: 0 }, cell.end),
                    false => Split::Unfinished,
                };
            }
            self.cells.push(cell);
            at = cell.end + usize::from(is_quoted);
            match &text[at..] {
                [] | [b'\n' | b'\r', ..] => return Split::Whole(at),
                rest if rest.starts_with(&self.delimiter) => at += self.delimiter.len(),
                _ => return Split::Faulty(Fault::TextAfterQuote { line: 0 }, at),
            }
        }
    }

    /// Whether the row in `cells` is one to keep.
    fn fit(&mut self, line: usize) -> Result<bool, Fault> {
        let (width, text) = (self.layout.width, |cell: &Cell| {
            &self.buffer[cell.start..cell.end]
        });
        let is_empty = |cell: &Cell| match text(cell) {
            [b'!'..=b'~', ..] => false,
            bytes => from_utf8(bytes).is_ok_and(is_blank),
        };
        let is_fence = self.layout.fenced && self.cells.iter().flat_map(text).eq(b"```");
        // pandas writes a null as `""`, where an empty line would be no row.
        let is_null = width == 1
            && self.cells.len() == 1
            && self.buffer.get(self.cells[0].end) == Some(&b'"');
        if is_fence || !is_null && self.cells.iter().all(is_empty) {
            return Ok(false);
        }
        if self.cells.len() > width && self.cells[width..].iter().all(is_empty) {
            self.cells.truncate(width);
        }
        if self.cells.len() == width {
            return Ok(true);
        } else if self.layout.ragged == Ragged::Error {
            return Err(Fault::Width(self.cells.len()));
        }
        let (count, first) = self.ragged_rows;
        self.ragged_rows = (count + 1, if count == 0 { line } else { first });
        Ok(self.layout.ragged == Ragged::Keep)
    }
}

impl Cell {
    /// The position of the first character past the limit, if it has one.
    #[inline]
    fn overflow(self, text: &[u8], longest: usize) -> Option<usize> {
        if self.end - self.start <= longest {
            return None;
        }
        // Bytes that are no characters must not let a cell grow without end.
        let most_bytes = longest.saturating_mul(4);
        let mut is_second_quote = true;
        let mut starts = (self.start..self.end)
            .take(most_bytes)
            .filter(|&at| match text[at] {
                b'"' if self.has_doubled_quotes => {
                    is_second_quote = !is_second_quote;
                    is_second_quote
                }
                byte => byte & 0xC0 != 0x80,
            });
        starts
            .nth(longest)
            .or((self.end - self.start > most_bytes).then(|| self.start + most_bytes))
    }

    fn append(self, text: &[u8], out: &mut Vec<u8>) {
        let mut rest = &text[self.start..self.end];
        while self.has_doubled_quotes
            && let Some(quote) = memchr(b'"', rest)
        {
            out.extend_from_slice(&rest[..=quote]);
            rest = &rest[quote + 2..];
        }
        out.extend_from_slice(rest);
    }
}

/// The cell from `start` up to its closing quote, or to the end of the text if it has none.
fn quoted(text: &[u8], start: usize) -> Cell {
    let (mut end, mut has_doubled_quotes) = (start, false);
    loop {
        end = memchr(b'"', &text[end..]).map_or(text.len(), |hop| end + hop);
        if text.get(end + 1) != Some(&b'"') {
            return Cell {
                start,
                end,
                has_doubled_quotes,
            };
        }
        (end, has_doubled_quotes) = (end + 2, true);
    }
}

fn unquoted(text: &[u8], start: usize, delimiter: &[u8]) -> Cell {
    let mut end = start;
    loop {
        end = memchr3(delimiter[0], b'\n', b'\r', &text[end..]).map_or(text.len(), |hop| end + hop);
        if text.get(end).is_none_or(u8::is_ascii) || text[end..].starts_with(delimiter) {
            return Cell {
                start,
                end,
                has_doubled_quotes: false,
            };
        }
        end += 1;
    }
}

/// Where the line after the one that holds `at` starts.
fn after_line(text: &[u8], at: usize) -> usize {
    memchr2(b'\n', b'\r', &text[at..]).map_or(text.len(), |hop| {
        at + hop + 1 + usize::from(text[at + hop..].starts_with(b"\r\n"))
    })
}

/// The number of lines in a text that is not empty.
fn count_lines(text: &[u8]) -> usize {
    let is_unended = !matches!(text.last(), Some(b'\n' | b'\r'));
    let ends = match memchr(b'\r', text) {
        None => memchr::memchr_iter(b'\n', text).count(),
        Some(_) => memchr2_iter(b'\n', b'\r', text)
            .filter(|&at| !text[at..].starts_with(b"\r\n"))
            .count(),
    };
    ends + usize::from(is_unended)
}
