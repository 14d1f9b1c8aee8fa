//! Making Python objects from parsed text.

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList};
use rowpack_core::json::{Items, Surrogates, Type, Value};
use rowpack_core::{Field, Span, entities, scalars};

use crate::arguments::Text;
use crate::strings::{Object, RecentStrings, string, substring};

/// `dict[key] = value`, without the conversions of `set_item`.
#[inline(always)]
fn set(dict: &Bound<PyAny>, key: &Bound<PyAny>, value: &Bound<PyAny>) -> PyResult<()> {
    // SAFETY: all three are live objects, and the call checks that the first is a dictionary.
    match unsafe { ffi::PyDict_SetItem(dict.as_ptr(), key.as_ptr(), value.as_ptr()) } {
        0 => Ok(()),
        _ => Err(PyErr::fetch(dict.py())),
    }
}

/// A list with `None` for each empty slot.
#[inline]
pub fn slot_list<'py, T>(
    py: Python<'py>,
    slots: impl ExactSizeIterator<Item = Option<T>>,
    mut make: impl FnMut(T) -> Object<'py>,
) -> PyResult<Bound<'py, PyList>> {
    // The list is made last: a collection may start at any step, and must not meet it half filled.
    let mut made = Vec::with_capacity(slots.len());
    for slot in slots {
        made.push(match slot {
            Some(slot) => make(slot)?,
            None => py.None().into_bound(py),
        });
    }
    PyList::new(py, made)
}

/// Makes the dictionaries and values of parsed replies.
#[derive(Default)]
pub struct ObjectBuilder {
    recent: RecentStrings,
    scratch: Vec<u8>,
}

impl ObjectBuilder {
    /// The fields that were found, by name; or `None` if none was.
    #[inline(always)]
    pub fn fields<'py, K>(
        &mut self,
        py: Python<'py>,
        text: &Text,
        source: &[u8],
        keys: &[Py<K>],
        fields: &[Field],
    ) -> Object<'py> {
        if fields.iter().all(|field| matches!(field, Field::Missing)) {
            return Ok(py.None().into_bound(py));
        }
        let dict = PyDict::new(py);
        for (key, &field) in keys.iter().zip(fields) {
            let value = match field {
                Field::Missing => continue,
                Field::Plain(span) => self.recent.get(py, text, source, span)?,
                Field::Encoded(span) | Field::Unclear(span) => {
                    self.unescaped(py, text, source, span)?
                }
            };
            set(&dict, key.bind(py).as_any(), &value)?;
        }
        Ok(dict.into_any())
    }

    #[inline]
    fn unescaped<'py>(
        &mut self,
        py: Python<'py>,
        text: &Text,
        source: &[u8],
        span: Span,
    ) -> Object<'py> {
        self.scratch.clear();
        if !text.is_narrowed || span.of(source).is_ascii() {
            entities::unescape_span(source, span, &mut self.scratch);
        } else {
            let value = substring(py, text, source, span)?;
            entities::unescape(&Text::reply(&value)?.bytes, &mut self.scratch);
        }
        string(py, &self.scratch)
    }

    /// Each item as a dictionary without its `row`, and `None` for each that is missing.
    pub fn items<'py>(
        &mut self,
        py: Python<'py>,
        text: &Text,
        items: Items,
    ) -> PyResult<Bound<'py, PyList>> {
        let mut slots = Vec::with_capacity(items.iter().len());
        for run in items.runs() {
            let before = slots.len();
            let Some(first) = run.first() else {
                slots.resize(before + run.count(), py.None().into_bound(py));
                continue;
            };
            slots.extend((0..run.count()).map(|_| PyDict::new(py).into_any()));
            for (key, part) in first.members().filter(|(key, _)| !key.is(b"row")) {
                let key = self.value(py, text, key)?;
                for (dict, value) in slots[before..].iter().zip(run.same_member(part)) {
                    set(dict, &key, &self.value(py, text, value)?)?;
                }
            }
        }
        PyList::new(py, slots)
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
            Type::Object => {
                let dict = PyDict::new(py);
                for (key, member) in value.members() {
                    dict.set_item(self.value(py, text, key)?, self.value(py, text, member)?)?;
                }
                dict.into_any()
            }
        })
    }
}
