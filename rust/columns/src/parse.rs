//! Replies in, columns of answers out.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Int32Array, Int64Array};
use arrow_buffer::BooleanBuffer;
use rowpack_core::PackedRows;
use rowpack_core::scalars::Kind;

use crate::builder::Shape;
use crate::input::{Chunks, Input, PART_BYTES, Reply};
use crate::pages::Pages;
use crate::readers::Reader;
use crate::readers::json::{JsonColumns, JsonReader};
use crate::readers::plain::{PlainReader, PromptReader};
use crate::readers::tags::{TagColumns, TagReader};
use crate::{Error, coerce};

/// The columns that come before the answers of packed replies.
pub const POSITION: [&str; 3] = ["reply", "row", "found"];

/// This much of a part tells how large its columns will be.
const SAMPLE_BYTES: usize = 1 << 17;

/// The format of the answers.
pub enum Format<'a> {
    /// Free text.
    Plain,
    /// No answers, but the rows that requests carry.
    Prompts,
    /// Tags.
    Tags(TagColumns<'a>),
    /// JSON.
    Json(JsonColumns),
}

/// How to run [`parse`].
#[derive(Clone, Copy)]
pub struct Options {
    /// The texts are packed replies. The output then has `m` lines for each, led by [`POSITION`].
    pub packed: bool,
    /// Choose types from the values, for columns of text or of JSON text.
    pub coerce: bool,
    /// The most threads to use.
    pub threads: usize,
}

/// The columns of answers, and what they do not show.
#[derive(Default)]
pub struct Parsed {
    /// The table.
    pub chunks: Chunks,
    /// How many replies a run would not have trusted.
    pub suspect: usize,
    /// For each column of answers, how many values were not of its type.
    pub misfits: Vec<usize>,
}

/// Parses every text of `input`.
pub fn parse(input: &Input, format: &Format, options: Options) -> Result<Parsed, Error> {
    let (mut parsed, untyped) = match format {
        Format::Plain => (read(input, options, 1, PlainReader::default)?, vec![true]),
        Format::Prompts => (read(input, options, 1, PromptReader::default)?, vec![false]),
        Format::Tags(wanted) => {
            let untyped = wanted.kinds.iter().map(|kind| matches!(kind, Kind::Text));
            let parsed = read(input, options, untyped.len(), || TagReader::new(wanted))?;
            (parsed, untyped.collect())
        }
        Format::Json(wanted) => {
            let shapes = || wanted.fields.iter().map(|(_, shape)| shape);
            let width = shapes().map(Shape::width).sum();
            let parsed = read(input, options, width, || JsonReader::new(wanted))?;
            (
                parsed,
                shapes().map(|shape| matches!(shape, Shape::Json)).collect(),
            )
        }
    };
    let coerce = if let Format::Json(_) = format {
        coerce::json
    } else {
        coerce::tags
    };
    let first = if options.packed { POSITION.len() } else { 0 };
    for (index, _) in (first..)
        .zip(untyped)
        .filter(|&(_, untyped)| untyped && options.coerce)
    {
        let chunks = &mut parsed.chunks;
        let column: Vec<_> = chunks.iter().map(|chunk| chunk[index].clone()).collect();
        for (chunk, typed) in chunks.iter_mut().zip(coerce(&column, options.threads)) {
            chunk[index] = typed;
        }
    }
    Ok(parsed)
}

/// How many rows each text carries, if it is a request with row tags.
pub fn count_packed_rows(input: &Input, threads: usize) -> Result<Chunks, Error> {
    input.each_part(threads, || {
        |texts: &mut dyn Iterator<Item = Reply>, _: &mut Pages| {
            let counts = texts.map(|Reply { text, .. }| {
                Some(PackedRows::find(text?).rows.len() as i64).filter(|&count| count > 0)
            });
            vec![Arc::new(Int64Array::from(counts.collect::<Vec<_>>())) as ArrayRef]
        }
    })
}

fn read<R: Reader>(
    input: &Input,
    options: Options,
    width: usize,
    new_reader: impl Fn() -> R + Sync,
) -> Result<Parsed, Error> {
    input.check_room(width)?;
    let parts = input.each_part(options.threads, || {
        let (mut reader, mut positions) = (new_reader(), Positions::default());
        move |replies: &mut dyn Iterator<Item = Reply>, pages: &mut Pages| {
            let (mut suspect, mut size) = (0, 0);
            for Reply {
                index,
                text,
                m,
                bare,
            } in replies
            {
                let text = text.unwrap_or_default();
                if size > 0 && size < SAMPLE_BYTES && size + text.len() >= SAMPLE_BYTES {
                    reader.reserve_times(PART_BYTES / SAMPLE_BYTES);
                }
                size += text.len();
                if !options.packed {
                    reader.read_single(text);
                    continue;
                }
                positions.add(index, m);
                let found = &mut positions.found;
                if bare && m == 1 && !reader.has_rows(text) {
                    found.push(reader.read_single(text));
                    continue;
                }
                let faults = reader.read_packed(text, m, found);
                let doubt = faults.doubt(&found[found.len() - m..], faults.cut);
                suspect += usize::from(doubt.is_some());
            }
            let leading = options.packed.then(|| positions.finish(pages));
            (leading.unwrap_or_default(), reader.finish(pages), suspect)
        }
    })?;
    let mut parsed = Parsed::default();
    for (mut chunk, answers, suspect) in parts {
        parsed.suspect += suspect;
        parsed.misfits.resize(answers.len(), 0);
        for ((column, misfits), total) in answers.into_iter().zip(&mut parsed.misfits) {
            chunk.push(column);
            *total += misfits;
        }
        parsed.chunks.push(chunk);
    }
    Ok(parsed)
}

/// Builds the columns of [`POSITION`].
#[derive(Default)]
struct Positions {
    replies: Vec<i64>,
    rows: Vec<i32>,
    found: Vec<bool>,
}

impl Positions {
    fn add(&mut self, reply: usize, m: usize) {
        self.replies.resize(self.replies.len() + m, reply as i64);
        self.rows.extend(1..m as i32 + 1);
    }

    fn finish(&mut self, pages: &mut Pages) -> Vec<ArrayRef> {
        let found = BooleanBuffer::collect_bool(self.found.len(), |line| self.found[line]);
        self.found.clear();
        vec![
            Arc::new(Int64Array::new(pages.keep(&mut self.replies), None)),
            Arc::new(Int32Array::new(pages.keep(&mut self.rows), None)),
            Arc::new(BooleanArray::new(found, None)),
        ]
    }
}
