//! Reading and writing the bytes of JSONL, CSV and Parquet. All of it works without the GIL.

use std::sync::Mutex;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use rowpack_core::json::Step;
use rowpack_files::csv::{self, Fault, Ragged};
use rowpack_files::lines::{self, Content, Wanted};
use rowpack_files::parquet;
use rowpack_files::write::{self, JsonMember};

use crate::arrow::{Table, import};
use crate::errors::{not_accepted, refused};

/// Takes the same values out of any number of blocks of JSON lines.
#[pyclass(frozen, module = "rowpack._core")]
pub struct LineReader(lines::LineReader);

/// What a block of lines held. See `rowpack_files::lines::Lines`.
#[pyclass(frozen, get_all, module = "rowpack._core")]
pub struct Lines {
    table: Py<Table>,
    lines: usize,
    entries: usize,
    /// The first few lines that were left out: the number, first byte and end of each.
    skipped: Vec<(usize, usize, usize)>,
    types: Vec<Vec<&'static str>>,
}

impl Lines {
    fn new(py: Python, read: lines::Lines) -> PyResult<Self> {
        let skipped = read
            .skipped
            .iter()
            .map(|(line, bytes)| (*line, bytes.start, bytes.end));
        Ok(Lines {
            skipped: skipped.collect(),
            lines: read.lines,
            entries: read.entries,
            types: read.types.iter().map(|types| types.names()).collect(),
            table: Py::new(py, Table::new(vec![read.columns], &read.names)?)?,
        })
    }
}

#[pymethods]
impl LineReader {
    #[new]
    fn new(
        paths: Vec<(Vec<String>, bool)>,
        content: Option<&str>,
        longest: usize,
    ) -> PyResult<Self> {
        let wanted = |(path, as_json): (Vec<String>, bool)| Wanted {
            path: path.into_iter().map(Step::new).collect(),
            as_json,
        };
        let content = match content {
            None => Content::Any,
            Some("replies") => Content::Replies,
            Some("requests") => Content::Requests,
            Some(other) => return Err(refused(format!("Lines cannot hold {other}."))),
        };
        let wanted = paths.into_iter().map(wanted).collect();
        Ok(LineReader(lines::LineReader {
            wanted,
            content,
            longest,
        }))
    }

    fn read(&self, py: Python, block: &[u8]) -> PyResult<Lines> {
        Lines::new(py, py.detach(|| self.0.read(block)))
    }

    fn read_cells(&self, table: &Bound<PyAny>) -> PyResult<Lines> {
        let (py, batches) = (table.py(), import(table)?);
        Lines::new(
            py,
            py.detach(|| self.0.read_cells(&batches))
                .map_err(not_accepted)?,
        )
    }
}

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

/// A row's line, what is wrong with it, and a number that says more.
type Damage = (usize, &'static str, usize);

#[pymethods]
impl CsvReader {
    #[new]
    fn new(layout: Layout, columns: Vec<usize>) -> PyResult<Self> {
        if columns.iter().any(|&column| column >= layout.width) {
            return Err(refused("The file has no such column."));
        }
        let layout = csv::Layout {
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
        };
        Ok(CsvReader(csv::CsvReader::new(layout, columns)))
    }

    fn feed(&mut self, py: Python, bytes: &[u8]) {
        py.detach(|| self.0.feed(bytes));
    }

    fn take(&mut self, py: Python, most: usize) -> PyResult<Option<(Table, Vec<Damage>)>> {
        let Some(rows) = py.detach(|| self.0.take(most)) else {
            return Ok(None);
        };
        let damage = rows.faults.iter().map(|&(line, fault)| match fault {
            Fault::UnclosedQuote => (line, "unclosed", 0),
            Fault::TextAfterQuote { line: end } => (line, "after quote", end),
            Fault::LongCell => (line, "long cell", 0),
            Fault::LongLine => (line, "long line", 0),
            Fault::NotUtf8 => (line, "encoding", 0),
            Fault::Width(cells) => (line, "width", cells),
        });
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

/// The distinct characters that the texts of a first column start with, after any of `skipped`.
#[pyfunction]
pub fn first_characters(table: &Bound<PyAny>, skipped: &str) -> PyResult<String> {
    let (py, batches) = (table.py(), import(table)?);
    py.detach(|| write::first_characters(&batches, skipped))
        .map_err(not_accepted)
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
        let fields = schema.fields().iter();
        let columns: Vec<_> = fields
            .map(|field| (field.name().clone(), field.data_type().clone()))
            .collect();
        let writer = parquet::ParquetWriter::new(&columns, arrow_schema).map_err(refused)?;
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
        Ok(match &parts.map_err(refused)?[..] {
            [only] => PyBytes::new(py, only),
            parts => PyBytes::new(py, &parts.concat()),
        })
    }

    fn finish<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let writer = self.0.get_mut().map_err(refused)?;
        Ok(PyBytes::new(
            py,
            &py.detach(|| writer.finish()).map_err(refused)?,
        ))
    }
}
