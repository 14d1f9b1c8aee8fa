//! What Python learns of a file, and what it says of one, for `rowpack.reparsing`.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyIterator};
use rowpack_core::json::Step;
use rowpack_files::parquet::read;
use rowpack_files::reparse::{self, Body, Fed, Feed, Opener, Origin, without_panic};

use super::Layout;
use crate::arrow::import;
use crate::errors::refused;

/// See `rowpack_files::reparse::FirstRow`.
#[pyclass(frozen, get_all, module = "rowpack._core")]
pub struct FirstRow {
    keys: Vec<String>,
    is_reply: bool,
    is_request: bool,
    has_prompt: bool,
}

impl From<reparse::FirstRow> for FirstRow {
    fn from(row: reparse::FirstRow) -> Self {
        FirstRow {
            keys: row.keys,
            is_reply: row.is_reply,
            is_request: row.is_request,
            has_prompt: row.has_prompt,
        }
    }
}

#[pymethods]
impl FirstRow {
    #[new]
    fn new(text: &[u8]) -> PyResult<Self> {
        let row = reparse::FirstRow::new(text).or_else(|| reparse::FirstRow::new(b"{}"));
        row.map(Self::from)
            .ok_or_else(|| refused("It is no object."))
    }

    #[staticmethod]
    fn of_file(path: PathBuf) -> Option<(Self, u64, bool)> {
        reparse::FirstRow::of_file(&path).map(|(row, size, is_line)| (row.into(), size, is_line))
    }
}

/// A local Parquet file whose footer has been read.
#[pyclass(frozen, module = "rowpack._core")]
pub struct ParquetFile(Arc<read::ParquetFile>);

#[pymethods]
impl ParquetFile {
    /// None if it cannot be read here.
    #[staticmethod]
    fn open(path: PathBuf) -> Option<Self> {
        let file = without_panic(|| read::ParquetFile::open(&path)).ok()?;
        Some(ParquetFile(Arc::new(file)))
    }

    fn columns(&self) -> Vec<read::Column> {
        self.0.columns()
    }
}

type Place = (usize, Vec<String>);

/// `rowpack.reparsing.inputs.Source`.
#[derive(FromPyObject)]
pub struct Source<'py> {
    label: String,
    size: u64,
    form: String,
    origin: Bound<'py, PyAny>,
    layout: Bound<'py, PyAny>,
    text: Option<Place>,
    m: Option<Place>,
    id: Option<Place>,
    kept: Vec<Place>,
}

impl Source<'_> {
    pub fn compiled(self) -> PyResult<reparse::Source> {
        let origin = || match self.origin.is_callable() {
            true => Ok(Origin::Caller(opener(self.origin.clone().unbind()))),
            false => self.origin.extract().map(Origin::File),
        };
        let place = |(column, steps): Place| reparse::Place {
            column,
            steps: steps.into_iter().map(Step::new).collect(),
        };
        Ok(reparse::Source {
            body: match self.form.as_str() {
                "lines" => Body::Lines(origin()?),
                "document" => Body::Document(origin()?),
                "csv" => Body::Csv(origin()?, self.layout.extract::<Layout>()?.into()),
                "parquet" => {
                    let file = self.origin.cast::<ParquetFile>()?.get();
                    Body::Parquet(file.0.clone(), self.layout.extract()?)
                }
                _ => Body::Batches(opener(self.origin.clone().unbind())),
            },
            label: self.label,
            size: self.size,
            text: self.text.map(place),
            m: self.m.map(place),
            id: self.id.map(place),
            kept: self.kept.into_iter().map(place).collect(),
        })
    }
}

/// `start` gives an iterator of bytes or tables, each with how much of the file has been read.
fn opener(start: Py<PyAny>) -> Opener {
    Box::new(move || {
        let parts = Python::attach(|py| start.bind(py).call0()?.try_iter().map(Bound::unbind))?;
        let next = move || Python::attach(|py| next_part(parts.bind(py).clone())).transpose();
        Ok(Box::new(std::iter::from_fn(next).map(|part| Ok(part?))) as Feed)
    })
}

fn next_part(mut parts: Bound<PyIterator>) -> PyResult<Option<(Fed, f64)>> {
    let Some(next) = parts.next() else {
        return Ok(None);
    };
    let (part, share): (Bound<PyAny>, f64) = next?.extract()?;
    let fed = match part.cast::<PyBytes>() {
        Ok(bytes) => Fed::Bytes(bytes.as_bytes().into()),
        Err(_) => Fed::Batch(
            import(&part)?
                .pop()
                .ok_or_else(|| refused("It has no rows."))?,
        ),
    };
    Ok(Some((fed, share)))
}
