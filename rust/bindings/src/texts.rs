//! The functions that take one text.

use pyo3::prelude::*;
use pyo3::types::PyList;
use rowpack_core::chars::trim;
use rowpack_core::{Payload, RowScanner, after_thinking, entities};

use crate::arguments::{Text, items, row_count};
use crate::objects::slot_list;
use crate::strings::{string, substring};
use crate::workspace::{LARGEST_KEPT, Workspace};

type Any<'py> = Bound<'py, PyAny>;

pub fn rewrite<'py>(text: &Any<'py>, write: fn(&[u8], &mut Vec<u8>)) -> PyResult<Any<'py>> {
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

/// Scans what follows any thinking in `text`, and returns that.
#[inline(always)]
fn scan_reply<'a>(
    rows: &mut RowScanner,
    text: &'a [u8],
    own: &str,
    scan: impl Fn(&mut RowScanner, &[u8]),
) -> &'a [u8] {
    // Scanning first spares a regular reply the search.
    scan(rows, text);
    if rows.was_regular() && trim(text).starts_with(b"<") {
        return text;
    }
    let reply = after_thinking(text, own.as_bytes());
    if reply.len() < text.len() {
        scan(rows, reply);
    }
    reply
}

/// The verbatim content of rows 1 to `m` of a packed reply, with None for each that is missing.
#[pyfunction]
pub fn split_rows<'py>(text: &Any<'py>, m: &Any<'py>) -> PyResult<Bound<'py, PyList>> {
    let (py, text, m) = (text.py(), Text::reply(text)?, row_count(m)?);
    Workspace::with(text.bytes.len().max(m), |Workspace { rows, .. }| {
        let reply = scan_reply(rows, &text.bytes, "", |rows, text| {
            rows.scan(text, m, None);
        });
        slot_list(py, rows.blocks(), |block| {
            substring(py, &text, reply, block)
        })
    })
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
        let reply = match items.is_whole {
            true => &text.bytes,
            false => after_thinking(&text.bytes, b""),
        };
        if reply.len() == text.bytes.len() {
            return workspace.objects.items(py, &text, items);
        }
        let (_, items) = workspace.results.scan(reply, m);
        workspace.objects.items(py, &text, items)
    })
}

/// The trimmed and decoded value of each of `tags` that the text has, or None if it has none.
#[pyfunction]
pub fn parse_tags<'py>(text: &Any<'py>, tags: &Any<'py>) -> PyResult<Any<'py>> {
    let (py, text) = (text.py(), Text::reply(text)?);
    Workspace::with(text.bytes.len(), |workspace| {
        let list = workspace.tag_lists.get(tags)?;
        let reply = scan_reply(&mut workspace.rows, &text.bytes, &list.own, |rows, text| {
            rows.scan_single(text, &list.tags);
        });
        let fields = workspace.rows.single_fields();
        workspace
            .objects
            .fields(py, &text, reply, &list.keys, fields)
    })
}

/// `parse_tags` for each of rows 1 to `m` of a packed reply.
#[pyfunction]
pub fn parse_rowpack_tags<'py>(
    text: &Any<'py>,
    tags: &Any<'py>,
    m: &Any<'py>,
) -> PyResult<Bound<'py, PyList>> {
    let (py, m) = (text.py(), row_count(m)?);
    let parse = |text: &Text, workspace: &mut Workspace, stands: &dyn Fn(bool) -> bool| {
        let list = workspace.tag_lists.get(tags)?;
        let reply = scan_reply(&mut workspace.rows, &text.bytes, &list.own, |rows, text| {
            rows.scan(text, m, Some(&list.tags));
        });
        let is_plain = workspace.rows.was_regular()
            && reply.len() == text.bytes.len()
            && reply.starts_with(b"<row");
        let slots = stands(is_plain).then(|| {
            slot_list(py, workspace.rows.fields(), |fields| {
                workspace
                    .objects
                    .fields(py, text, reply, &list.keys, fields)
            })
        });
        slots.transpose()
    };
    // Python is slow to encode a wide string and to decode its pieces, but quick to slice it.
    if let Some((string, length @ ..LARGEST_KEPT)) = Text::wide(text) {
        let slots = Workspace::with(m, |workspace| {
            let mut narrowed = std::mem::take(&mut workspace.narrowed);
            Text::narrow(string, length, &mut narrowed)?;
            let text = Text {
                bytes: narrowed.bytes().into(),
                aligned: Some(string),
                is_narrowed: true,
            };
            let slots = parse(&text, workspace, &|is_plain| {
                is_plain || narrowed.is_faithful()
            });
            workspace.narrowed = narrowed;
            slots
        });
        if let Some(slots) = slots? {
            return Ok(slots);
        }
    }
    let text = Text::reply(text)?;
    let slots = Workspace::with(text.bytes.len().max(m), |workspace| {
        parse(&text, workspace, &|_| true)
    });
    Ok(slots?.expect("its own bytes always stand"))
}
