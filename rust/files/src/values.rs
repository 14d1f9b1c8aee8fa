//! Taking a value out of stored JSON as text, and following which types could hold it.

use rowpack_columns::Strings;
use rowpack_core::json::{Step, Surrogates, Type, Value, encode};
use rowpack_core::scalars::Decimal;

/// The column types that hold every value seen so far, with no change to any.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Types(u8);

impl Types {
    const TEXT: u8 = 1;
    const INTEGER: u8 = 2;
    const FLOAT: u8 = 4;
    const BOOLEAN: u8 = 8;
    /// Before any value.
    pub const ALL: Types = Types(15);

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

    /// Those that hold the values of both.
    pub fn and(self, other: Self) -> Self {
        Types(self.0 & other.0)
    }

    /// The best of them by Arrow's name, or `json`. Nothing if there has been no value.
    pub fn name(self) -> Option<&'static str> {
        let names = ["string", "int64", "double", "bool"];
        let best = names.get(self.0.trailing_zeros() as usize);
        (self != Self::ALL).then(|| *best.unwrap_or(&"json"))
    }
}

/// Adds the value at `path` to `column`, or a null. With `as_json`, a string keeps its quotes and
/// escapes; any other value is JSON text either way.
#[inline]
pub fn push_value(
    root: Option<Value>,
    path: &[Step],
    as_json: bool,
    column: &mut Strings,
    types: &mut Types,
) {
    let mut found = false;
    let mut take = |value: Value| {
        found = value.kind() != Type::Null;
        if !found {
            return;
        }
        types.narrow(value);
        match value.kind() {
            Type::Array | Type::Object => write_spaced(value, &mut column.bytes),
            _ if as_json => write_spaced(value, &mut column.bytes),
            _ => value.append_content(&mut column.bytes),
        }
    };
    if let Some(root) = root {
        root.follow(path, &mut take);
    }
    if found {
        column.end_value()
    } else {
        column.push_null()
    }
}

/// Writes standard JSON, spaced and escaped as the rest of rowpack's files have it.
pub(crate) fn write_spaced(value: Value, out: &mut Vec<u8>) {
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
