//! The parsers, as the workers call them. Python is asked only what a schema needs it for.

use std::collections::HashMap;
use std::slice;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use pyo3::prelude::*;
use rowpack_columns::{Input, Parsed, Reading};
use rowpack_core::json::Tape;
use rowpack_files::reparse::{self, Error, Rule};

use crate::arrow::{Table, import};
use crate::columns::Parser;

/// `rowpack.reparsing.answers.answer_plan` says what these are.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Settings {
    parsers: [Py<Parser>; 2],
    packed: bool,
    read: Option<Py<PyAny>>,
    validation: Option<(Py<Parser>, Py<PyAny>, Option<String>)>,
}

pub struct Answers {
    given: Settings,
    rule: Option<Rule>,
}

fn foreign(error: PyErr) -> Error {
    Error::Foreign(Box::new(error))
}

impl Answers {
    pub fn new(given: Settings) -> Self {
        let schema = given
            .validation
            .as_ref()
            .and_then(|(.., schema)| schema.as_deref());
        Answers {
            rule: schema.and_then(Rule::new),
            given,
        }
    }

    pub fn reading(&self) -> Reading {
        self.given.parsers[0].get().reading().clone()
    }
}

impl reparse::Parser for Answers {
    fn parse(
        &self,
        replies: &RecordBatch,
        coerce: bool,
        usual_m: Option<usize>,
    ) -> Result<Parsed, Error> {
        let Some(read) = self.given.read.as_ref().filter(|_| replies.num_rows() > 0) else {
            let input = Input::new(slice::from_ref(replies), 1)?;
            let parser = self.given.parsers[usize::from(coerce)].get();
            return Ok(parser.parse(&input, self.given.packed, usual_m, 1)?);
        };
        let in_python = |py: Python| {
            let result = read
                .bind(py)
                .call1((Table::from(replies.clone()), coerce, usual_m))?;
            let (table, suspect, problems, misfits) =
                result.extract::<(Bound<PyAny>, _, _, _)>()?;
            let chunks = import(&table)?
                .iter()
                .map(|batch| batch.columns().to_vec())
                .collect();
            Ok(Parsed {
                chunks,
                suspect,
                problems,
                misfits,
            })
        };
        Python::attach(in_python).map_err(foreign)
    }

    fn misfits(&self, replies: &RecordBatch) -> Result<Option<ArrayRef>, Error> {
        let Some((parser, judge, _)) = &self.given.validation else {
            return Ok(None);
        };
        let input = Input::new(slice::from_ref(replies), 1)?;
        let chunks = parser.get().parse(&input, false, None, 1)?.chunks;
        let documents = || chunks.iter().flat_map(|chunk| chunk[0].as_string::<i32>());
        let (mut tape, mut verdicts) = (Tape::default(), HashMap::new());
        for text in documents() {
            let value = text.and_then(|text| tape.parse(text.as_bytes()));
            if !value
                .zip(self.rule.as_ref())
                .is_some_and(|(value, rule)| rule.proves(value))
            {
                verdicts.insert(text, None::<String>);
            }
        }
        if !verdicts.is_empty() {
            let ask = |py: Python| {
                verdicts.iter_mut().try_for_each(|(text, verdict)| {
                    *verdict = judge.bind(py).call1((*text,))?.extract()?;
                    Ok(())
                })
            };
            Python::attach(ask).map_err(foreign)?;
        }
        // The first reading of an answer in doubt may fit, and still be no answer.
        let doubts = chunks.iter().flat_map(|chunk| chunk[1].as_string::<i32>());
        let misfits = documents().zip(doubts).map(|(text, doubt)| {
            let misfit = verdicts.get(&text).and_then(Option::as_deref);
            misfit.or(doubt)
        });
        Ok(Some(Arc::new(misfits.collect::<StringArray>())))
    }
}
