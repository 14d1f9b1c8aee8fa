//! Finding a model's quotes in its row.

use pyo3::prelude::*;

/// Where each quote starts and ends in `text`, or `None` for one that is not there.
#[pyfunction]
pub fn find_quotes(py: Python<'_>, text: &str, quotes: Vec<String>) -> Vec<Option<(usize, usize)>> {
    py.detach(|| rowpack_core::quotes::find_quotes(text, &quotes))
        .into_iter()
        .map(|found| found.map(|span| (span.start, span.end)))
        .collect()
}
