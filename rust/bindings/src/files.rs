//! Reading and writing the bytes of JSONL, CSV and Parquet. All of it works without the GIL.

mod answers;
mod planning;
mod reparse;

use std::sync::{Arc, Mutex};

use arrow_array::{ArrayRef, BooleanArray};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use rowpack_columns::Texts;
use rowpack_files::csv::{self, Fault, Ragged};
use rowpack_files::formulas::runs_as_formula;
use rowpack_files::parquet;
use rowpack_files::write::{self, JsonMember};

use crate::arrow::{Table, import};
use crate::errors::{not_accepted, refused};
pub use planning::{FirstRow, ParquetFile};
pub use reparse::{Pass, Reparser};

/// Reads one CSV file from start to end. See `rowpack_files::csv::Layout`.
#[pyclass(module = "rowpack._core")]
pub struct CsvReader(csv::CsvReader);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Layout {
    delimiter: char,
    quotes: bool,
    padded: bool,
    fenced: bool,
    ragged: String,
    lines_above: usize,
    has_header: bool,
    width: usize,
    longest_cell: usize,
    longest_line: usize,
}

impl From<Layout> for csv::Layout {
    fn from(layout: Layout) -> Self {
        csv::Layout {
            delimiter: layout.delimiter,
            quotes: layout.quotes,
            padded: layout.padded,
            fenced: layout.fenced,
            ragged: match layout.ragged.as_str() {
                "keep" => Ragged::Keep,
                "skip" => Ragged::Skip,
                _ => Ragged::Error,
            },
            lines_above: layout.lines_above,
            has_header: layout.has_header,
            width: layout.width,
            longest_cell: layout.longest_cell,
            longest_line: layout.longest_line,
        }
    }
}

/// A row's line, what is wrong with it, and a number that says more.
type Damage = (usize, &'static str, usize);

fn damage(line: usize, fault: Fault) -> Damage {
    match fault {
        Fault::UnclosedQuote { .. } => (line, "unclosed", 0),
        Fault::TextAfterQuote { line: end } => (line, "after quote", end),
        Fault::LongCell { .. } => (line, "long cell", 0),
        Fault::LongLine => (line, "long line", 0),
        Fault::NotUtf8 => (line, "encoding", 0),
        Fault::Width(cells) => (line, "width", cells),
    }
}

#[pymethods]
impl CsvReader {
    #[new]
    fn new(layout: Layout, columns: Vec<usize>) -> PyResult<Self> {
        if columns.iter().any(|&column| column >= layout.width) {
            return Err(refused("The file has no such column."));
        }
        Ok(CsvReader(csv::CsvReader::new(layout.into(), columns)))
    }

    fn feed(&mut self, py: Python, bytes: &[u8]) {
        py.detach(|| self.0.feed(bytes));
    }

    fn take(&mut self, py: Python, most: usize) -> PyResult<Option<(Table, Vec<Damage>)>> {
        let Some(rows) = py.detach(|| self.0.take(most)) else {
            return Ok(None);
        };
        let damage = rows.faults.iter().map(|&(line, fault)| damage(line, fault));
        let table = Table::new(vec![rows.columns], &["entry", "line"])?;
        Ok(Some((table, damage.collect())))
    }

    #[getter]
    fn ragged_rows(&self) -> (usize, usize) {
        self.0.ragged_rows()
    }
}

/// A table of text, whole numbers and booleans as lines of CSV.
#[pyfunction]
pub fn csv_lines<'py>(table: &Bound<'py, PyAny>, delimiter: char) -> PyResult<Bound<'py, PyBytes>> {
    let (py, batches) = (table.py(), import(table)?);
    let lines = py.detach(|| write::csv(&batches, delimiter));
    Ok(PyBytes::new(py, &lines.map_err(not_accepted)?))
}

/// The same as JSON objects, each between `before` and `after`.
#[pyfunction]
pub fn json_lines<'py>(
    table: &Bound<'py, PyAny>,
    members: Vec<(String, bool, bool)>,
    before: &str,
    after: &str,
) -> PyResult<Bound<'py, PyBytes>> {
    let (py, batches) = (table.py(), import(table)?);
    let member = |(name, is_json, optional)| JsonMember {
        name,
        is_json,
        optional,
    };
    let members: Vec<_> = members.into_iter().map(member).collect();
    let lines = py.detach(|| write::json(&batches, &members, before, after));
    Ok(PyBytes::new(py, &lines.map_err(not_accepted)?))
}

/// Which texts of a first column a spreadsheet would run, or None if none.
#[pyfunction]
pub fn formulas(table: &Bound<PyAny>) -> PyResult<Option<Table>> {
    let (py, batches) = (table.py(), import(table)?);
    let columns = batches.iter().map(|batch| Texts::new(batch.column(0)));
    let columns: Vec<_> = columns.collect::<Result<_, _>>().map_err(not_accepted)?;
    let marks = py.detach(|| {
        let cells = columns
            .iter()
            .flat_map(|texts| (0..texts.count()).map(|row| texts.get(row)));
        BooleanArray::from(
            cells
                .map(|cell| cell.is_some_and(runs_as_formula))
                .collect::<Vec<_>>(),
        )
    });
    let has_any = marks.true_count() > 0;
    has_any
        .then(|| Table::new(vec![vec![Arc::new(marks) as ArrayRef]], &[]))
        .transpose()
}

/// Turns tables of flat columns into the bytes of one Parquet file.
#[pyclass(module = "rowpack._core")]
pub struct ParquetWriter(Mutex<parquet::ParquetWriter>);

#[pymethods]
impl ParquetWriter {
    /// `like` is a table with a row of the right names and types.
    #[new]
    fn new(like: &Bound<PyAny>, arrow_schema: String) -> PyResult<Self> {
        let schema = import(like)?
            .pop()
            .ok_or_else(|| refused("The table has no row."))?
            .schema();
        let file = parquet::FileWriter::new(&schema, Some(arrow_schema)).map_err(refused)?;
        let writer = parquet::ParquetWriter::new(file);
        Ok(ParquetWriter(Mutex::new(writer)))
    }

    fn write<'py>(&mut self, table: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
        let (py, batches, writer) = (
            table.py(),
            import(table)?,
            self.0.get_mut().map_err(refused)?,
        );
        let parts: Result<Vec<_>, _> =
            py.detach(|| batches.iter().map(|batch| writer.write(batch)).collect());
        Ok(PyBytes::new(py, &parts.map_err(refused)?.concat().concat()))
    }

    fn finish<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let writer = self.0.get_mut().map_err(refused)?;
        Ok(PyBytes::new(
            py,
            &py.detach(|| writer.finish()).map_err(refused)?.concat(),
        ))
    }
}
