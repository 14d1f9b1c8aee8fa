//! Rearranging Arrow arrays of any type.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, ArrayRef, DictionaryArray, Int32Array, RunArray, make_array};
use arrow_data::ArrayData;
use arrow_data::transform::MutableArrayData;
use arrow_schema::{DataType, Field};

const EXTENSION: &str = "ARROW:extension:name";
const JSON: &str = "arrow.json";

/// Whether a column of text holds JSON.
pub fn is_json(field: &Field) -> bool {
    field
        .metadata()
        .get(EXTENSION)
        .is_some_and(|name| name == JSON)
}

pub fn json_field(name: &str) -> Field {
    let marks = [(EXTENSION, JSON), ("ARROW:extension:metadata", "")];
    let marks = marks.map(|(key, value)| (key.to_string(), value.to_string()));
    Field::new(name, DataType::Utf8, true).with_metadata(std::collections::HashMap::from(marks))
}

/// Stretches of several arrays, one after another: each is an array's index, a start and an end.
fn gather(all: &[ArrayData], stretches: impl Iterator<Item = (usize, usize, usize)>) -> ArrayRef {
    let mut built = MutableArrayData::new(all.iter().collect(), false, 0);
    for (index, start, end) in stretches {
        let added = built.try_extend(index, start, end);
        added.expect("the size of a piece is limited");
    }
    make_array(built.freeze())
}

/// The values in `rows`. Neighbours are not copied.
pub fn pick(array: &ArrayRef, rows: &[usize]) -> ArrayRef {
    let stretches = rows.chunk_by(|row, next| row + 1 == *next);
    if stretches.clone().nth(1).is_none() {
        return array.slice(rows.first().copied().unwrap_or(0), rows.len());
    }
    let stretches = stretches.map(|rows| (0, rows[0], rows[0] + rows.len()));
    gather(&[array.to_data()], stretches)
}

/// One array of several, of which there is at least one.
pub fn concat(arrays: &[ArrayRef]) -> ArrayRef {
    if let [only] = arrays {
        return only.clone();
    }
    let all: Vec<_> = arrays.iter().map(|array| array.to_data()).collect();
    gather(&all, (0..all.len()).map(|at| (at, 0, all[at].len())))
}

/// Each value for all the rows up to its end, with no copy.
pub fn repeat(values: ArrayRef, ends: &Int32Array) -> ArrayRef {
    if ends
        .values()
        .last()
        .is_none_or(|&rows| rows as usize == ends.len())
    {
        return values;
    }
    Arc::new(RunArray::try_new(ends, &values).expect("each value has a row"))
}

/// The type of an array's values, however they are repeated.
pub fn value_type(array: &ArrayRef) -> DataType {
    let repeated = array.as_run_opt::<Int32Type>();
    repeated.map_or(array, RunArray::values).data_type().clone()
}

/// Undoes [`repeat`]. Text is still not copied, but pointed at.
pub fn spread(array: &ArrayRef) -> ArrayRef {
    let Some(repeated) = array.as_run_opt::<Int32Type>() else {
        return array.clone();
    };
    let (values, mut rows) = (repeated.values(), Vec::with_capacity(array.len()));
    for (run, &end) in repeated.run_ends().values().iter().enumerate() {
        rows.resize(end as usize, run);
    }
    if let Some(numbers) = values.as_primitive_opt::<arrow_array::types::Int64Type>() {
        let number = |&row: &usize| numbers.is_valid(row).then(|| numbers.value(row));
        return Arc::new(rows.iter().map(number).collect::<arrow_array::Int64Array>());
    } else if values.data_type() != &DataType::Utf8 {
        return pick(values, &rows);
    }
    let key = |&row: &usize| values.is_valid(row).then_some(row as i32);
    let keys = rows.iter().map(key).collect::<Int32Array>();
    Arc::new(DictionaryArray::new(keys, values.clone()))
}
