//! Replies in, columns of answers out.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Int32Array, Int64Array};
use arrow_buffer::BooleanBuffer;
use rowpack_core::scalars::Kind;

use crate::builder::Shape;
use crate::input::{Input, Reply};
use crate::pages::Pages;
use crate::readers::Reader;
use crate::readers::json::{JsonColumns, JsonReader};
use crate::readers::plain::PlainReader;
use crate::readers::tags::{TagColumns, TagReader};
use crate::{Chunks, coerce, each_part};

/// The columns that come before the answers of packed replies.
pub const POSITION: [&str; 3] = ["reply", "row", "found"];

/// The format of the answers.
pub enum Format<'a> {
    /// Free text.
    Plain,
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

/// Parses every text of `input`.
pub fn parse(input: &Input, format: &Format, options: Options) -> Chunks {
    let (mut chunks, untyped) = match format {
        Format::Plain => (read(input, options, PlainReader::new), vec![true]),
        Format::Tags(wanted) => {
            let untyped = wanted.kinds.iter().map(|kind| matches!(kind, Kind::Text));
            (
                read(input, options, || TagReader::new(wanted)),
                untyped.collect(),
            )
        }
        Format::Json(wanted) => {
            let untyped = wanted
                .fields
                .iter()
                .map(|(_, shape)| matches!(shape, Shape::Json));
            (
                read(input, options, || JsonReader::new(wanted)),
                untyped.collect(),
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
        let column: Vec<_> = chunks.iter().map(|chunk| chunk[index].clone()).collect();
        for (chunk, typed) in chunks.iter_mut().zip(coerce(&column, options.threads)) {
            chunk[index] = typed;
        }
    }
    chunks
}

fn read<R: Reader>(input: &Input, options: Options, new_reader: impl Fn() -> R + Sync) -> Chunks {
    each_part(input, options.threads, || {
        let (mut reader, mut positions) = (new_reader(), Positions::default());
        move |replies: &mut dyn Iterator<Item = Reply>, pages: &mut Pages| {
            if !options.packed {
                replies.for_each(|reply| reader.read_single(reply.text.unwrap_or_default()));
                return reader.finish(pages);
            }
            for Reply { index, text, m } in replies {
                positions.add(index, m);
                reader.read_packed(text.unwrap_or_default(), m, &mut positions.found);
            }
            [positions.finish(pages), reader.finish(pages)].concat()
        }
    })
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
