//! Choosing a column's type from its values. A type is chosen only if no value loses by it.

use std::collections::HashMap;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use rowpack_core::chars::trim;
use rowpack_core::json::{Surrogates, Tape, Type, Value};
use rowpack_core::scalars::{self, Decimal, Kind};

use crate::builder::{Builder, Decoding, Shape};
use crate::pages::Pages;
use crate::parallel;

/// Values that nest deeper than this, or have more keys in all, stay JSON text.
const MAX_DEPTH: usize = 16;
const MAX_KEYS: usize = 1000;

// The types that a value can be held in, as bits.
const INTEGER: u8 = 1;
const FLOAT: u8 = 2;
const BOOLEAN: u8 = 4;
const TEXT: u8 = 8;
const LIST: u8 = 16;
const STRUCT: u8 = 32;

/// Gives the chunks of a column of tags the type that all their values have.
pub fn tags(chunks: &[ArrayRef], threads: usize) -> Vec<ArrayRef> {
    let mut possible = INTEGER | FLOAT | BOOLEAN;
    let mut all_blank = true;
    for value in chunks.iter().flat_map(values).flatten() {
        let blank = trim(value).is_empty();
        all_blank &= blank;
        possible &= match scalars::boolean(value) {
            Some(_) => BOOLEAN,
            None if blank => INTEGER | FLOAT,
            None => text_types(value),
        };
        if possible == 0 {
            break;
        }
    }
    match scalar_kind(possible) {
        Some(kind) if !all_blank => rebuild(
            chunks,
            &Shape::Scalar(kind),
            threads,
            |builder, (_, decoding), value| match value {
                Some(value) => builder.push_text(value, &mut decoding.manner),
                None => builder.push_null(),
            },
        ),
        _ => chunks.to_vec(),
    }
}

/// Gives the chunks of a column of JSON texts the type that all their values have.
pub fn json(chunks: &[ArrayRef], threads: usize) -> Vec<ArrayRef> {
    let (mut seen, mut tape, mut keys) = (Seen::default(), Tape::default(), 0);
    for text in chunks.iter().flat_map(values).flatten() {
        if let Some(value) = tape.parse(text) {
            seen.add(value, 0, &mut keys);
        }
    }
    let shape = if keys > MAX_KEYS {
        Shape::Json
    } else {
        seen.shape()
    };
    rebuild(
        chunks,
        &shape,
        threads,
        |builder, (tape, decoding), text| match (builder, text.and_then(|text| tape.parse(text))) {
            (builder @ Builder::Boolean(..), Some(value)) => {
                let text = value.content(Surrogates::Replace, &mut decoding.scratch);
                builder.push_text(trim(text), &mut decoding.manner);
            }
            (builder, value) => builder.push_json(value, decoding),
        },
    )
}

fn values(chunk: &ArrayRef) -> impl Iterator<Item = Option<&[u8]>> {
    chunk
        .as_string::<i32>()
        .iter()
        .map(|value| value.map(str::as_bytes))
}

fn rebuild(
    chunks: &[ArrayRef],
    shape: &Shape,
    threads: usize,
    push: impl Fn(&mut Builder, &mut (Tape, Decoding), Option<&[u8]>) + Sync,
) -> Vec<ArrayRef> {
    let bytes = chunks
        .iter()
        .map(|chunk| chunk.get_buffer_memory_size())
        .sum();
    parallel::map(chunks, threads, || {
        let (mut builder, mut buffers, push) = (Builder::new(shape), Default::default(), &push);
        let mut pages = Pages::new(bytes);
        move |chunk: &ArrayRef| {
            values(chunk).for_each(|value| push(&mut builder, &mut buffers, value));
            builder.finish(&mut pages)
        }
    })
}

/// The types of number that a text can be held in. Unlike a JSON number, it may be a name.
fn text_types(text: &[u8]) -> u8 {
    match Decimal::read(text) {
        Some(number) if number.may_be_a_name() => 0,
        _ => number_types(text),
    }
}

fn number_types(text: &[u8]) -> u8 {
    let Some(number) = Decimal::read(text).filter(|number| !number.is_padded()) else {
        return 0;
    };
    let is_integer = number.is_plain_integer() && number.integer().is_some();
    u8::from(is_integer) * INTEGER + u8::from(number.fits_double()) * FLOAT
}

fn scalar_kind(possible: u8) -> Option<Kind> {
    let kinds = [
        (INTEGER, Kind::Integer),
        (FLOAT, Kind::Float),
        (BOOLEAN, Kind::Boolean),
        (TEXT, Kind::Text),
    ];
    kinds
        .into_iter()
        .find(|(bit, _)| possible & bit != 0)
        .map(|(_, kind)| kind)
}

/// What the values at one place in a column have in common.
#[derive(Default)]
struct Seen {
    /// `None` until there is a value that is not null.
    possible: Option<u8>,
    elements: Option<Box<Seen>>,
    members: HashMap<String, (usize, Seen)>,
}

impl Seen {
    fn add(&mut self, value: Value, depth: usize, keys: &mut usize) {
        // At the top, strings may be read as numbers and numbers kept as text. Below, none changes.
        let or_text = if depth == 0 { TEXT } else { 0 };
        let mut scratch = Vec::new();
        let possible = match value.kind() {
            Type::Null => return,
            Type::True | Type::False => BOOLEAN | or_text,
            Type::Integer | Type::Float => number_types(value.raw()) | or_text,
            Type::String | Type::EscapedString if depth > 0 => TEXT,
            Type::String | Type::EscapedString => {
                match trim(value.content(Surrogates::Replace, &mut scratch)) {
                    b"true" | b"false" | b"TRUE" | b"FALSE" => BOOLEAN | TEXT,
                    text => text_types(text) | TEXT,
                }
            }
            _ if depth == MAX_DEPTH || *keys > MAX_KEYS => 0,
            Type::Array => {
                let elements = self.elements.get_or_insert_default();
                value
                    .children()
                    .for_each(|element| elements.add(element, depth + 1, keys));
                LIST
            }
            Type::Object => {
                let mut nameable = true;
                for (key, member) in value.members() {
                    let name = String::from_utf8_lossy(key.content(Surrogates::Keep, &mut scratch));
                    // An Arrow field's name can hold neither a NUL nor half of a surrogate pair.
                    nameable &= !name.contains(['\0', char::REPLACEMENT_CHARACTER]);
                    let (_, seen) = self.members.entry(name.into_owned()).or_insert_with(|| {
                        *keys += 1;
                        (*keys, Seen::default())
                    });
                    seen.add(member, depth + 1, keys);
                }
                u8::from(nameable) * STRUCT
            }
        };
        self.possible = Some(self.possible.unwrap_or(possible) & possible);
    }

    fn shape(self) -> Shape {
        match (self.possible.unwrap_or(TEXT), self.elements) {
            (LIST, Some(elements)) => Shape::List(Box::new(elements.shape())),
            (STRUCT, _) if !self.members.is_empty() => {
                let mut members: Vec<_> = self.members.into_iter().collect();
                members.sort_by_key(|(_, (order, _))| *order);
                Shape::Struct(
                    members
                        .into_iter()
                        .map(|(name, (_, seen))| (name, seen.shape()))
                        .collect(),
                )
            }
            (possible, _) => scalar_kind(possible).map_or(Shape::Json, Shape::Scalar),
        }
    }
}
