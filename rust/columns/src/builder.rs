//! Building a column of a given shape from tags or JSON values. What does not fit is null.

use std::sync::Arc;

use arrow_array::builder::{BooleanBuilder, Float64Builder, Int64Builder};
use arrow_array::{ArrayRef, ListArray, StructArray};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::Field;
use rowpack_core::entities;
use rowpack_core::json::{Style, Surrogates, Type, Value};
use rowpack_core::scalars::{self, Choices, Kind};

use crate::keys::Keys;
use crate::strings::Strings;

/// The type of an output column.
#[derive(Clone, Debug)]
pub enum Shape {
    /// Text, a number, a boolean or a choice.
    Scalar(Kind),
    /// Any JSON value, as compact JSON text.
    Json,
    /// A list of one shape.
    List(Box<Shape>),
    /// Named members: at least one.
    Struct(Vec<(String, Shape)>),
}

pub enum Builder {
    Text(Strings),
    Json(Strings),
    Choice(Strings, Choices),
    Integer(Int64Builder),
    Float(Float64Builder),
    Boolean(BooleanBuilder),
    List {
        lengths: Vec<usize>,
        nulls: NullBufferBuilder,
        elements: Box<Builder>,
    },
    Struct {
        keys: Keys,
        nulls: NullBufferBuilder,
        members: Vec<(String, Builder)>,
    },
}

/// What `Builder::push_json` needs beside the value.
#[derive(Default)]
pub struct Decoding {
    /// Decode entities in strings.
    pub unescape: bool,
    pub scratch: Vec<u8>,
}

impl Builder {
    pub fn new(shape: &Shape) -> Self {
        let nulls = NullBufferBuilder::new(0);
        match shape {
            Shape::Scalar(Kind::Text) => Builder::Text(Strings::new()),
            Shape::Scalar(Kind::Choice(choices)) => {
                Builder::Choice(Strings::new(), choices.clone())
            }
            Shape::Scalar(Kind::Integer) => Builder::Integer(Int64Builder::with_capacity(0)),
            Shape::Scalar(Kind::Float) => Builder::Float(Float64Builder::with_capacity(0)),
            Shape::Scalar(Kind::Boolean) => Builder::Boolean(BooleanBuilder::with_capacity(0)),
            Shape::Json => Builder::Json(Strings::new()),
            Shape::List(element) => Builder::List {
                lengths: Vec::new(),
                nulls,
                elements: Box::new(Builder::new(element)),
            },
            Shape::Struct(shapes) => {
                let mut keys = Keys::default();
                let member = |(name, shape): &(String, Shape)| {
                    keys.add(name);
                    (name.clone(), Builder::new(shape))
                };
                let members = shapes.iter().map(member).collect();
                Builder::Struct {
                    keys,
                    nulls,
                    members,
                }
            }
        }
    }

    /// Makes room in an empty builder.
    pub fn reserve(&mut self, values: usize) {
        match self {
            Builder::Text(strings) | Builder::Json(strings) | Builder::Choice(strings, _) => {
                strings.reserve(values)
            }
            Builder::Integer(numbers) => *numbers = Int64Builder::with_capacity(values),
            Builder::Float(numbers) => *numbers = Float64Builder::with_capacity(values),
            Builder::Boolean(_) | Builder::List { .. } | Builder::Struct { .. } => {}
        }
    }

    /// Adds a value that is written as text, or a null.
    #[inline]
    pub fn push_text(&mut self, text: Option<&[u8]>) {
        match self {
            Builder::Text(strings) | Builder::Json(strings) => strings.push(text),
            Builder::Choice(strings, choices) => {
                strings.push(text.and_then(|text| choices.find(text)).map(str::as_bytes));
            }
            Builder::Integer(numbers) => numbers.append_option(text.and_then(scalars::integer)),
            Builder::Float(numbers) => numbers.append_option(text.and_then(scalars::float)),
            Builder::Boolean(flags) => flags.append_option(text.and_then(scalars::boolean)),
            Builder::List { lengths, nulls, .. } => {
                lengths.push(0);
                nulls.append_null();
            }
            Builder::Struct { nulls, members, .. } => {
                members
                    .iter_mut()
                    .for_each(|(_, member)| member.push_text(None));
                nulls.append_null();
            }
        }
    }

    /// Adds a JSON value, or a null.
    #[inline(always)]
    pub fn push_json(&mut self, value: Option<Value>, decoding: &mut Decoding) {
        match (self, value) {
            (Builder::Text(strings), Some(value))
                if value.kind() == Type::String && !decoding.unescape =>
            {
                strings.push_span(value.source(), value.span());
            }
            (builder, Some(value)) if value.kind() != Type::Null => {
                builder.push_other_json(value, decoding)
            }
            (builder, _) => builder.push_text(None),
        }
    }

    fn push_other_json(&mut self, value: Value, decoding: &mut Decoding) {
        let style = Style {
            without_row: false,
            unescape: decoding.unescape,
        };
        match (self, value.kind()) {
            (Builder::Json(strings), _) | (Builder::Text(strings), Type::Array | Type::Object) => {
                value.write(style, &mut strings.bytes);
                strings.end_value();
            }
            (
                Builder::List {
                    lengths,
                    nulls,
                    elements,
                },
                Type::Array,
            ) => {
                lengths.push(
                    value
                        .children()
                        .map(|element| elements.push_json(Some(element), decoding))
                        .count(),
                );
                nulls.append_non_null();
            }
            (
                Builder::Struct {
                    keys,
                    nulls,
                    members,
                },
                Type::Object,
            ) => {
                for (place, (_, member)) in keys.find(value).iter().zip(members) {
                    member.push_json(place.map(|place| value.at(place)), decoding);
                }
                nulls.append_non_null();
            }
            (Builder::Text(strings), _) if decoding.unescape => {
                entities::unescape(
                    value.content(Surrogates::Replace, &mut decoding.scratch),
                    &mut strings.bytes,
                );
                strings.end_value();
            }
            (builder, _) => builder.push_text(Some(
                value.content(Surrogates::Replace, &mut decoding.scratch),
            )),
        }
    }

    /// The array built so far. The builder starts afresh.
    pub fn finish(&mut self) -> ArrayRef {
        let field = |name: &str, array: &ArrayRef| {
            Arc::new(Field::new(name, array.data_type().clone(), true))
        };
        match self {
            Builder::Text(strings) | Builder::Json(strings) | Builder::Choice(strings, _) => {
                strings.finish()
            }
            Builder::Integer(numbers) => Arc::new(numbers.finish()),
            Builder::Float(numbers) => Arc::new(numbers.finish()),
            Builder::Boolean(flags) => Arc::new(flags.finish()),
            Builder::List {
                lengths,
                nulls,
                elements,
            } => {
                let (offsets, elements) = (
                    OffsetBuffer::from_lengths(lengths.drain(..)),
                    elements.finish(),
                );
                Arc::new(ListArray::new(
                    field("item", &elements),
                    offsets,
                    elements,
                    nulls.finish(),
                ))
            }
            Builder::Struct { nulls, members, .. } => {
                let finish = |(name, member): &mut (String, Builder)| {
                    let array = member.finish();
                    (field(name, &array), array)
                };
                let (fields, arrays): (Vec<_>, Vec<_>) = members.iter_mut().map(finish).unzip();
                Arc::new(StructArray::new(fields.into(), arrays, nulls.finish()))
            }
        }
    }
}
