//! What must be known of the whole input before its first row is written: the types of columns,
//! and the usual `m`. A survey finds them; of just the first block, if a wrong guess can be mended.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int32Array, Int64Array, new_null_array,
};
use arrow_schema::DataType;

use crate::values::Types;

/// The type of a kept column.
#[derive(Clone, Copy, PartialEq)]
pub enum Kept {
    /// Text, which loses nothing.
    Text,
    /// JSON text, for values that are nested or of several kinds.
    Json,
    /// A 32-bit integer.
    Int32,
    /// A 64-bit integer.
    Int64,
    /// A double.
    Double,
    /// A boolean.
    Boolean,
    /// Any other type, which every source gives as it is.
    AsGiven,
}

impl Kept {
    /// A column of the records, as this type.
    pub(super) fn convert(self, column: ArrayRef) -> ArrayRef {
        fn parsed<T: FromStr>(column: &ArrayRef) -> impl Iterator<Item = Option<T>> {
            column
                .as_string::<i32>()
                .iter()
                .map(|text| text?.parse().ok())
        }
        match self {
            Kept::Int32 => Arc::new(parsed::<i32>(&column).collect::<Int32Array>()),
            Kept::Int64 => Arc::new(parsed::<i64>(&column).collect::<Int64Array>()),
            Kept::Double => Arc::new(parsed::<f64>(&column).collect::<Float64Array>()),
            Kept::Boolean => Arc::new(parsed::<bool>(&column).collect::<BooleanArray>()),
            Kept::Text | Kept::Json | Kept::AsGiven => column,
        }
    }
}

/// What some blocks have shown.
#[derive(Clone, Default)]
pub struct Facts {
    /// If the plan recognises replies in a column, its first JSON: a whole "reply", some other
    /// "nested" value, or "text".
    pub first_value: Option<&'static str>,
    pub(super) kept: Vec<Types>,
    /// How many replies had each `m` that was guessed.
    pub(super) guesses: BTreeMap<usize, usize>,
    pub(super) coerced: Vec<Coerced>,
}

impl Facts {
    /// The best type for a kept column's JSON values, if it has had any.
    pub fn kept_type(&self, column: usize) -> Option<&'static str> {
        self.kept.get(column)?.name()
    }

    /// A reply with no rows at all is given 1, so that is never the usual number.
    pub(super) fn usual_m(&self) -> Option<usize> {
        let commonest = self
            .guesses
            .range(2..)
            .min_by_key(|&(m, count)| Reverse((count, m)));
        commonest.map(|(&m, _)| m)
    }

    /// Whether a block with these types leaves every kept column's type as it is.
    pub(super) fn can_hold(&self, types: &[Types]) -> bool {
        types.iter().enumerate().all(|(column, &seen)| {
            let known = self.kept.get(column).copied().unwrap_or(Types::ALL);
            known.and(seen).name() == known.name()
        })
    }

    pub(super) fn add(&mut self, more: Facts) {
        self.first_value = self.first_value.or(more.first_value);
        self.kept
            .resize(more.kept.len().max(self.kept.len()), Types::ALL);
        for (known, seen) in self.kept.iter_mut().zip(more.kept) {
            *known = known.and(seen);
        }
        for (m, count) in more.guesses {
            *self.guesses.entry(m).or_default() += count;
        }
        let columns = more.coerced.len().max(self.coerced.len());
        self.coerced.resize(columns, Coerced::default());
        for (known, seen) in self.coerced.iter_mut().zip(more.coerced) {
            known.types.extend(seen.types);
            known.types.sort();
            known.types.dedup();
            known.is_too_wide |= seen.is_too_wide;
            known.has_blanks |= seen.has_blanks;
        }
    }
}

/// The types that the pieces of one answer column were given, each by its own values.
#[derive(Clone, Default)]
pub struct Coerced {
    types: Vec<DataType>,
    /// It has an integer that a double cannot hold.
    is_too_wide: bool,
    has_blanks: bool,
}

impl Coerced {
    pub fn of(typed: &ArrayRef) -> Self {
        let integers = typed.as_primitive_opt::<Int64Type>();
        let is_wide = |number: i64| number.unsigned_abs() > 1 << 53;
        let says = says_its_type(typed);
        Coerced {
            types: says
                .then(|| typed.data_type().clone())
                .into_iter()
                .collect(),
            is_too_wide: integers.is_some_and(|all| all.iter().flatten().any(is_wide)),
            has_blanks: !says && typed.null_count() < typed.len(),
        }
    }

    /// One piece's answers, read both ways, as the type that holds those of all.
    pub fn settle(&self, plain: ArrayRef, typed: ArrayRef) -> ArrayRef {
        let kind = match &self.types[..] {
            // A blank is a missing number, but not a missing boolean.
            [DataType::Boolean] if self.has_blanks => plain.data_type(),
            [only] => only,
            [DataType::Int64, DataType::Float64] if !self.is_too_wide => &DataType::Float64,
            _ => plain.data_type(),
        };
        match (typed.as_primitive_opt::<Int64Type>(), kind) {
            _ if typed.data_type() == kind => typed,
            _ if plain.data_type() == kind => plain,
            (Some(integers), DataType::Float64) => {
                Arc::new(integers.unary::<_, Float64Type>(|number| number as f64))
            }
            _ => new_null_array(kind, typed.len()),
        }
    }
}

/// False for nothing but nulls and blank texts.
fn says_its_type(column: &ArrayRef) -> bool {
    match column.as_string_opt::<i32>() {
        Some(texts) => texts.iter().flatten().any(|text| !text.trim().is_empty()),
        None => column.null_count() < column.len(),
    }
}
