//! A column of replies, cut into parts that threads can take one at a time.

use std::hint::black_box;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, RecordBatch};
use rowpack_core::{MAX_ROWS, MAX_TEXT_BYTES};

use crate::Error;
use crate::pages::Pages;
use crate::parallel;
use crate::texts::Texts;

/// A table as a list of chunks, each a list of columns. There is always at least one chunk.
pub type Chunks = Vec<Vec<ArrayRef>>;

/// The most lines that one call may return.
pub const MAX_LINES: usize = 1_000_000_000;

/// The most values, over all rows and columns, that one reply may give.
const MAX_VALUES: usize = 20_000_000;

/// A part ends at about this many bytes. Each part becomes one chunk of the output, so no chunk
/// outgrows Arrow's 32-bit offsets.
pub const PART_BYTES: usize = 2 << 20;

/// What a line of output counts for, so that short replies with a large `m` are shared out too.
const LINE_BYTES: usize = 16;

struct Chunk {
    texts: Texts,
    counts: Option<Int64Array>,
    bare: Option<BooleanArray>,
    cut: Option<BooleanArray>,
    refused: Option<BooleanArray>,
    first: usize,
}

/// A run of replies within one chunk.
struct Part {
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
    /// It answers a request of one row that was sent with no row tags.
    pub bare: bool,
    /// Its provider says that it was cut off.
    pub cut: bool,
    /// Its provider says that the model or a filter refused.
    pub refused: bool,
}

/// Texts, each with the number of rows that it should hold.
pub struct Input {
    chunks: Vec<Chunk>,
    m: usize,
    largest_m: usize,
    parts: Vec<Part>,
    /// What all the parts count for.
    bytes: usize,
}

impl Input {
    /// Takes batches whose first column is the texts. A column `m` replaces `m`. A column `bare`
    /// marks the replies to requests that had no row tags; `cut` and `refused` say how they ended.
    pub fn new(batches: &[RecordBatch], m: usize) -> Result<Self, Error> {
        let mut input = Input {
            chunks: Vec::new(),
            m,
            largest_m: 0,
            parts: Vec::new(),
            bytes: 0,
        };
        let mut first = 0;
        for batch in batches {
            let counts = batch.column_by_name("m");
            let counts = counts.and_then(|counts| counts.as_primitive_opt::<Int64Type>());
            let flags = |name| batch.column_by_name(name)?.as_boolean_opt().cloned();
            let texts = Texts::new(batch.column(0))?;
            input.add(Chunk {
                texts,
                counts: counts.cloned(),
                bare: flags("bare"),
                cut: flags("cut"),
                refused: flags("refused"),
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
            let Reply { index, text, m, .. } = chunk.reply(at, self.m);
            let length = text.map_or(0, <[u8]>::len);
            if length > MAX_TEXT_BYTES {
                return Err(Error::TextTooLong(index));
            }
            if !(1..=MAX_ROWS).contains(&m) {
                return Err(Error::BadCount(index));
            }
            bytes += length + m * LINE_BYTES;
            lines += m;
            self.largest_m = self.largest_m.max(m);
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

    /// Refuses an output of `columns` columns that cannot fit. A failed allocation would abort.
    pub(crate) fn check_room(&self, columns: usize) -> Result<(), Error> {
        if self.largest_m * columns > MAX_VALUES {
            return Err(Error::TooManyValues(self.largest_m * columns));
        }
        let lines: usize = self.parts.iter().map(|part| part.lines).sum();
        let bytes = lines.saturating_mul(LINE_BYTES + 8 * columns);
        let mut trial = Vec::<u8>::new();
        if bytes > 64 * PART_BYTES && black_box(&mut trial).try_reserve_exact(bytes).is_err() {
            return Err(Error::OutOfMemory(bytes));
        }
        Ok(())
    }

    /// Calls a worker with the replies of each part, and the memory for its columns.
    pub(crate) fn each_part<R: Send, W>(
        &self,
        threads: usize,
        new_worker: impl Fn() -> W + Sync,
    ) -> Result<Vec<R>, Error>
    where
        W: FnMut(&mut dyn Iterator<Item = Reply>, &mut Pages) -> R,
    {
        if self.parts.is_empty() {
            return Ok(vec![new_worker()(
                &mut std::iter::empty(),
                &mut Pages::new(0),
            )]);
        }
        let results = parallel::map(&self.parts, threads, || {
            let (mut worker, mut pages) = (new_worker(), Pages::new(self.bytes));
            move |part: &Part| {
                // Arrow does not check what it imports. Checked here, a text is read from memory once.
                let mut invalid = None;
                let is_valid = |reply: &Reply| {
                    let valid = simdutf8::basic::from_utf8(reply.text.unwrap_or_default()).is_ok();
                    invalid = (!valid).then_some(reply.index);
                    valid
                };
                let chunk = &self.chunks[part.chunk];
                let replies = part.range.clone().map(|at| chunk.reply(at, self.m));
                let result = worker(&mut replies.take_while(is_valid), &mut pages);
                invalid.map_or(Ok(result), |index| Err(Error::NotUtf8(index)))
            }
        });
        results.into_iter().collect()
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
        let is = |flags: &Option<BooleanArray>| flags.as_ref().is_some_and(|flags| flags.value(at));
        Reply {
            index: self.first + at,
            text: self.texts.get(at),
            m,
            bare: is(&self.bare),
            cut: is(&self.cut),
            refused: is(&self.refused),
        }
    }
}
