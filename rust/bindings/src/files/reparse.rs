//! The passes of `rowpack_files::reparse`, for `rowpack.reparsing`.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyDict};
use rowpack_files::reparse::{
    Counts, Error, Facts, Goal, Kept, Output, Plan, RequestIndex, Run, Sink, Trouble,
};

use super::answers::{Answers, Settings};
use super::damage;
use super::planning::Source;
use crate::arrow::Table;
use crate::errors::not_accepted;

/// How many replies Python gets to look into.
const SAMPLED: usize = 200;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    answers: Vec<String>,
    problem: String,
    is_json: Option<bool>,
    kept: Vec<String>,
    file_column: Option<String>,
    packed: bool,
    diagnose: bool,
    coerce: bool,
    recognises: bool,
    has_input: bool,
    m: Option<usize>,
    guesses: bool,
    has_bare_requests: bool,
    block_bytes: usize,
    longest: usize,
    threads: usize,
}

/// A plan, from which passes start.
#[pyclass(frozen, module = "rowpack._core")]
pub struct Reparser(Arc<Plan>);

fn kinds(given: Vec<Bound<PyAny>>) -> Vec<Kept> {
    let kind = |given: Bound<PyAny>| match given.extract::<String>().as_deref() {
        Ok("json") => Kept::Json,
        Ok("int32") => Kept::Int32,
        Ok("int64") => Kept::Int64,
        Ok("double") => Kept::Double,
        Ok("bool") => Kept::Boolean,
        Ok(_) => Kept::Text,
        Err(_) => Kept::AsGiven,
    };
    given.into_iter().map(kind).collect()
}

fn facts(survey: Option<&Pass>) -> Facts {
    survey
        .map(|pass| pass.state().facts.clone())
        .unwrap_or_default()
}

/// An error that needs no word of a file.
fn raised(error: Error) -> PyErr {
    match error {
        Error::Refused(cause) => not_accepted(cause),
        Error::Spool(cause) => cause.into(),
        Error::Foreign(cause) => match cause.downcast::<PyErr>() {
            Ok(own) => *own,
            Err(other) => PyRuntimeError::new_err(other.to_string()),
        },
        other => PyRuntimeError::new_err(format!("{other:?}")),
    }
}

impl Reparser {
    fn start(
        &self,
        py: Python,
        sources: Vec<Source>,
        requests: Option<&Pass>,
        goal: Goal,
    ) -> PyResult<Pass> {
        let sources = sources
            .into_iter()
            .map(Source::compiled)
            .collect::<PyResult<_>>()?;
        let index = requests.and_then(|pass| pass.state().index.clone());
        let run = py.detach(|| Run::start(self.0.clone(), sources, index, goal));
        Ok(Pass(Mutex::new(State {
            run: Some(run.map_err(raised)?),
            ..State::default()
        })))
    }
}

#[pymethods]
impl Reparser {
    #[new]
    fn new(plan: &Bound<PyAny>) -> PyResult<Self> {
        let (given, answers): (Options, _) =
            (plan.extract()?, Answers::new(plan.extract::<Settings>()?));
        Ok(Reparser(Arc::new(Plan {
            reading: answers.reading(),
            parser: Box::new(answers),
            is_json: given.is_json,
            answers: given.answers,
            problem: given.problem,
            kept: given.kept,
            file_column: given.file_column,
            packed: given.packed,
            diagnose: given.diagnose,
            coerce: given.coerce,
            recognises: given.recognises,
            has_input: given.has_input,
            m: given.m,
            guesses: given.guesses,
            has_bare_requests: given.has_bare_requests,
            block_bytes: given.block_bytes.max(1),
            longest: given.longest,
            threads: given.threads.max(1),
        })))
    }

    /// The names of the output's columns.
    fn names(&self) -> PyResult<Vec<String>> {
        let schema = self
            .0
            .schema(&vec![Kept::Text; self.0.kept.len()], &Facts::default());
        Ok(schema
            .map_err(raised)?
            .fields()
            .iter()
            .map(|it| it.name().clone())
            .collect())
    }

    /// The output, with no rows.
    fn empty(&self, kept: Vec<Bound<PyAny>>, survey: Option<&Pass>) -> PyResult<Table> {
        let schema = self
            .0
            .schema(&kinds(kept), &facts(survey))
            .map_err(raised)?;
        Ok(RecordBatch::new_empty(Arc::new(schema)).into())
    }

    fn index(&self, py: Python, sources: Vec<Source>, spool: PathBuf) -> PyResult<Pass> {
        self.start(py, sources, None, Goal::Index(RequestIndex::new(&spool)?))
    }

    fn survey(
        &self,
        py: Python,
        sources: Vec<Source>,
        whole: bool,
        requests: Option<&Pass>,
    ) -> PyResult<Pass> {
        self.start(py, sources, requests, Goal::Survey { whole })
    }

    fn write(
        &self,
        py: Python,
        sources: Vec<Source>,
        sink: (String, char, bool),
        kept: Vec<Bound<PyAny>>,
        survey: Option<&Pass>,
        requests: Option<&Pass>,
    ) -> PyResult<Pass> {
        let (format, delimiter, guard) = sink;
        let sink = match format.as_str() {
            "csv" | "tsv" => Sink::Csv { delimiter, guard },
            "jsonl" => Sink::JsonLines,
            "json" => Sink::Json,
            "parquet" => Sink::Parquet,
            _ => Sink::Batches,
        };
        let (kinds, facts) = (kinds(kept), facts(survey));
        self.start(py, sources, requests, Goal::Write { sink, kinds, facts })
    }
}

/// One pass over the files, and once it is closed, what it found.
#[pyclass(frozen, module = "rowpack._core")]
pub struct Pass(Mutex<State>);

#[derive(Default)]
struct State {
    run: Option<Run>,
    counts: Counts,
    facts: Facts,
    index: Option<Arc<RequestIndex>>,
}

impl Pass {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        Python::attach(|py| self.close(py));
    }
}

#[pymethods]
impl Pass {
    /// A list of the next parts of the output, and how much of the input is done. Then None; or, if
    /// a file is at fault: the kind of fault, the file's position, and a detail.
    fn advance<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let next = py.detach(|| match &mut self.state().run {
            Some(run) => Ok(run.advance()?.map(|output| (output, run.counts.done))),
            None => Err(Error::Closed),
        });
        let plainly = |cause: std::io::Error| {
            let words = cause.to_string();
            words
                .split(" (os error")
                .next()
                .unwrap_or_default()
                .to_string()
        };
        match next {
            Ok(None) => Ok(py.None().into_bound(py)),
            Ok(Some((Output::Batch(batch), done))) => {
                (vec![Table::from(batch)], done).into_bound_py_any(py)
            }
            Ok(Some((Output::Bytes(parts), done))) => {
                let parts = parts.into_iter().map(|part| PyBytes::new(py, &part));
                (parts.collect::<Vec<_>>(), done).into_bound_py_any(py)
            }
            Err(Error::Unreadable(at, cause)) => {
                ("unreadable", at, plainly(cause)).into_bound_py_any(py)
            }
            Err(Error::Damaged(at, why)) => ("damaged", at, why).into_bound_py_any(py),
            Err(Error::NotRows(at)) => ("not rows", at, "").into_bound_py_any(py),
            Err(Error::LongLine(at, line)) => ("long line", at, line).into_bound_py_any(py),
            Err(Error::Spool(cause)) => ("spool", 0, plainly(cause)).into_bound_py_any(py),
            Err(Error::GuessedWrong) => ("guessed wrong", 0, "").into_bound_py_any(py),
            Err(other) => Err(raised(other)),
        }
    }

    /// Stops the workers. They may need the GIL to get that far.
    fn close(&self, py: Python) {
        py.detach(|| {
            let mut state = self.state();
            if let Some(mut run) = state.run.take() {
                state.counts = std::mem::take(&mut run.counts);
                state.facts = std::mem::take(&mut run.facts);
                state.index = run.index.take().map(Arc::new);
            }
        });
    }

    /// Lets go of the requests, and of their file.
    fn forget(&self) {
        self.state().index = None;
    }

    fn kept_type(&self, column: usize) -> Option<&'static str> {
        self.state().facts.kept_type(column)
    }

    #[getter]
    fn first_value(&self) -> Option<&'static str> {
        self.state().facts.first_value
    }

    #[getter]
    fn requests(&self) -> usize {
        self.state().index.as_deref().map_or(0, RequestIndex::count)
    }

    fn unmatched(&self) -> PyResult<Vec<(usize, Vec<String>)>> {
        let lists = self
            .state()
            .index
            .as_deref()
            .map(RequestIndex::unmatched)
            .transpose()?;
        Ok(lists
            .into_iter()
            .flatten()
            .map(|ids| (ids.total, ids.first))
            .collect())
    }

    fn counts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let counts = std::mem::take(&mut self.state().counts);
        let totals = [
            ("replies", counts.replies),
            ("rows", counts.rows),
            ("found", counts.found),
            ("written", counts.written),
            ("failed", counts.failed),
            ("without_text", counts.without_text),
            ("cut", counts.cut),
            ("suspect", counts.suspect),
            ("problems", counts.problems),
            ("faulty", counts.faulty),
        ];
        let named = counts.named.iter().map(|skipped| {
            let (kind, cause) = match &skipped.trouble {
                Trouble::Json(line) => ("json", PyBytes::new(py, line).into_any()),
                Trouble::Csv(fault) => {
                    let (_, kind, number) = damage(skipped.line, *fault);
                    ("csv", (kind, number).into_bound_py_any(py)?)
                }
                Trouble::BadCount(text) => ("bad count", text.into_bound_py_any(py)?),
                Trouble::NoRequest => ("no request", py.None().into_bound(py)),
            };
            Ok((skipped.source, skipped.line, kind, cause))
        });
        let sample = counts
            .sample
            .iter()
            .flat_map(|texts| texts.as_string::<i32>());
        let all = PyDict::new(py);
        all.set_item("totals", totals.into_py_dict(py)?)?;
        all.set_item("named", named.collect::<PyResult<Vec<_>>>()?)?;
        all.set_item("sample", sample.flatten().take(SAMPLED).collect::<Vec<_>>())?;
        all.set_item("guessed", counts.guessed)?;
        all.set_item("guarded", counts.guarded)?;
        all.set_item("skipped", counts.skipped)?;
        all.set_item("columns", counts.columns)?;
        all.set_item("first_problem", counts.first_problem)?;
        all.set_item("ragged", counts.ragged)?;
        all.set_item(
            "unrequested",
            (counts.unrequested.total, counts.unrequested.first),
        )?;
        Ok(all)
    }
}
