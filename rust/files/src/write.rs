//! Writing columns as lines of CSV or JSON. The lines take text, whole numbers and booleans.

use std::io::Write;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, BooleanArray, Int32Array, Int64Array, RecordBatch};
use arrow_schema::DataType;
use rowpack_columns::{Error, Strings, Texts};
use rowpack_core::json::encode;

use crate::formulas::runs_as_formula;

enum Column<'a> {
    Text(Texts),
    Int32(&'a Int32Array),
    Int64(&'a Int64Array),
    Boolean(&'a BooleanArray),
}

impl<'a> Column<'a> {
    fn new(array: &'a ArrayRef) -> Result<Self, Error> {
        Ok(match array.data_type() {
            DataType::Int32 => Column::Int32(array.as_primitive::<Int32Type>()),
            DataType::Int64 => Column::Int64(array.as_primitive::<Int64Type>()),
            DataType::Boolean => Column::Boolean(array.as_boolean()),
            _ => Column::Text(Texts::new(array)?),
        })
    }

    /// The value in `row` as text, unless it is null.
    #[inline(always)]
    fn get<'b>(&'b self, row: usize, digits: &'b mut itoa::Buffer) -> Option<&'b [u8]> {
        let text = match self {
            Column::Text(texts) => return texts.get(row),
            Column::Int32(array) if array.is_valid(row) => digits.format(array.value(row)),
            Column::Int64(array) if array.is_valid(row) => digits.format(array.value(row)),
            Column::Boolean(array) if array.is_valid(row) => {
                ["false", "true"][usize::from(array.value(row))]
            }
            _ => return None,
        };
        Some(text.as_bytes())
    }
}

fn columns(batch: &RecordBatch) -> Result<Vec<Column<'_>>, Error> {
    batch.columns().iter().map(Column::new).collect()
}

/// All of a column's text at once, if that is at hand. One search of it may spare one of each value.
fn all_text(array: &ArrayRef) -> Option<&[u8]> {
    let values = array
        .as_any_dictionary_opt()
        .map_or(array, |dictionary| dictionary.values());
    match values.data_type() {
        DataType::Int32 | DataType::Int64 | DataType::Boolean => Some(b""),
        DataType::Utf8 if values.len() <= array.len() => {
            let texts = values.as_string::<i32>();
            let ends = texts.value_offsets();
            Some(&texts.value_data()[ends[0] as usize..ends[texts.len()] as usize])
        }
        _ => None,
    }
}

fn rough_size(batch: &RecordBatch) -> usize {
    let size = |array: &ArrayRef| all_text(array).map_or(0, <[u8]>::len) + 12 * array.len();
    batch.columns().iter().map(size).sum()
}

/// Whether any byte passes `test`. With no early exit, the compiler makes vector code of it.
#[inline(always)]
fn has(text: &[u8], test: impl Fn(u8) -> bool) -> bool {
    text.iter().fold(false, |found, &byte| found | test(byte))
}

/// Lines of CSV, quoted only where they must be. (Arrow's writer quotes every string.)
pub fn csv(batches: &[RecordBatch], delimiter: char) -> Result<Vec<u8>, Error> {
    let (mut out, mut digits, delimiter) = (Vec::new(), itoa::Buffer::new(), delimiter.to_string());
    let delimiter = delimiter.as_bytes();
    let is_markup = |byte| (byte == b'"') | (byte == b'\n') | (byte == b'\r');
    let needs_quotes = |cell: &[u8]| match *delimiter {
        [only] => has(cell, |byte| is_markup(byte) | (byte == only)),
        _ => has(cell, is_markup) || memchr::memmem::find(cell, delimiter).is_some(),
    };
    for batch in batches {
        let columns = columns(batch)?;
        let is_wordlike = delimiter[0].is_ascii_alphanumeric() || delimiter == b"-";
        let check = |array: &ArrayRef| is_wordlike || all_text(array).is_none_or(needs_quotes);
        let to_check: Vec<_> = batch.columns().iter().map(check).collect();
        out.reserve(rough_size(batch));
        for row in 0..batch.num_rows() {
            for (column, &may_need_quotes) in columns.iter().zip(&to_check) {
                let cell = column.get(row, &mut digits).unwrap_or_default();
                // A blank line would not be read as a row.
                if may_need_quotes && needs_quotes(cell) || cell.is_empty() && columns.len() == 1 {
                    quote(cell, &mut out);
                } else {
                    out.extend_from_slice(cell);
                }
                match *delimiter {
                    [only] => out.push(only),
                    _ => out.extend_from_slice(delimiter),
                }
            }
            out.truncate(out.len() - delimiter.len());
            out.push(b'\n');
        }
    }
    Ok(out)
}

fn quote(mut cell: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    while let Some(at) = memchr::memchr(b'"', cell) {
        out.extend_from_slice(&cell[..=at]);
        out.push(b'"');
        cell = &cell[at + 1..];
    }
    out.extend_from_slice(cell);
    out.push(b'"');
}

/// How a column is written as a member of an object.
pub struct JsonMember {
    /// Its key.
    pub name: String,
    /// Its text is JSON already.
    pub is_json: bool,
    /// It is left out where it is null.
    pub optional: bool,
}

/// A JSON object for each row, between `before` and `after`.
pub fn json(
    batches: &[RecordBatch],
    members: &[JsonMember],
    before: &str,
    after: &str,
) -> Result<Vec<u8>, Error> {
    let (mut out, mut digits) = (Vec::new(), itoa::Buffer::new());
    let key = |member: &JsonMember| {
        let mut key = b", ".to_vec();
        string(member.name.as_bytes(), true, &mut key);
        [&key[..], b": "].concat()
    };
    let keys: Vec<_> = members.iter().map(key).collect();
    for batch in batches {
        let columns = columns(batch)?;
        let check = |array: &ArrayRef| all_text(array).is_none_or(needs_escapes);
        let to_check: Vec<_> = batch.columns().iter().map(check).collect();
        out.reserve(
            rough_size(batch) + batch.num_rows() * keys.iter().map(Vec::len).sum::<usize>(),
        );
        for row in 0..batch.num_rows() {
            out.extend_from_slice(before.as_bytes());
            out.push(b'{');
            let mut comma = ", ".len();
            for (((column, member), key), &check) in
                columns.iter().zip(members).zip(&keys).zip(&to_check)
            {
                let value = column.get(row, &mut digits);
                if value.is_none() && member.optional {
                    continue;
                }
                out.extend_from_slice(&key[std::mem::take(&mut comma)..]);
                match (value, column) {
                    (Some(text), Column::Text(_)) if !member.is_json => {
                        string(text, check, &mut out)
                    }
                    _ => out.extend_from_slice(value.unwrap_or(b"null")),
                }
            }
            out.push(b'}');
            out.extend_from_slice(after.as_bytes());
        }
    }
    Ok(out)
}

fn needs_escapes(text: &[u8]) -> bool {
    has(text, |byte| {
        (byte < 0x20) | (byte == b'"') | (byte == b'\\')
    })
}

#[inline]
fn string(text: &[u8], check: bool, out: &mut Vec<u8>) {
    out.push(b'"');
    if check && needs_escapes(text) {
        encode(text, out);
    } else {
        out.extend_from_slice(text);
    }
    out.push(b'"');
}

/// A double with no more digits than it needs, and no `.0`.
pub fn float_text(number: f64) -> String {
    let mut text = format!("{number:?}");
    text.truncate(text.strip_suffix(".0").unwrap_or(&text).len());
    text
}

/// Doubles, lists and structs as text: JSON, if `as_json` or if they are nested. Nothing for a
/// column that the lines take as it is.
pub fn as_text(array: &ArrayRef, as_json: bool) -> Option<ArrayRef> {
    let floats = array.as_primitive_opt::<Float64Type>();
    if floats.is_none() && !matches!(array.data_type(), DataType::List(_) | DataType::Struct(_)) {
        return None;
    }
    let mut texts = Strings::default();
    for row in 0..array.len() {
        match floats.map(|floats| floats.value(row)) {
            number if array.is_null(row) || number.is_some_and(f64::is_nan) => texts.push_null(),
            Some(number) if !as_json => texts.push(Some(float_text(number).as_bytes())),
            _ => {
                append_json(array, row, &mut texts.bytes);
                texts.end_value();
            }
        }
    }
    Some(texts.into_array())
}

fn append_json(array: &ArrayRef, row: usize, out: &mut Vec<u8>) {
    let separator = |is_first: bool| if is_first { &b""[..] } else { b", " };
    match array.data_type() {
        _ if array.is_null(row) => out.extend(b"null"),
        DataType::Utf8 => string(array.as_string::<i32>().value(row).as_bytes(), true, out),
        DataType::Float64 => match array.as_primitive::<Float64Type>().value(row) {
            number if number.is_finite() => {
                write!(out, "{number:?}").expect("a Vec takes any write")
            }
            _ => out.extend(b"null"),
        },
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            let ends = &lists.value_offsets()[row..];
            out.push(b'[');
            for at in ends[0]..ends[1] {
                out.extend(separator(at == ends[0]));
                append_json(lists.values(), at as usize, out);
            }
            out.push(b']');
        }
        DataType::Struct(fields) => {
            out.push(b'{');
            for (index, (field, member)) in
                fields.iter().zip(array.as_struct().columns()).enumerate()
            {
                out.extend(separator(index == 0));
                string(field.name().as_bytes(), true, out);
                out.extend(b": ");
                append_json(member, row, out);
            }
            out.push(b'}');
        }
        _ => {
            let (column, mut digits) = (Column::new(array).ok(), itoa::Buffer::new());
            let text = column
                .as_ref()
                .and_then(|column| column.get(row, &mut digits));
            out.extend(text.unwrap_or(b"null"));
        }
    }
}

/// A column with a `'` before each cell that a spreadsheet would run, and how many those are.
pub fn guarded(array: &ArrayRef) -> (ArrayRef, usize) {
    let Ok(texts) = Texts::new(array) else {
        return (array.clone(), 0);
    };
    let cells = || (0..texts.count()).map(|row| texts.get(row));
    if !cells().flatten().any(runs_as_formula) {
        return (array.clone(), 0);
    }
    let (mut safe, mut count) = (Strings::default(), 0);
    for cell in cells() {
        if cell.is_some_and(runs_as_formula) {
            safe.bytes.push(b'\'');
            count += 1;
        }
        safe.push(cell);
    }
    (safe.into_array(), count)
}
