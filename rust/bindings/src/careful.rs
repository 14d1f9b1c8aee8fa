//! Reading one reply as a run does.

use std::borrow::Cow;

use pyo3::prelude::*;
use pyo3::types::PyList;
use rowpack_core::fields::{self, Head};
use rowpack_core::json::{Extracted, ItemRule, Style, Tape, Value};
use rowpack_core::numbered::{Numbering, Sequel, preamble};
use rowpack_core::{Faults, RowState, entities};

use crate::arguments::{Text, row_count};
use crate::objects::slot_list;
use crate::strings::{Object, string, substring};
use crate::texts::rewrite;
use crate::typed::ValueReader;
use crate::workspace::Workspace;

/// How much of a text a message shows before a fault.
const SHOWN: usize = 40;

/// The slots of a packed reply, and what was wrong with it.
#[pyclass(frozen, module = "rowpack._core")]
pub struct Scan {
    #[pyo3(get)]
    slots: Py<PyList>,
    /// For each slot whose JSON is damaged, the text before the fault.
    #[pyo3(get)]
    damage: Vec<(usize, String)>,
    /// The slots whose answers run on to a line with no number.
    #[pyo3(get)]
    run_on: Vec<usize>,
    /// The slot that a blank line and prose follow, which free text might go on into.
    #[pyo3(get)]
    before_prose: Option<usize>,
    faults: Faults,
    states: Vec<RowState>,
}

impl Scan {
    fn new(slots: Bound<PyList>, faults: Faults, states: Vec<RowState>) -> Self {
        Scan {
            slots: slots.unbind(),
            damage: Vec::new(),
            run_on: Vec::new(),
            before_prose: None,
            faults,
            states,
        }
    }
}

#[pymethods]
impl Scan {
    /// The names of its faults.
    #[getter]
    fn faults(&self) -> Vec<&'static str> {
        let faults = self.faults;
        let pairs = [
            ("stray", faults.stray),
            ("conflict", faults.conflict),
            ("stray_line", faults.stray_line),
            ("nesting", faults.nesting),
            ("cut", faults.cut),
            ("damaged", faults.damaged),
            ("ended", faults.ended),
        ]
        .into_iter();
        pairs.filter(|(_, is)| *is).map(|(name, _)| name).collect()
    }

    /// What the reply does that suggests its numbers have slipped, and how many of its first rows
    /// that puts in doubt. `answers` has each row's answer, or None where it has none that fits.
    #[pyo3(signature = (is_cut, answers, trusts_blanks = false))]
    fn doubt(
        &self,
        is_cut: bool,
        answers: Vec<Bound<PyAny>>,
        trusts_blanks: bool,
    ) -> Option<(&'static str, usize)> {
        let state = |(&state, answer): (&RowState, &Bound<PyAny>)| match state {
            RowState::Sound if answer.is_none() => RowState::Misfit,
            _ => state,
        };
        let states: Vec<_> = self.states.iter().zip(&answers).map(state).collect();
        let is_blank = |row: usize| {
            !trusts_blanks
                && Text::reply(&answers[row])
                    .is_ok_and(|text| rowpack_core::says_nothing(&text.bytes))
        };
        let doubt = self.faults.doubt(&states, is_cut, is_blank)?;
        Some((doubt.describe(), doubt.rows(states.len())))
    }
}

/// `split_rows`, with the reply's faults.
#[pyfunction]
pub fn scan_rows(text: &Bound<PyAny>, m: &Bound<PyAny>) -> PyResult<Scan> {
    let (py, text, m) = (text.py(), Text::reply(text)?, row_count(m)?);
    Workspace::with(text.bytes.len().max(m), |Workspace { rows, .. }| {
        let faults = rows.scan(&text.bytes, m, None);
        let slots = slot_list(py, rows.blocks(), |block| {
            substring(py, &text, &text.bytes, block)
        });
        Ok(Scan::new(slots?, faults, rows.states().collect()))
    })
}

/// What follows each row's number on its line, trimmed, and the reply's faults. `fields` read the
/// parts of an answer, and so tell which other lines could be one. If a head has the `names`
/// in another order, the parts get them.
#[pyfunction]
#[pyo3(signature = (text, m, fields = Vec::new(), names = Vec::new()))]
pub fn scan_lines(
    text: &Bound<PyAny>,
    m: &Bound<PyAny>,
    fields: Vec<Py<ValueReader>>,
    names: Vec<String>,
) -> PyResult<Scan> {
    let (py, text, m) = (text.py(), Text::reply(text)?, row_count(m)?);
    let kinds: Vec<_> = fields.iter().map(|field| &field.get().0).collect();
    let (faults, entries) = Numbering::Lines.scan(&text.bytes, m, &kinds);
    let head = Head::of(preamble(&text.bytes, &entries), &names);
    let slots = slot_list(py, entries.iter().copied(), |entry| {
        match head.naming(entry.answer.of(&text.bytes)) {
            Cow::Borrowed(_) => substring(py, &text, &text.bytes, entry.answer),
            Cow::Owned(named) => string(py, &named),
        }
    });
    let states = entries
        .iter()
        .map(|entry| entry.map_or(RowState::Missing, |_| RowState::Sound));
    let entries = &entries;
    let with = |sequel| {
        (0..m).filter(move |&row| entries[row].is_some_and(|entry| entry.sequel == sequel))
    };
    Ok(Scan {
        run_on: with(Sequel::MoreLines).collect(),
        before_prose: with(Sequel::ClosingProse).next(),
        ..Scan::new(slots?, faults, states.collect())
    })
}

/// The `|`-separated fields of a line as tags, or None if there is not one for each of `names`.
#[pyfunction]
pub fn line_as_tags<'py>(
    slot: &Bound<'py, PyAny>,
    names: Vec<String>,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let mut out = Vec::new();
    let fits = fields::line_as_tags(&Text::reply(slot)?.bytes, &names, &mut out);
    fits.then(|| string(slot.py(), &out)).transpose()
}

/// Each row's item as compact JSON with entities decoded, and the reply's faults.
#[pyfunction]
pub fn scan_results(text: &Bound<PyAny>, m: &Bound<PyAny>) -> PyResult<Scan> {
    let (py, text, m) = (text.py(), Text::reply(text)?, row_count(m)?);
    let style = Style {
        without_row: true,
        unescape: true,
        exact: false,
    };
    Workspace::with(text.bytes.len().max(m), |Workspace { results, .. }| {
        let mut states = Vec::with_capacity(m);
        let (faults, items) =
            results.scan_carefully(&text.bytes, m, ItemRule::default(), &mut states);
        let slots = slot_list(py, items.iter(), |item| json_text(py, item, style))?;
        let own = results
            .damage(&text.bytes)
            .filter(|(id, _)| (1..=m).contains(id));
        Ok(Scan {
            damage: own.map(|(id, before)| (id - 1, shown(before))).collect(),
            ..Scan::new(slots, faults, states)
        })
    })
}

/// The object or array in one answer as compact JSON, or None; whether a second disagrees with
/// it; and if it is damaged, the text before the fault.
#[pyfunction]
pub fn find_json<'py>(
    text: &Bound<'py, PyAny>,
) -> PyResult<(Option<Bound<'py, PyAny>>, bool, Option<String>)> {
    let (py, text) = (text.py(), Text::reply(text)?.bytes);
    let (mut tape, mut scratch) = (Tape::default(), Vec::new());
    let (outcome, value) = tape.extract_carefully(&text, false, &mut scratch);
    let json = value.map(|value| json_text(py, value, Style::default()));
    let damage = match outcome {
        Extracted::Damaged(fault) => Some(shown(&text[..fault])),
        _ => None,
    };
    Ok((json.transpose()?, outcome == Extracted::Unclear, damage))
}

/// `unescape`, and also `&#39;`, `&#x27;` and a text that is one CDATA section.
#[pyfunction]
pub fn decode<'py>(text: &Bound<'py, PyAny>) -> Object<'py> {
    rewrite(text, entities::decode)
}

/// The reply that follows any thinking. A thinking tag that `own` holds is left alone.
#[pyfunction]
#[pyo3(signature = (text, own = ""))]
pub fn without_thinking<'py>(text: &Bound<'py, PyAny>, own: &str) -> Object<'py> {
    let bytes = Text::reply(text)?.bytes;
    match rowpack_core::without_thinking(&bytes, own.as_bytes()) {
        rest if rest.len() == bytes.len() && !rest.is_empty() => Ok(text.clone()),
        rest => string(text.py(), rest),
    }
}

fn shown(before: &[u8]) -> String {
    let end = &before[before.len().saturating_sub(SHOWN)..];
    String::from_utf8_lossy(end)
        .trim_start_matches('\u{FFFD}')
        .into()
}

fn json_text<'py>(py: Python<'py>, value: Value, style: Style) -> Object<'py> {
    let mut out = Vec::with_capacity(value.raw().len());
    value.write(style, &mut out);
    string(py, &out)
}
