//! The classes of `rowpack.errors` that bad arguments raise.

use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;

pyo3::import_exception!(rowpack.errors, ArgumentError);
pyo3::import_exception!(rowpack.errors, ArgumentTypeError);

/// An error that says what `given` should have been.
#[cold]
pub fn wrong_type(rule: &str, given: &Bound<PyAny>) -> PyErr {
    match given.get_type().name() {
        Ok(name) => ArgumentTypeError::new_err(format!("{rule}, not {name}.")),
        Err(error) => error,
    }
}

/// An `ArgumentError` in the words of `cause`.
pub fn refused(cause: impl ToString) -> PyErr {
    ArgumentError::new_err(cause.to_string())
}

/// The error for a column that was refused.
pub fn not_accepted(cause: rowpack_columns::Error) -> PyErr {
    match cause {
        rowpack_columns::Error::OutOfMemory(_) => PyMemoryError::new_err(cause.to_string()),
        _ => refused(cause),
    }
}
