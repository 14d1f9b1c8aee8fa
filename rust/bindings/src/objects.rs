//! Making Python objects from parsed text.

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList};
use rowpack_core::json::{Surrogates, Type, Value};
use rowpack_core::{Field, Span, scalars};

use crate::arguments::Text;

type Object<'py> = PyResult<Bound<'py, PyAny>>;

/// A string from UTF-8 that may hold lone surrogates.
#[inline]
pub fn string<'py>(py: Python<'py>, bytes: &[u8]) -> Object<'py> {
    let (start, length) = (bytes.as_ptr().cast(), bytes.len() as isize);
    // SAFETY: the pointer and length are a live slice's, and the call returns a new reference.
    unsafe {
        let made = ffi::PyUnicode_DecodeUTF8(start, length, c"surrogatepass".as_ptr());
        Bound::from_owned_ptr_or_err(py, made)
    }
}

/// The string for `part`, which must be a slice of `text`.
#[inline]
pub fn substring<'py>(py: Python<'py>, text: &Text, part: &[u8]) -> Object<'py> {
    let Some(ascii) = text.ascii else {
        return string(py, part);
    };
    let start = (part.as_ptr().addr() - text.bytes.as_ptr().addr()) as isize;
    // SAFETY: `ascii` is a live string, the call checks the range, and it returns a new reference.
    unsafe {
        let made = ffi::PyUnicode_Substring(ascii.as_ptr(), start, start + part.len() as isize);
        Bound::from_owned_ptr_or_err(py, made)
    }
}

/// A list with `None` for each empty slot.
#[inline]
pub fn slot_list<'py, T>(
    py: Python<'py>,
    slots: impl ExactSizeIterator<Item = Option<T>>,
    mut make: impl FnMut(T) -> Object<'py>,
) -> PyResult<Bound<'py, PyList>> {
    let mut made = Vec::with_capacity(slots.len());
    for slot in slots {
        made.push(slot.map_or_else(|| Ok(py.None().into_bound(py)), &mut make)?);
    }
    PyList::new(py, made)
}

/// Short strings seen lately, by their bytes. Keys and labels recur, and need be made only once.
struct RecentStrings([Option<(u128, Py<PyAny>)>; 256]);

/// Makes the dictionaries and values of parsed replies.
pub struct Maker {
    recent: RecentStrings,
    scratch: Vec<u8>,
}

impl Default for Maker {
    fn default() -> Self {
        Maker {
            recent: RecentStrings([const { None }; 256]),
            scratch: Vec::new(),
        }
    }
}

impl RecentStrings {
    /// The string at `span` of `source`, which must be a slice of `text`.
    #[inline(always)]
    fn get<'py>(&mut self, py: Python<'py>, text: &Text, source: &[u8], span: Span) -> Object<'py> {
        let part = span.of(source);
        let (Some(window), ..16) = (source[span.start()..].first_chunk(), part.len()) else {
            return substring(py, text, part);
        };
        // The string's bytes, then a 1 that tells its length.
        let end = 1u128 << (8 * part.len());
        let key = u128::from_le_bytes(*window) & (end - 1) | end;
        let hash = (key as u64 ^ (key >> 64) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        match &mut self.0[(hash >> 56) as usize] {
            Some((known, made)) if *known == key => Ok(made.bind(py).clone()),
            place => {
                let made = substring(py, text, part)?;
                if let Some((_, old)) = place.replace((key, made.clone().unbind())) {
                    old.drop_ref(py);
                }
                Ok(made)
            }
        }
    }
}

impl Maker {
    /// The fields that were found, by name; or `None` if none was.
    #[inline]
    pub fn fields<'py, K>(
        &mut self,
        py: Python<'py>,
        text: &Text,
        keys: &[Py<K>],
        fields: &[Field],
    ) -> Object<'py> {
        if fields.iter().all(|field| matches!(field, Field::Missing)) {
            return Ok(py.None().into_bound(py));
        }
        let dict = PyDict::new(py);
        for (key, &field) in keys.iter().zip(fields) {
            let value = if let Field::Plain(span) = field {
                self.recent.get(py, text, &text.bytes, span)?
            } else if let Some(decoded) = field.value(&text.bytes, &mut self.scratch) {
                string(py, decoded)?
            } else {
                continue;
            };
            dict.set_item(key.as_any(), value)?;
        }
        Ok(dict.into_any())
    }

    /// A JSON object as a dictionary, less its `row` if it is an item of a packed reply.
    pub fn object<'py>(
        &mut self,
        py: Python<'py>,
        text: &Text,
        object: Value,
        is_item: bool,
    ) -> Object<'py> {
        let dict = PyDict::new(py);
        for (key, value) in object.members() {
            if !(is_item && key.is(b"row")) {
                dict.set_item(self.value(py, text, key)?, self.value(py, text, value)?)?;
            }
        }
        Ok(dict.into_any())
    }

    #[inline(always)]
    fn value<'py>(&mut self, py: Python<'py>, text: &Text, value: Value) -> Object<'py> {
        match value.kind() {
            Type::String => self.recent.get(py, text, value.source(), value.span()),
            _ => self.other_value(py, text, value),
        }
    }

    #[inline(never)]
    fn other_value<'py>(&mut self, py: Python<'py>, text: &Text, value: Value) -> Object<'py> {
        Ok(match value.kind() {
            Type::Null => py.None().into_bound(py),
            Type::True => PyBool::new(py, true).to_owned().into_any(),
            Type::False => PyBool::new(py, false).to_owned().into_any(),
            Type::Integer => match scalars::integer(value.raw()) {
                Some(small) => PyInt::new(py, small).into_any(),
                None => py.get_type::<PyInt>().call1((string(py, value.raw())?,))?,
            },
            Type::Float => PyFloat::new(py, scalars::nearest_double(value.raw())).into_any(),
            Type::String | Type::EscapedString => {
                string(py, value.content(Surrogates::Keep, &mut self.scratch))?
            }
            Type::Array => {
                let list = PyList::empty(py);
                for element in value.children() {
                    list.append(self.value(py, text, element)?)?;
                }
                list.into_any()
            }
            Type::Object => self.object(py, text, value, false)?,
        })
    }
}
