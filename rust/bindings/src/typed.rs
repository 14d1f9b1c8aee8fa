//! Values and tags with types.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use rowpack_core::labels::Choices;
use rowpack_core::scalars::Kind;
use rowpack_core::{Field, RowScanner, Scalar, Span, Tags};

use crate::arguments::{TagList, Text};
use crate::errors::ArgumentError;
use crate::strings::string;

/// Reads `str`, `int`, `float`, `bool` or a tuple of labels.
pub fn plain_kind(given: &Bound<PyAny>) -> Option<Kind> {
    let py = given.py();
    if given.is_instance_of::<PyTuple>() {
        return Some(Kind::Choice(Box::new(Choices::new(given.extract().ok()?))));
    }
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

fn kind(given: &Bound<PyAny>) -> PyResult<Kind> {
    plain_kind(given).ok_or_else(|| ArgumentError::new_err("A label is not valid Unicode."))
}

/// Reads texts as values of one type: `int`, `float`, `bool` or a tuple of labels.
#[pyclass(frozen, module = "rowpack._core")]
pub struct ValueReader(pub Kind);

#[pymethods]
impl ValueReader {
    #[new]
    fn new(given: &Bound<PyAny>) -> PyResult<Self> {
        kind(given).map(ValueReader)
    }

    /// The one value that the text plainly gives to the field `name`, or None.
    #[pyo3(signature = (text, name = "", is_item = false))]
    fn find<'py>(
        &self,
        text: &Bound<'py, PyAny>,
        name: &str,
        is_item: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, bytes) = (text.py(), Text::reply(text)?.bytes);
        match self.0.read_as(&bytes, name, is_item) {
            Some((Scalar::Integer(number), true)) => number.into_bound_py_any(py),
            Some((Scalar::Float(number), true)) => number.into_bound_py_any(py),
            Some((Scalar::Boolean(flag), true)) => flag.into_bound_py_any(py),
            Some((Scalar::Label(label), true)) => label.into_bound_py_any(py),
            _ => Ok(py.None().into_bound(py)),
        }
    }
}

/// A tag's name, its value if it has one, and whether another reading disputes that.
type Misfit<'a> = (&'a Py<PyString>, Option<Py<PyAny>>, bool);

/// A mapping from tag name to type, or to a list of one type, made ready for the parser.
#[pyclass(frozen, module = "rowpack._core")]
pub struct TypedTags {
    pub list: TagList,
    pub careful: Tags,
    pub kinds: Vec<Kind>,
    pub lists: Vec<bool>,
}

#[pymethods]
impl TypedTags {
    #[new]
    fn new(given: &Bound<PyDict>) -> PyResult<Self> {
        let (list, mut kinds, mut lists) = (TagList::new(given)?, Vec::new(), Vec::new());
        for (name, given) in given {
            let is_list = given.is_instance_of::<PyList>();
            let kind = kind(&if is_list { given.get_item(0)? } else { given })?;
            if let Kind::Choice(choices) = &kind
                && let Some(repeat) = choices.repeat()
            {
                return Err(ArgumentError::new_err(format!(
                    "The choice {repeat:?} of tag '{name}' repeats another. Choices are matched \
                     ignoring case, so they must differ by more than that."
                )));
            }
            kinds.push(kind);
            lists.push(is_list);
        }
        let careful = list.tags.clone().careful();
        Ok(TypedTags {
            list,
            careful,
            kinds,
            lists,
        })
    }

    /// The first tag that is missing, unclear or not of its type.
    fn first_misfit(&self, text: &Bound<PyAny>) -> PyResult<Option<Misfit<'_>>> {
        let (py, text) = (text.py(), Text::reply(text)?.bytes);
        let (mut scanner, mut scratch) = (RowScanner::default(), Vec::new());
        let fields = scanner.scan_single(&text, &self.careful);
        for (index, name) in self.list.keys.iter().enumerate() {
            let is_list = self.lists[index] && Field::allow_lists(fields, &text);
            let each = self.careful.each(index, &text, Span::new(0, text.len()));
            let elements = is_list.then_some(each).into_iter().flatten();
            for field in elements.chain((!is_list).then_some(fields[index])) {
                let is_unclear = matches!(field, Field::Unclear(_));
                match field.value(&text, true, &mut scratch) {
                    Some(value)
                        if !is_unclear
                            && self.kinds[index].fits(value, &self.list.names[index], is_list) => {}
                    Some(value) => {
                        return Ok(Some((name, Some(string(py, value)?.unbind()), is_unclear)));
                    }
                    None => return Ok(Some((name, None, false))),
                }
            }
        }
        Ok(None)
    }
}
