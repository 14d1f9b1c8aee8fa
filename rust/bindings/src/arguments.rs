//! Reading and checking arguments.

use std::borrow::Cow;

use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyByteArray, PyBytes, PyFloat, PyFrozenSet, PyList, PySet, PyString, PyTuple,
};
use pyo3::{ffi, intern};
use rowpack_core::{MAX_ROWS, MAX_TAGS, MAX_TEXT_BYTES, Narrowed, Tags, is_tag_name};

use crate::errors::{ArgumentError, wrong_type};

/// A Python string as bytes.
pub struct Text<'a, 'py> {
    pub bytes: Cow<'a, [u8]>,
    /// The string itself, if `bytes` has one byte for each of its characters.
    pub aligned: Option<&'a Bound<'py, PyString>>,
    /// `bytes` is [`Narrowed`], and so does not hold the characters that are not ASCII.
    pub is_narrowed: bool,
}

impl<'a, 'py> Text<'a, 'py> {
    /// Reads a string. `rule` words the error for anything else.
    #[inline]
    pub fn new(text: &'a Bound<'py, PyAny>, rule: &str) -> PyResult<Self> {
        let string = text
            .cast::<PyString>()
            .map_err(|_| wrong_type(rule, text))?;
        let bytes = match string.to_str() {
            Ok(utf8) => Cow::Borrowed(utf8.as_bytes()),
            Err(_) => Cow::Owned(with_surrogates(string)?),
        };
        if bytes.len() > MAX_TEXT_BYTES {
            return Err(ArgumentError::new_err(
                "One text can be at most 1 GiB. Split it.",
            ));
        }
        let is_ascii = string.is_exact_instance_of::<PyString>() && string.len()? == bytes.len();
        Ok(Text {
            bytes,
            aligned: is_ascii.then_some(string),
            is_narrowed: false,
        })
    }

    /// `text` and its length, if it is a string that is not all ASCII.
    #[inline]
    pub fn wide(text: &'a Bound<'py, PyAny>) -> Option<(&'a Bound<'py, PyString>, usize)> {
        let string = text.cast_exact::<PyString>().ok()?;
        let is_ascii = string.call_method0(intern!(text.py(), "isascii")).ok()?;
        (!is_ascii.is_truthy().ok()?).then_some((string, string.len().ok()?))
    }

    /// Copies the `length` characters of `string`, which is far quicker than encoding them.
    #[inline]
    pub fn narrow(string: &Bound<PyString>, length: usize, out: &mut Narrowed) -> PyResult<()> {
        out.fill(length, |points| {
            let (start, room) = (points.as_mut_ptr(), points.len() as isize);
            // SAFETY: `string` is live, and the call writes no more than `room` code points.
            match unsafe { ffi::PyUnicode_AsUCS4(string.as_ptr(), start, room, 0) }.is_null() {
                true => Err(PyErr::fetch(string.py())),
                false => Ok(()),
            }
        })
    }

    /// Reads a reply, where `None`, or what pandas has in its place, is as good as an empty one.
    #[inline]
    pub fn reply(text: &'a Bound<'py, PyAny>) -> PyResult<Self> {
        if !text.is_instance_of::<PyString>() && is_missing(text) {
            return Ok(Text {
                bytes: Cow::Borrowed(b""),
                aligned: None,
                is_narrowed: false,
            });
        }
        Text::new(text, "text must be a string or None")
    }
}

#[cold]
fn is_missing(value: &Bound<PyAny>) -> bool {
    let is_nan = value
        .cast::<PyFloat>()
        .is_ok_and(|number| number.value().is_nan());
    value.is_none() || is_nan || value.get_type().name().is_ok_and(|name| name == "NAType")
}

#[cold]
fn with_surrogates(string: &Bound<PyString>) -> PyResult<Vec<u8>> {
    let str_type = string.py().get_type::<PyString>();
    let encoded = str_type.call_method1("encode", (string, "utf-8", "surrogatepass"))?;
    Ok(encoded.cast::<PyBytes>()?.as_bytes().to_vec())
}

/// Reads `m`, the number of rows that a reply should hold.
#[inline]
#[pyfunction]
pub fn row_count(m: &Bound<PyAny>) -> PyResult<usize> {
    let wrong_kind = || wrong_type("m, the number of rows, must be an integer", m);
    match m.extract::<usize>() {
        _ if m.is_instance_of::<PyBool>() => Err(wrong_kind()),
        Ok(count @ 1..=MAX_ROWS) => Ok(count),
        Err(error) if !error.is_instance_of::<PyOverflowError>(m.py()) => Err(wrong_kind()),
        _ => Err(ArgumentError::new_err(
            "m, the number of rows, must be from 1 to 1,000,000.",
        )),
    }
}

/// The items of a collection. A lone string is refused, since it would be read letter by letter.
pub fn items<'py>(
    collection: &Bound<'py, PyAny>,
    rule: &str,
) -> PyResult<impl Iterator<Item = PyResult<Bound<'py, PyAny>>> + use<'py>> {
    let is_text = collection.is_instance_of::<PyString>()
        || collection.is_instance_of::<PyBytes>()
        || collection.is_instance_of::<PyByteArray>();
    let items = collection.try_iter().ok().filter(|_| !is_text);
    items.ok_or_else(|| wrong_type(rule, collection))
}

/// Checks tag names and drops the repeats.
#[pyfunction]
pub fn tag_names(tags: &Bound<PyAny>) -> PyResult<Vec<String>> {
    let mut names = Vec::new();
    for item in items(tags, "tags must be a list of names, such as ['label']")? {
        let item = item?;
        let name = item
            .cast::<PyString>()
            .map_err(|_| wrong_type("A tag name must be a string", &item))?;
        let Some(name) = name.to_str().ok().filter(|name| is_tag_name(name)) else {
            return Err(ArgumentError::new_err(format!(
                "{} cannot be a tag name. Start with an ASCII letter, and go on with letters, \
                 digits, '_', '.' or '-'.",
                item.repr()?
            )));
        };
        if !names.iter().any(|known| known == name) {
            names.push(name.to_owned());
        }
        if names.len() > MAX_TAGS {
            return Err(ArgumentError::new_err("There can be at most 1,000 tags."));
        }
    }
    if names.is_empty() {
        return Err(ArgumentError::new_err(
            "tags is empty. Name at least one tag.",
        ));
    }
    if tags.is_instance_of::<PySet>() || tags.is_instance_of::<PyFrozenSet>() {
        names.sort(); // A set's own order changes from one process to the next.
    }
    Ok(names)
}

/// Tag names made ready for the parser, and as dictionary keys.
pub struct TagList {
    pub tags: Tags,
    pub keys: Vec<Py<PyString>>,
    pub names: Vec<String>,
    /// The openers, so that a thinking tag among them is left alone.
    pub own: String,
}

impl TagList {
    pub fn new(tags: &Bound<PyAny>) -> PyResult<Self> {
        let names = tag_names(tags)?;
        let keys = names
            .iter()
            .map(|name| PyString::intern(tags.py(), name).unbind())
            .collect();
        Ok(TagList {
            tags: Tags::new(&names),
            keys,
            own: names
                .iter()
                .map(|name| format!("<{}>", name.to_ascii_lowercase()))
                .collect(),
            names,
        })
    }

    /// Whether `tags` is a list or tuple of just these names.
    #[inline]
    pub fn is(&self, tags: &Bound<PyAny>) -> bool {
        let same = |(item, name): (Bound<PyAny>, &String)| {
            item.cast::<PyString>()
                .is_ok_and(|item| item.to_str().is_ok_and(|item| item == name))
        };
        if let Ok(list) = tags.cast_exact::<PyList>() {
            list.len() == self.names.len() && list.iter().zip(&self.names).all(same)
        } else if let Ok(tuple) = tags.cast_exact::<PyTuple>() {
            tuple.len() == self.names.len() && tuple.iter().zip(&self.names).all(same)
        } else {
            false
        }
    }
}
