//! Building a column of a given shape from tags or JSON values. What does not fit is null.

use std::sync::Arc;

use arrow_array::builder::BooleanBuilder;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{ArrayRef, ListArray, StructArray};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::Field;
use rowpack_core::json::{Style, Surrogates, Type, Value};
use rowpack_core::scalars::{self, Kind};
use rowpack_core::{Found, Scalar, Span, entities};

use crate::keys::Keys;
use crate::numbers::Numbers;
use crate::pages::Pages;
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

impl Shape {
    /// How many arrays get an entry for each line.
    pub(crate) fn width(&self) -> usize {
        match self {
            Shape::Struct(members) => members.iter().map(|(_, member)| member.width()).sum(),
            _ => 1,
        }
    }
}

pub enum Builder {
    Text(Strings),
    Json(Strings),
    Choice(Strings, Kind),
    Integer(Numbers<Int64Type>),
    Float(Numbers<Float64Type>),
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
    /// Read `Positive.` as a label, `Yes` as true and so on.
    pub lenient: bool,
    /// The name of the member being read, which may stand before its value.
    pub name: String,
    pub scratch: Vec<u8>,
    /// Counts the values that were not of their type.
    pub misfits: usize,
}

impl Decoding {
    pub fn style(&self, without_row: bool) -> Style {
        Style {
            without_row,
            unescape: self.unescape,
            exact: !self.lenient,
        }
    }

    fn decode(&mut self, value: Value, out: &mut Vec<u8>) {
        let content = value.content(Surrogates::Replace, &mut self.scratch);
        entities::decode_span(content, Span::new(0, content.len()), self.lenient, out);
    }
}

impl Builder {
    pub fn new(shape: &Shape) -> Self {
        let nulls = NullBufferBuilder::new(0);
        match shape {
            Shape::Scalar(Kind::Text) => Builder::Text(Strings::default()),
            Shape::Scalar(kind @ Kind::Choice(_)) => {
                Builder::Choice(Strings::default(), kind.clone())
            }
            Shape::Scalar(Kind::Integer) => Builder::Integer(Numbers::new()),
            Shape::Scalar(Kind::Float) => Builder::Float(Numbers::new()),
            Shape::Scalar(Kind::Boolean) => Builder::Boolean(BooleanBuilder::with_capacity(0)),
            Shape::Json => Builder::Json(Strings::default()),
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

    /// Adds a value that is written as text, or a null. With the field's `name`, it may have words
    /// around it. Returns whether a value went in that has no other reading.
    #[inline]
    pub fn push_text(&mut self, text: Option<&[u8]>, name: Option<&str>) -> bool {
        #[inline(always)]
        fn read<'a>(kind: &'a Kind, text: Option<&[u8]>, name: Option<&str>) -> Found<'a> {
            match name {
                Some(name) => kind.read(text?, name),
                None => Some((kind.exact(text?)?, true)),
            }
        }
        macro_rules! put {
            ($kind:expr, $variant:path, $push:expr) => {{
                let found = read($kind, text, name);
                $push(match found {
                    Some(($variant(value), _)) => Some(value),
                    _ => None,
                });
                matches!(found, Some((_, true)))
            }};
        }
        match self {
            Builder::Text(strings) | Builder::Json(strings) => {
                strings.push(text);
                text.is_some()
            }
            Builder::Choice(strings, kind) => put!(kind, Scalar::Label, |label: Option<&str>| {
                strings.push(label.map(str::as_bytes))
            }),
            Builder::Integer(all) => put!(&Kind::Integer, Scalar::Integer, |n| all.push(n)),
            Builder::Float(all) => put!(&Kind::Float, Scalar::Float, |n| all.push(n)),
            Builder::Boolean(all) => {
                put!(&Kind::Boolean, Scalar::Boolean, |b| all.append_option(b))
            }
            Builder::List { lengths, nulls, .. } => {
                lengths.push(0);
                nulls.append_null();
                false
            }
            Builder::Struct { nulls, members, .. } => {
                members
                    .iter_mut()
                    .for_each(|(_, member)| member.push_null());
                nulls.append_null();
                false
            }
        }
    }

    #[inline]
    pub fn push_null(&mut self) {
        self.push_text(None, None);
    }

    /// For a list: adds one, whose elements `fill` adds and counts.
    pub fn push_list(&mut self, fill: impl FnOnce(&mut Builder) -> usize) {
        if let Builder::List {
            lengths,
            nulls,
            elements,
        } = self
        {
            lengths.push(fill(elements));
            nulls.append_non_null();
        }
    }

    /// Adds a JSON value, or a null.
    #[inline]
    pub fn push_json(&mut self, value: Option<Value>, decoding: &mut Decoding) {
        match value {
            Some(value) => self.extend_json(value.source(), [value].into_iter(), decoding),
            None => self.push_null(),
        }
    }

    /// Adds JSON values that were parsed from `text`.
    #[inline(always)]
    pub fn extend_json<'a>(
        &mut self,
        text: &[u8],
        values: impl ExactSizeIterator<Item = Value<'a>>,
        decoding: &mut Decoding,
    ) {
        let Builder::Text(strings) = self else {
            return values.for_each(|value| self.push_typed_json(value, decoding));
        };
        let verbatim = !decoding.unescape;
        let plain = |value: Value| (verbatim && value.kind() == Type::String).then(|| value.span());
        strings.extend(text, values, plain, |strings, value| {
            push_as_text(strings, value, decoding)
        });
    }

    fn push_typed_json(&mut self, value: Value, decoding: &mut Decoding) {
        match (self, value.kind()) {
            (builder, Type::Null) => builder.push_null(),
            (Builder::Float(numbers), Type::Integer | Type::Float) => {
                let number = scalars::nearest_double(value.raw());
                decoding.misfits += usize::from(!number.is_finite());
                numbers.push(number.is_finite().then_some(number));
            }
            (Builder::Integer(numbers), Type::Integer | Type::Float) => {
                let number = scalars::integer(value.raw());
                decoding.misfits += usize::from(number.is_none());
                numbers.push(number);
            }
            (Builder::Json(strings), _) => push_as_json(strings, value, decoding),
            (
                Builder::List {
                    lengths,
                    nulls,
                    elements,
                },
                Type::Array,
            ) => {
                let push = |element| elements.push_json(Some(element), decoding);
                lengths.push(value.children().map(push).count());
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
                for (index, (name, member)) in
                    keys.find(value, decoding.lenient).iter().zip(members)
                {
                    std::mem::swap(name, &mut decoding.name);
                    member.push_json(index.map(|index| value.at(index)), decoding);
                    std::mem::swap(name, &mut decoding.name);
                }
                nulls.append_non_null();
            }
            (builder @ Builder::Choice(..), _) if decoding.unescape => {
                let mut text = Vec::new();
                decoding.decode(value, &mut text);
                let name = decoding.lenient.then_some(&*decoding.name);
                decoding.misfits += usize::from(!builder.push_text(Some(&text), name));
            }
            (builder, _) => {
                let text = value.content(Surrogates::Replace, &mut decoding.scratch);
                let name = decoding.lenient.then_some(&*decoding.name);
                decoding.misfits += usize::from(!builder.push_text(Some(text), name));
            }
        }
    }

    pub fn reserve_times(&mut self, times: usize) {
        if let Builder::Text(strings) | Builder::Json(strings) = self {
            strings.reserve_times(times);
        }
    }

    /// The array built so far. The builder starts afresh.
    pub fn finish(&mut self, pages: &mut Pages) -> ArrayRef {
        let field = |name: &str, array: &ArrayRef| {
            Arc::new(Field::new(name, array.data_type().clone(), true))
        };
        match self {
            Builder::Text(strings) | Builder::Json(strings) | Builder::Choice(strings, _) => {
                strings.finish(pages)
            }
            Builder::Integer(numbers) => numbers.finish(pages),
            Builder::Float(numbers) => numbers.finish(pages),
            Builder::Boolean(flags) => Arc::new(flags.finish()),
            Builder::List {
                lengths,
                nulls,
                elements,
            } => {
                let (offsets, elements) = (
                    OffsetBuffer::from_lengths(lengths.drain(..)),
                    elements.finish(pages),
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
                    let array = member.finish(pages);
                    (field(name, &array), array)
                };
                let (fields, arrays): (Vec<_>, Vec<_>) = members.iter_mut().map(finish).unzip();
                Arc::new(StructArray::new(fields.into(), arrays, nulls.finish()))
            }
        }
    }
}

fn push_as_json(strings: &mut Strings, value: Value, decoding: &Decoding) {
    value.write(decoding.style(false), &mut strings.bytes);
    strings.end_value();
}

#[inline(never)]
fn push_as_text(strings: &mut Strings, value: Value, decoding: &mut Decoding) {
    match value.kind() {
        Type::Null => strings.push_null(),
        Type::Array | Type::Object => push_as_json(strings, value, decoding),
        _ if decoding.unescape => {
            decoding.decode(value, &mut strings.bytes);
            strings.end_value();
        }
        _ => strings.push(Some(
            value.content(Surrogates::Replace, &mut decoding.scratch),
        )),
    }
}
