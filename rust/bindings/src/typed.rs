//! Tags with types.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyString};
use rowpack_core::RowScanner;
use rowpack_core::scalars::{Choices, Kind};

use crate::arguments::{TagList, Text};
use crate::errors::ArgumentError;
use crate::strings::string;

/// Reads `str`, `int`, `float` or `bool`.
pub fn plain_kind(given: &Bound<PyAny>) -> Option<Kind> {
    let py = given.py();
    let plain = [
        (py.get_type::<PyString>(), Kind::Text),
        (py.get_type::<PyInt>(), Kind::Integer),
        (py.get_type::<PyFloat>(), Kind::Float),
        (py.get_type::<PyBool>(), Kind::Boolean),
    ];
    plain
        .into_iter()
        .find(|(class, _)| class.is(given))
        .map(|(_, kind)| kind)
}

fn kind(name: &Bound<PyAny>, given: &Bound<PyAny>) -> PyResult<Kind> {
    if let Some(kind) = plain_kind(given) {
        return Ok(kind);
    }
    let choices: Vec<String> = given.extract()?;
    Choices::new(choices.clone()).map(Kind::Choice).map_err(|index| {
        ArgumentError::new_err(format!(
            "The choice {:?} of tag '{name}' repeats another. Choices are matched ignoring case, \
             so they must differ by more than that.",
            choices[index]
        ))
    })
}

/// A tag's name, and its value if it has one.
type Misfit<'a> = (&'a Py<PyString>, Option<Py<PyAny>>);

/// A mapping from tag name to type, made ready for the parser.
#[pyclass(frozen, module = "rowpack._core")]
pub struct TypedTags {
    pub list: TagList,
    pub kinds: Vec<Kind>,
}

#[pymethods]
impl TypedTags {
    #[new]
    fn new(kinds: &Bound<PyDict>) -> PyResult<Self> {
        Ok(TypedTags {
            list: TagList::new(kinds)?,
            kinds: kinds
                .iter()
                .map(|(name, given)| kind(&name, &given))
                .collect::<PyResult<_>>()?,
        })
    }

    /// The first tag that is missing or not of its type, and its value.
    fn first_misfit(&self, text: &Bound<PyAny>) -> PyResult<Option<Misfit<'_>>> {
        let (py, text) = (text.py(), Text::reply(text)?);
        let (mut scanner, mut scratch) = (RowScanner::default(), Vec::new());
        let fields = scanner.scan_single(&text.bytes, &self.list.tags);
        for ((name, kind), field) in self.list.keys.iter().zip(&self.kinds).zip(fields) {
            match field.value(&text.bytes, &mut scratch) {
                Some(value) if kind.fits(value) => {}
                Some(value) => return Ok(Some((name, Some(string(py, value)?.unbind())))),
                None => return Ok(Some((name, None))),
            }
        }
        Ok(None)
    }
}
