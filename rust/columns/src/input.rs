//! A column of replies, cut into parts that threads can take one at a time.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, Int64Array, RecordBatch};
use rowpack_core::{MAX_ROWS, MAX_TEXT_BYTES};

use crate::Error;
use crate::texts::Texts;

/// The most lines that one call may return.
pub const MAX_LINES: usize = 1_000_000_000;

/// A part ends at about this many bytes. Each part becomes one chunk of the output, so no chunk
/// outgrows Arrow's 32-bit offsets.
const PART_BYTES: usize = 2 << 20;

/// What a line of output counts for, so that short replies with a large `m` are shared out too.
const LINE_BYTES: usize = 16;

struct Chunk {
    texts: Texts,
    counts: Option<Int64Array>,
    first: usize,
}

/// A run of replies within one chunk.
pub(crate) struct Part {
    chunk: usize,
    range: Range<usize>,
    /// The sum of their `m`.
    lines: usize,
}

pub(crate) struct Reply<'a> {
    /// Its position in the whole column.
    pub index: usize,
    pub text: Option<&'a [u8]>,
    pub m: usize,
}

/// Texts, each with the number of rows that it should hold.
pub struct Input {
    chunks: Vec<Chunk>,
    m: usize,
    pub(crate) parts: Vec<Part>,
    /// What all the parts count for.
    pub(crate) bytes: usize,
}

impl Input {
    /// Takes batches whose first column is the texts. A second, of 64-bit integers, replaces `m`.
    pub fn new(batches: &[RecordBatch], m: usize) -> Result<Self, Error> {
        let mut input = Input {
            chunks: Vec::new(),
            m,
            parts: Vec::new(),
            bytes: 0,
        };
        let mut first = 0;
        for batch in batches {
            let counts = batch
                .columns()
                .get(1)
                .and_then(|counts| counts.as_primitive_opt::<Int64Type>());
            let texts = Texts::new(batch.column(0))?;
            input.add(Chunk {
                texts,
                counts: counts.cloned(),
                first,
            })?;
            first += batch.num_rows();
        }
        match input.parts.iter().map(|part| part.lines).sum() {
            ..=MAX_LINES => Ok(input),
            lines => Err(Error::TooManyLines(lines)),
        }
    }

    fn add(&mut self, chunk: Chunk) -> Result<(), Error> {
        let count = chunk.texts.count();
        let (mut start, mut bytes, mut lines) = (0, 0, 0);
        for at in 0..count {
            let Reply { index, text, m } = chunk.reply(at, self.m);
            let length = text.map_or(0, <[u8]>::len);
            if length > MAX_TEXT_BYTES {
                return Err(Error::TextTooLong(index));
            }
            if !(1..=MAX_ROWS).contains(&m) {
                return Err(Error::BadCount(index));
            }
            bytes += length + m * LINE_BYTES;
            lines += m;
            if bytes >= PART_BYTES || at + 1 == count {
                self.parts.push(Part {
                    chunk: self.chunks.len(),
                    range: start..at + 1,
                    lines,
                });
                self.bytes += bytes;
                (start, bytes, lines) = (at + 1, 0, 0);
            }
        }
        self.chunks.push(chunk);
        Ok(())
    }

    pub(crate) fn replies(&self, part: &Part) -> impl Iterator<Item = Reply<'_>> {
        let chunk = &self.chunks[part.chunk];
        part.range.clone().map(move |at| chunk.reply(at, self.m))
    }
}

impl Chunk {
    #[inline]
    fn reply(&self, at: usize, m: usize) -> Reply<'_> {
        let m = match &self.counts {
            None => m,
            Some(counts) if counts.is_null(at) => 0,
            Some(counts) => counts.value(at).try_into().unwrap_or(0),
        };
        Reply {
            index: self.first + at,
            text: self.texts.get(at),
            m,
        }
    }
}
