//! Taking values out of JSON lines, going on past lines that cannot be read.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use rowpack_columns::{Error, Strings, Texts};
use rowpack_core::json::{Step, Surrogates, Tape, Type, Value, encode};
use rowpack_core::scalars::Decimal;
use simdutf8::basic::from_utf8;

use crate::replies::ReplyColumns;
use crate::requests::RequestColumns;

/// How many of a block's skipped lines are named.
const SKIPPED_NAMED: usize = 20;

/// How many lines tell the size of a block's columns.
pub(crate) const SAMPLED: usize = 8;

/// A value to take from each line.
pub struct Wanted {
    /// Where it is.
    pub path: Vec<Step>,
    /// A string keeps its quotes and escapes. Any other value is JSON text either way.
    pub as_json: bool,
}

/// What each line must be.
#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    /// Any object.
    Any,
    /// A provider's reply, or a line of its batch output.
    Replies,
    /// A line of a provider's batch input.
    Requests,
}

/// The column types that hold every value seen so far, with no change to any.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Types(u8);

impl Types {
    const TEXT: u8 = 1;
    const INTEGER: u8 = 2;
    const FLOAT: u8 = 4;
    const BOOLEAN: u8 = 8;
    const ALL: Types = Types(15);

    fn narrow(&mut self, value: Value) {
        let number = || Decimal::read(value.raw());
        self.0 &= match value.kind() {
            Type::String | Type::EscapedString => Self::TEXT,
            Type::True | Type::False => Self::BOOLEAN,
            Type::Integer => match number().and_then(|number| number.integer()) {
                Some(small) if small.unsigned_abs() <= 1 << 53 => Self::INTEGER | Self::FLOAT,
                Some(_) => Self::INTEGER,
                None => 0,
            },
            Type::Float if number().is_none_or(|number| number.fits_double()) => Self::FLOAT,
            _ => 0,
        };
    }

    /// Their names in Arrow.
    pub fn names(self) -> Vec<&'static str> {
        let names = ["string", "int64", "float64", "bool"]
            .into_iter()
            .enumerate();
        names
            .filter(|(bit, _)| self.0 >> bit & 1 == 1)
            .map(|(_, name)| name)
            .collect()
    }
}

/// What a block of lines held.
pub struct Lines {
    /// The names of the first columns. A column for each wanted value follows them.
    pub names: Vec<&'static str>,
    /// One row for each line that could be read. `entry` counts the lines that are not blank from
    /// 0, and `line` counts all from 1.
    pub columns: Vec<ArrayRef>,
    /// The number of lines.
    pub lines: usize,
    /// The number of lines that are not blank.
    pub entries: usize,
    /// The first few lines that could not be read: the number and the bytes of each.
    pub skipped: Vec<(usize, Range<usize>)>,
    /// For each wanted value, the types that could hold it.
    pub types: Vec<Types>,
}

/// Takes the same values out of any number of blocks.
pub struct LineReader {
    /// The values to take.
    pub wanted: Vec<Wanted>,
    /// What the lines are. Replies and requests give columns of their own.
    pub content: Content,
    /// The most bytes in a line.
    pub longest: usize,
}

impl LineReader {
    /// Reads whole lines, which may end with LF, CRLF or CR.
    pub fn read(&self, block: &[u8]) -> Lines {
        let (mut rows, mut tape) = (Rows::new(self), Tape::default());
        let mut start = 0;
        while start < block.len() {
            let end = memchr::memchr2(b'\n', b'\r', &block[start..])
                .map_or(block.len(), |hop| start + hop);
            let next = block
                .len()
                .min(end + 1 + usize::from(block[end..].starts_with(b"\r\n")));
            // Files joined with `cat` have a byte-order mark wherever one began.
            let line = from_utf8(&block[start..end])
                .ok()
                .filter(|_| next - start <= self.longest);
            let line = line.map(|line| line.strip_prefix('\u{FEFF}').unwrap_or(line));
            rows.lines += 1;
            if !line.is_some_and(is_blank) {
                let root = line.and_then(|line| tape.parse_stored(line.as_bytes()));
                let is_read =
                    root.is_some_and(|root| root.kind() == Type::Object && rows.push(root));
                if !is_read && rows.skipped.len() < SKIPPED_NAMED {
                    rows.skipped.push((rows.lines, start..next));
                }
                rows.entries += 1;
                if rows.entries == SAMPLED {
                    rows.reserve(block.len() / next + 1);
                }
            }
            start = next;
        }
        rows.finish()
    }

    /// Reads the cells of a first column as if each were a line. One that is not JSON gives nulls.
    pub fn read_cells(&self, batches: &[RecordBatch]) -> Result<Lines, Error> {
        let (mut rows, mut tape) = (Rows::new(self), Tape::default());
        for batch in batches {
            let cells = Texts::new(batch.column(0))?;
            for cell in (0..cells.count()).map(|at| cells.get(at).unwrap_or_default()) {
                from_utf8(cell).map_err(|_| Error::NotUtf8(rows.entries))?;
                if cell.len() > rowpack_core::MAX_TEXT_BYTES {
                    return Err(Error::TextTooLong(rows.entries));
                }
                rows.lines += 1;
                rows.push_values(tape.parse_stored(cell));
                rows.entries += 1;
            }
        }
        Ok(rows.finish())
    }
}

/// Whether a text is empty or all white space, as Python sees it.
pub(crate) fn is_blank(text: &str) -> bool {
    text.chars()
        .all(|each| each.is_whitespace() || ('\x1c'..='\x1f').contains(&each))
}

/// The columns of one block, under construction.
struct Rows<'a> {
    reader: &'a LineReader,
    lines: usize,
    entries: usize,
    skipped: Vec<(usize, Range<usize>)>,
    entry_column: Vec<i64>,
    line_column: Vec<i64>,
    replies: ReplyColumns,
    requests: RequestColumns,
    values: Vec<(Strings, Types)>,
}

impl<'a> Rows<'a> {
    fn new(reader: &'a LineReader) -> Self {
        let column = |_| (Strings::default(), Types::ALL);
        Rows {
            reader,
            lines: 0,
            entries: 0,
            skipped: Vec::new(),
            entry_column: Vec::new(),
            line_column: Vec::new(),
            replies: ReplyColumns::default(),
            requests: RequestColumns::default(),
            values: reader.wanted.iter().map(column).collect(),
        }
    }

    /// Makes room for `times` as much text as there is.
    fn reserve(&mut self, times: usize) {
        let values = self.values.iter_mut().map(|(column, _)| column);
        for column in values.chain([&mut self.replies.text]) {
            column.reserve_times(times);
        }
    }

    /// Adds a line, unless its shape is unknown.
    fn push(&mut self, line: Value) -> bool {
        let is_known = match self.reader.content {
            Content::Any => true,
            Content::Replies => self.replies.push(line),
            Content::Requests => self.requests.push(line),
        };
        if is_known {
            self.push_values(Some(line));
        }
        is_known
    }

    fn push_values(&mut self, root: Option<Value>) {
        self.entry_column.push(self.entries as i64);
        self.line_column.push(self.lines as i64);
        for (wanted, (column, types)) in self.reader.wanted.iter().zip(&mut self.values) {
            let mut found = false;
            let mut take = |value: Value| {
                found = value.kind() != Type::Null;
                if !found {
                    return;
                }
                types.narrow(value);
                match value.kind() {
                    Type::Array | Type::Object => write_spaced(value, &mut column.bytes),
                    _ if wanted.as_json => write_spaced(value, &mut column.bytes),
                    _ => value.append_content(&mut column.bytes),
                }
            };
            if let Some(root) = root {
                root.follow(&wanted.path, &mut take);
            }
            if found {
                column.end_value()
            } else {
                column.push_null()
            }
        }
    }

    fn finish(self) -> Lines {
        let numbers = |values: Vec<i64>| Arc::new(Int64Array::from(values)) as ArrayRef;
        let mut named = vec![
            ("entry", numbers(self.entry_column)),
            ("line", numbers(self.line_column)),
        ];
        match self.reader.content {
            Content::Any => {}
            Content::Replies => named.extend(self.replies.finish()),
            Content::Requests => named.extend(self.requests.finish()),
        }
        let (names, mut columns): (_, Vec<_>) = named.into_iter().unzip();
        let (values, types): (Vec<_>, _) = self.values.into_iter().unzip();
        columns.extend(values.into_iter().map(Strings::into_array));
        Lines {
            names,
            columns,
            lines: self.lines,
            entries: self.entries,
            skipped: self.skipped,
            types,
        }
    }
}

/// Writes standard JSON, spaced and escaped as the rest of rowpack's files have it.
fn write_spaced(value: Value, out: &mut Vec<u8>) {
    match value.kind() {
        Type::Array | Type::Object => {
            let is_object = value.kind() == Type::Object;
            out.push(if is_object { b'{' } else { b'[' });
            for (index, child) in value.children().enumerate() {
                match index {
                    0 => {}
                    _ if is_object && index % 2 == 1 => out.extend(b": "),
                    _ => out.extend(b", "),
                }
                write_spaced(child, out);
            }
            out.push(if is_object { b'}' } else { b']' });
        }
        Type::String | Type::EscapedString => {
            out.push(b'"');
            encode(value.content(Surrogates::Keep, &mut Vec::new()), out);
            out.push(b'"');
        }
        Type::Float if Decimal::read(value.raw()).is_none() => out.extend(b"null"),
        _ => out.extend_from_slice(value.raw()),
    }
}
