//! The functions over Arrow columns. They work without the GIL.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use rowpack_columns::{
    DIAGNOSIS, Error, Format, Input, JsonColumns, Options, POSITION, Parsed, Shape, TagColumns,
};
use rowpack_core::Payload;
use rowpack_core::json::Step;
use rowpack_core::numbered::{Marker, Numbering};

use crate::arrow::{Table, import};
use crate::errors::{not_accepted, refused};
use crate::strings::string;
use crate::typed::{TypedTags, plain_kind};

/// A table, and the counts of [`Parsed`]: `suspect`, `problems` and `misfits`.
type Counted = (Table, usize, usize, Vec<usize>);

/// Reads a shape as `rowpack.parsing.schema` writes it.
fn shape(given: &Bound<PyAny>) -> PyResult<Shape> {
    Ok(if given.is_none() {
        Shape::Json
    } else if let Some(kind) = plain_kind(given) {
        Shape::Scalar(kind)
    } else if let Ok(members) = given.cast::<PyDict>() {
        let members = members
            .iter()
            .map(|(name, member)| Ok((name.extract()?, shape(&member)?)));
        Shape::Struct(members.collect::<PyResult<_>>()?)
    } else {
        Shape::List(Box::new(shape(&given.get_item(0)?)?))
    })
}

/// How replies are to be read, and whether to end with a column that marks the suspect rows.
#[pyclass(frozen, module = "rowpack._core")]
pub struct Reading(rowpack_columns::Reading, bool);

#[pymethods]
impl Reading {
    #[new]
    fn new(
        lines: bool,
        marker: Option<&str>,
        row_key: String,
        suspect: bool,
        exact: bool,
        after: Option<String>,
        keeps_first: bool,
    ) -> PyResult<Self> {
        let numbering = match marker.map(Marker::new) {
            Some(Some(marker)) => Some(Numbering::Marker(marker)),
            Some(None) => {
                return Err(refused(
                    "marker must hold {n} once, with words or signs beside it, as in \
                     'For question {n},'.",
                ));
            }
            None => lines.then_some(Numbering::Lines),
        };
        Ok(Reading(
            rowpack_columns::Reading {
                exact,
                numbering,
                row_key,
                after,
                keeps_first,
            },
            suspect,
        ))
    }
}

enum Answers {
    Plain,
    Tags {
        tags: Py<TypedTags>,
        empty_as_null: bool,
    },
    Json(JsonColumns),
}

/// What to take from each answer, and how to read it.
#[pyclass(frozen, module = "rowpack._core")]
pub struct Parser {
    answers: Answers,
    reading: Py<Reading>,
    coerce: bool,
}

impl Parser {
    pub fn reading(&self) -> &rowpack_columns::Reading {
        &self.reading.get().0
    }

    pub fn parse(
        &self,
        input: &Input,
        packed: bool,
        usual_m: Option<usize>,
        threads: usize,
    ) -> Result<Parsed, Error> {
        let Reading(reading, suspect) = self.reading.get();
        let format = match &self.answers {
            Answers::Plain => Format::Plain,
            Answers::Json(wanted) => Format::Json(wanted),
            Answers::Tags {
                tags,
                empty_as_null,
            } => {
                let tags = tags.get();
                Format::Tags(TagColumns {
                    tags: if reading.exact {
                        &tags.list.tags
                    } else {
                        &tags.careful
                    },
                    names: &tags.list.names,
                    lists: &tags.lists,
                    kinds: &tags.kinds,
                    empty_as_null: *empty_as_null,
                })
            }
        };
        let options = Options {
            reading,
            suspect: *suspect,
            packed,
            usual_m,
            coerce: self.coerce,
            threads,
        };
        rowpack_columns::parse(input, &format, options)
    }
}

#[pymethods]
impl Parser {
    #[staticmethod]
    fn plain(reading: Py<Reading>, coerce: bool) -> Self {
        let answers = Answers::Plain;
        Parser {
            answers,
            reading,
            coerce,
        }
    }

    #[staticmethod]
    fn tags(reading: Py<Reading>, coerce: bool, tags: Py<TypedTags>, empty_as_null: bool) -> Self {
        let answers = Answers::Tags {
            tags,
            empty_as_null,
        };
        Parser {
            answers,
            reading,
            coerce,
        }
    }

    #[staticmethod]
    fn json(
        reading: Py<Reading>,
        coerce: bool,
        fields: Vec<(Vec<String>, Bound<PyAny>)>,
        required: Vec<String>,
        unescape: bool,
        scalars: bool,
        value_key: String,
    ) -> PyResult<Self> {
        let steps = |path: Vec<String>| path.into_iter().map(Step::new).collect();
        let fields = fields
            .into_iter()
            .map(|(path, given)| Ok((steps(path), shape(&given)?)));
        let answers = Answers::Json(JsonColumns {
            fields: fields.collect::<PyResult<_>>()?,
            required,
            unescape,
            scalars,
            value_key,
        });
        Ok(Parser {
            answers,
            reading,
            coerce,
        })
    }
}

/// A table of texts, with their `m` as a second column or a number. With neither, they are
/// single answers.
#[pyclass(frozen, module = "rowpack._core")]
pub struct Replies {
    input: Input,
    packed: bool,
    threads: usize,
}

#[pymethods]
impl Replies {
    #[new]
    fn new(table: &Bound<PyAny>, m: Option<usize>, threads: Option<usize>) -> PyResult<Self> {
        let packed = m.is_some() || table.getattr("column_names")?.contains("m")?;
        let batches = import(table)?;
        let input = table
            .py()
            .detach(|| Input::new(&batches, m.unwrap_or(1)))
            .map_err(not_accepted)?;
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Replies {
            input,
            packed,
            threads: threads.unwrap_or_else(cores),
        })
    }

    fn parse(&self, py: Python, parser: &Parser, usual_m: Option<usize>) -> PyResult<Counted> {
        let parsed = py
            .detach(|| parser.parse(&self.input, self.packed, usual_m, self.threads))
            .map_err(not_accepted)?;
        let table = Table::new(parsed.chunks, if self.packed { &POSITION } else { &[] })?;
        Ok((table, parsed.suspect, parsed.problems, parsed.misfits))
    }

    fn diagnose(&self, py: Python, reading: &Reading, json: Option<bool>) -> PyResult<Table> {
        let chunks =
            py.detach(|| rowpack_columns::diagnose(&self.input, &reading.0, json, self.threads));
        Table::new(chunks.map_err(not_accepted)?, &DIAGNOSIS)
    }

    fn highest_numbers(&self, py: Python, reading: &Reading, is_json: bool) -> PyResult<Table> {
        let chunks = py.detach(|| {
            rowpack_columns::highest_numbers(&self.input, &reading.0, is_json, self.threads)
        });
        Table::new(chunks.map_err(not_accepted)?, &[])
    }
}

/// The first column of a table, from which any rows can be packed.
#[pyclass(frozen, module = "rowpack._core")]
pub struct Packer(rowpack_columns::Packer);

#[pymethods]
impl Packer {
    #[new]
    fn new(table: &Bound<PyAny>) -> PyResult<Self> {
        rowpack_columns::Packer::new(&import(table)?)
            .map(Packer)
            .map_err(not_accepted)
    }

    fn pack<'py>(
        &self,
        py: Python<'py>,
        rows: Vec<usize>,
        as_lines: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let push = if as_lines {
            Payload::push_line
        } else {
            Payload::push
        };
        string(
            py,
            self.0.pack(&rows, push).map_err(not_accepted)?.as_bytes(),
        )
    }
}
