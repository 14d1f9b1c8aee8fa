//! The functions that take one text.

use pyo3::prelude::*;
use pyo3::types::PyList;
use rowpack_core::json::{Style, Tape, Value};
use rowpack_core::{Faults, Payload, entities};

use crate::arguments::{Text, items, row_count};
use crate::objects::slot_list;
use crate::strings::{string, substring};
use crate::workspace::Workspace;

type Any<'py> = Bound<'py, PyAny>;

fn rewrite<'py>(text: &Any<'py>, write: fn(&[u8], &mut Vec<u8>)) -> PyResult<Any<'py>> {
    let bytes = Text::reply(text)?.bytes;
    let mut out = Vec::with_capacity(bytes.len());
    write(&bytes, &mut out);
    string(text.py(), &out)
}

/// Write `&`, `<` and `>` as entities, so that the text cannot pass for a tag.
#[pyfunction]
pub fn escape<'py>(text: &Any<'py>) -> PyResult<Any<'py>> {
    rewrite(text, entities::escape)
}

/// Decode `&amp;`, `&lt;`, `&gt;`, `&quot;` and `&apos;`, in one pass.
#[pyfunction]
pub fn unescape<'py>(text: &Any<'py>) -> PyResult<Any<'py>> {
    rewrite(text, entities::unescape)
}

/// The encoding of some whole lines of a text file.
#[pyfunction]
pub fn guess_encoding(lines: &[u8]) -> &'static str {
    rowpack_files::guess_encoding(lines)
}

/// Escape each row and wrap it in `<row_1>`, `<row_2>` and so on.
#[pyfunction]
pub fn pack<'py>(rows: &Any<'py>) -> PyResult<Any<'py>> {
    let mut payload = Payload::default();
    for row in items(rows, "rows must be a list of strings")? {
        payload.push(&Text::new(&row?, "Each row must be a string")?.bytes);
    }
    string(rows.py(), payload.as_bytes())
}

/// The verbatim content of rows 1 to `m` of a packed reply, with None for each that is missing.
#[pyfunction]
pub fn split_rows<'py>(text: &Any<'py>, m: &Any<'py>) -> PyResult<Bound<'py, PyList>> {
    Ok(scan_rows(text, m)?.slots.into_bound(text.py()))
}

/// The items for rows 1 to `m` of a packed JSON reply, with None for each that is missing.
///
/// Prose and fences around the JSON are passed over. If the JSON is cut off or has a bad byte,
/// the complete items before that place are kept.
#[pyfunction]
pub fn split_results<'py>(text: &Any<'py>, m: &Any<'py>) -> PyResult<Bound<'py, PyList>> {
    let (py, text, m) = (text.py(), Text::reply(text)?, row_count(m)?);
    Workspace::with(text.bytes.len().max(m), |workspace| {
        let (_, items) = workspace.results.scan(&text.bytes, m);
        workspace.objects.items(py, &text, items)
    })
}

/// The trimmed and decoded value of each of `tags` that the text has, or None if it has none.
#[pyfunction]
pub fn parse_tags<'py>(text: &Any<'py>, tags: &Any<'py>) -> PyResult<Any<'py>> {
    let (py, text) = (text.py(), Text::reply(text)?);
    Workspace::with(text.bytes.len(), |workspace| {
        let list = workspace.tag_lists.get(tags)?;
        let fields = workspace.rows.scan_single(&text.bytes, &list.tags);
        workspace.objects.fields(py, &text, &list.keys, fields)
    })
}

/// `parse_tags` for each of rows 1 to `m` of a packed reply.
#[pyfunction]
pub fn parse_rowpack_tags<'py>(
    text: &Any<'py>,
    tags: &Any<'py>,
    m: &Any<'py>,
) -> PyResult<Bound<'py, PyList>> {
    let (py, text, m) = (text.py(), Text::reply(text)?, row_count(m)?);
    Workspace::with(text.bytes.len().max(m), |workspace| {
        let list = workspace.tag_lists.get(tags)?;
        workspace.rows.scan(&text.bytes, m, Some(&list.tags));
        slot_list(py, workspace.rows.fields(), |fields| {
            workspace.objects.fields(py, &text, &list.keys, fields)
        })
    })
}

/// The slots of a packed reply, and what was wrong with it.
#[pyclass(frozen, get_all, module = "rowpack._core")]
pub struct Scan {
    slots: Py<PyList>,
    stray: bool,
    conflict: bool,
    nesting: bool,
    cut: bool,
    damaged: bool,
}

impl Scan {
    fn new(slots: Bound<PyList>, faults: Faults) -> Self {
        let Faults {
            stray,
            conflict,
            nesting,
            cut,
            damaged,
        } = faults;
        Scan {
            slots: slots.unbind(),
            stray,
            conflict,
            nesting,
            cut,
            damaged,
        }
    }
}

#[pymethods]
impl Scan {
    /// What the reply does that suggests its numbers have slipped, if anything.
    fn doubt(&self, py: Python, is_cut: bool) -> Option<&'static str> {
        let found: Vec<_> = self
            .slots
            .bind(py)
            .iter()
            .map(|slot| !slot.is_none())
            .collect();
        let faults = Faults {
            stray: self.stray,
            conflict: self.conflict,
            nesting: self.nesting,
            cut: self.cut,
            damaged: self.damaged,
        };
        faults.doubt(&found, is_cut).map(|doubt| doubt.describe())
    }
}

/// `split_rows`, with the reply's faults.
#[pyfunction]
pub fn scan_rows(text: &Any, m: &Any) -> PyResult<Scan> {
    let (py, text, m) = (text.py(), Text::reply(text)?, row_count(m)?);
    Workspace::with(text.bytes.len().max(m), |Workspace { rows, .. }| {
        let faults = rows.scan(&text.bytes, m, None);
        let slots = slot_list(py, rows.blocks(), |block| {
            substring(py, &text, &text.bytes, block)
        });
        Ok(Scan::new(slots?, faults))
    })
}

/// The items of `split_results` as compact JSON with entities decoded, and the reply's faults.
#[pyfunction]
pub fn scan_results(text: &Any, m: &Any) -> PyResult<Scan> {
    let (py, text, m) = (text.py(), Text::reply(text)?, row_count(m)?);
    let style = Style {
        without_row: true,
        unescape: true,
    };
    Workspace::with(text.bytes.len().max(m), |Workspace { results, .. }| {
        let (faults, items) = results.scan(&text.bytes, m);
        Ok(Scan::new(
            slot_list(py, items.iter(), |item| json_text(py, item, style))?,
            faults,
        ))
    })
}

/// The object or array in one answer, as compact JSON, or None.
#[pyfunction]
pub fn extract_json<'py>(text: &Any<'py>) -> PyResult<Option<Any<'py>>> {
    let (py, text, mut tape) = (text.py(), Text::reply(text)?, Tape::default());
    let found = tape.extract(&text.bytes, false);
    found
        .map(|value| json_text(py, value, Style::default()))
        .transpose()
}

fn json_text<'py>(py: Python<'py>, value: Value, style: Style) -> PyResult<Any<'py>> {
    let mut out = Vec::with_capacity(value.raw().len());
    value.write(style, &mut out);
    string(py, &out)
}
