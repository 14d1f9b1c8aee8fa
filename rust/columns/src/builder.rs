//! Building a column of a given shape from tags or JSON values. What does not fit is null.

use std::sync::Arc;

use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{ArrayRef, BooleanArray, ListArray, StructArray, make_array};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer, NullBufferBuilder, OffsetBuffer};
use arrow_data::transform::MutableArrayData;
use arrow_schema::Field;
use rowpack_core::json::{Style, Surrogates, Type, Value};
use rowpack_core::scalars::{self, Kind};
use rowpack_core::{Scalar, Span, entities};

use crate::keys::Keys;
use crate::manner::Manner;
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
    Boolean(BooleanBufferBuilder, NullBufferBuilder),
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
    pub manner: Manner,
    pub scratch: Vec<u8>,
}

impl Decoding {
    pub fn style(&self, without_row: bool) -> Style {
        Style {
            without_row,
            unescape: self.unescape,
            exact: !self.manner.lenient,
        }
    }

    fn decode(&mut self, value: Value, out: &mut Vec<u8>) {
        let content = value.content(Surrogates::Replace, &mut self.scratch);
        entities::decode_span(
            content,
            Span::new(0, content.len()),
            self.manner.lenient,
            out,
        );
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
            Shape::Scalar(Kind::Boolean) => Builder::Boolean(BooleanBufferBuilder::new(0), nulls),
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

    /// Adds a value that is written as text.
    #[inline]
    pub fn push_text(&mut self, text: &[u8], manner: &mut Manner) {
        macro_rules! read {
            ($kind:expr, $variant:path) => {
                match manner.read($kind, text) {
                    Some($variant(value)) => Some(value),
                    _ => None,
                }
            };
        }
        match self {
            Builder::Text(strings) | Builder::Json(strings) => strings.push(Some(text)),
            Builder::Choice(strings, kind) => {
                strings.push(read!(kind, Scalar::Label).map(str::as_bytes))
            }
            Builder::Integer(numbers) => numbers.push(read!(&Kind::Integer, Scalar::Integer)),
            Builder::Float(numbers) => numbers.push(read!(&Kind::Float, Scalar::Float)),
            Builder::Boolean(flags, nulls) => {
                let flag = read!(&Kind::Boolean, Scalar::Boolean);
                flags.append(flag == Some(true));
                nulls.append(flag.is_some());
            }
            Builder::List { .. } => {
                manner.refuse(text, "a list");
                self.push_null();
            }
            Builder::Struct { .. } => {
                manner.refuse(text, "an object");
                self.push_null();
            }
        }
    }

    pub fn push_null(&mut self) {
        match self {
            Builder::Text(strings) | Builder::Json(strings) | Builder::Choice(strings, _) => {
                strings.push_null()
            }
            Builder::Integer(numbers) => numbers.push(None),
            Builder::Float(numbers) => numbers.push(None),
            Builder::Boolean(flags, nulls) => {
                flags.append(false);
                nulls.append_null();
            }
            Builder::List { lengths, nulls, .. } => {
                lengths.push(0);
                nulls.append_null();
            }
            Builder::Struct { nulls, members, .. } => {
                for (_, member) in members {
                    member.push_null();
                }
                nulls.append_null();
            }
        }
    }

    /// Makes nulls of those of its last lines that are `doubted`.
    pub fn erase(&mut self, doubted: &[bool]) {
        let nulls = match self {
            Builder::Text(strings) | Builder::Json(strings) | Builder::Choice(strings, _) => {
                return strings.erase(doubted);
            }
            Builder::Integer(numbers) => &mut numbers.nulls,
            Builder::Float(numbers) => &mut numbers.nulls,
            Builder::Boolean(_, nulls) | Builder::List { nulls, .. } => nulls,
            Builder::Struct { nulls, members, .. } => {
                for (_, member) in members {
                    member.erase(doubted);
                }
                nulls
            }
        };
        let lines = (nulls.len() - doubted.len()..).zip(doubted);
        for (line, _) in lines.filter(|&(_, &is_doubted)| is_doubted) {
            nulls.set_bit(line, false);
        }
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
                if !number.is_finite() {
                    decoding.manner.refuse(value.raw(), "a number");
                }
                numbers.push(number.is_finite().then_some(number));
            }
            (Builder::Integer(numbers), Type::Integer | Type::Float) => {
                let number = scalars::integer(value.raw());
                if number.is_none() {
                    decoding.manner.refuse(value.raw(), "a whole number");
                }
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
                decoding.manner.is_item = !matches!(**elements, Builder::Struct { .. });
                let push = |element| elements.push_json(Some(element), decoding);
                lengths.push(value.children().map(push).count());
                decoding.manner.is_item = false;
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
                for (index, (name, member)) in keys
                    .find(value, decoding.manner.lenient)
                    .iter()
                    .zip(members)
                {
                    std::mem::swap(name, &mut decoding.manner.name);
                    member.push_json(index.map(|index| value.at(index)), decoding);
                    std::mem::swap(name, &mut decoding.manner.name);
                }
                nulls.append_non_null();
            }
            (builder @ Builder::Choice(..), _) if decoding.unescape => {
                let mut text = Vec::new();
                decoding.decode(value, &mut text);
                builder.push_text(&text, &mut decoding.manner);
            }
            (builder, _) => {
                let text = value.content(Surrogates::Replace, &mut decoding.scratch);
                builder.push_text(text, &mut decoding.manner);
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
            Builder::Boolean(flags, nulls) => {
                Arc::new(BooleanArray::new(flags.finish(), nulls.finish()))
            }
            Builder::List {
                lengths,
                nulls,
                elements,
            } => {
                let nulls = nulls.finish();
                let elements = without_erased(elements.finish(pages), lengths, nulls.as_ref());
                let offsets = OffsetBuffer::from_lengths(lengths.drain(..));
                Arc::new(ListArray::new(
                    field("item", &elements),
                    offsets,
                    elements,
                    nulls,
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

/// Empties the lists that were erased, since Parquet cannot hold a null list that has elements.
fn without_erased(
    elements: ArrayRef,
    lengths: &mut [usize],
    nulls: Option<&NullBuffer>,
) -> ArrayRef {
    let is_erased = |(&length, is_valid): (&usize, bool)| length > 0 && !is_valid;
    let Some(nulls) = nulls.filter(|nulls| lengths.iter().zip(*nulls).any(is_erased)) else {
        return elements;
    };
    let (all, mut end) = (elements.to_data(), 0);
    let mut kept = MutableArrayData::new(vec![&all], false, all.len());
    for (length, is_valid) in lengths.iter_mut().zip(nulls) {
        end += *length;
        *length *= usize::from(is_valid);
        kept.try_extend(0, end - *length, end)
            .expect("a part fits where the whole did");
    }
    make_array(kept.freeze())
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
