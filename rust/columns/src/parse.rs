//! Replies in, columns of answers out.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Int32Array, Int64Array};
use rowpack_core::scalars::Kind;

use crate::builder::Shape;
use crate::input::{Input, Reply};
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
        let mut reader = new_reader();
        move |replies: &mut dyn Iterator<Item = Reply>, lines| {
            reader.reserve(lines);
            if options.packed {
                return read_packed(&mut reader, replies, lines);
            }
            replies.for_each(|reply| reader.read_single(reply.text.unwrap_or_default()));
            reader.finish()
        }
    })
}

fn read_packed(
    reader: &mut impl Reader,
    replies: &mut dyn Iterator<Item = Reply>,
    lines: usize,
) -> Vec<ArrayRef> {
    let (mut indexes, mut rows) = (Vec::with_capacity(lines), Vec::with_capacity(lines));
    let mut found = Vec::with_capacity(lines);
    for Reply { index, text, m } in replies {
        indexes.resize(indexes.len() + m, index as i64);
        rows.extend(1..m as i32 + 1);
        reader.read_packed(text.unwrap_or_default(), m, &mut found);
    }
    let mut columns: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from(indexes)),
        Arc::new(Int32Array::from(rows)),
        Arc::new(BooleanArray::from(found)),
    ];
    columns.extend(reader.finish());
    columns
}
