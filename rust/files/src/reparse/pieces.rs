//! How many rows each reply holds, and which replies fit in memory together.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, RecordBatch};
use rowpack_columns::{Input, highest_numbers};
use rowpack_core::MAX_ROWS;
use rowpack_core::numbered::Numbering;

use super::counts::{Skipped, Trouble};
use super::index::{Request, RequestIndex};
use super::records::Records;
use super::{Error, Plan};
use crate::requests::RequestRows;

/// The most in one piece, however few replies that is: rows, values, text with 16 bytes for each
/// row, and what is copied to the rows.
const ROWS: usize = 200_000;
const VALUES: usize = 2_000_000;
const TEXT_BYTES: usize = 2_090_000;
const COPIED_BYTES: usize = 16 << 20;

/// A record with its `m`.
pub struct Reply<'a> {
    pub record: usize,
    pub m: usize,
    pub is_guessed: bool,
    /// It answers a request in which no rows were found.
    pub is_bare: bool,
    /// Its `m` is the number of rows in its request.
    pub has_inputs: bool,
    pub request: Option<&'a Request>,
}

/// The text in a row of a column that may have been left empty.
pub fn text_at(column: &ArrayRef, row: usize) -> Option<&str> {
    let texts = column.as_string_opt::<i32>()?;
    (row < texts.len() && texts.is_valid(row)).then(|| texts.value(row))
}

/// The records that have an `m`. The others are noted as skipped.
pub fn replies<'a>(
    plan: &Plan,
    records: &mut Records,
    index: Option<&'a RequestIndex>,
) -> Result<Vec<Reply<'a>>, Error> {
    let (columns, progress) = (&records.columns, &mut records.progress);
    let mut replies = Vec::with_capacity(records.all.len());
    let has_marker = matches!(plan.reading.numbering, Some(Numbering::Marker(_)));
    for (at, record) in records.all.iter_mut().enumerate() {
        let id = text_at(&columns.id, at);
        let request = index.zip(id).and_then(|(index, id)| index.find(id));
        record.mark_if_full(request.map_or(record.limit, |it| it.limit.into()));
        let own = text_at(&columns.prompt, at)
            .map(|own| RequestRows::find(own.as_bytes(), plan.reading.has_lines()).tally());
        let written = text_at(&columns.m, at);
        let given = written.and_then(whole_number).or(plan.m);
        // Numbered lines may be a scale or a list of steps, so they yield to what the user says.
        let in_request = match own.or(request.map(|it| (it.m, it.is_in_lines))) {
            Some((rows, true)) if has_marker || given.is_some_and(|m| m != rows as usize) => {
                Some(0)
            }
            found => found.map(|(rows, _)| rows as usize),
        };
        if record.choice == 0 {
            request.inspect(|request| _ = request.replies.fetch_add(1, Relaxed));
            if index.is_some() && in_request.is_none() {
                let id = || Ok::<_, Infallible>(id.unwrap_or_default().into());
                let Ok(()) = progress.unrequested.add(id);
            }
        }
        let is_bare = in_request == Some(0) && plan.has_bare_requests;
        let m = match in_request {
            _ if !plan.packed => Some(1),
            Some(rows @ 1..) => Some(rows.min(MAX_ROWS)),
            _ => given.or(is_bare.then_some(1)),
        };
        if m.is_none() && !plan.guesses {
            progress.skip(1, || Skipped {
                source: record.source,
                line: record.line,
                trouble: match columns.m.is_empty() {
                    true => Trouble::NoRequest,
                    false => Trouble::BadCount(written.map(String::from)),
                },
            });
            continue;
        }
        replies.push(Reply {
            record: at,
            m: m.unwrap_or(1),
            is_guessed: m.is_none() && columns.text.is_valid(at),
            is_bare,
            has_inputs: in_request.is_some_and(|rows| rows > 0),
            request,
        });
    }
    if replies.iter().any(|reply| reply.is_guessed) {
        let texts = RecordBatch::try_from_iter([("text", columns.text.clone())]);
        let input = Input::new(&[texts.expect("it has one column")], 1)?;
        let chunks = highest_numbers(&input, &plan.reading, plan.is_json == Some(true), 1)?;
        let numbers = chunks
            .iter()
            .map(|chunk| chunk[0].as_primitive::<Int64Type>());
        let numbers: Vec<_> = numbers.flat_map(|numbers| numbers.values()).collect();
        for reply in replies.iter_mut().filter(|reply| reply.is_guessed) {
            reply.m = *numbers[reply.record] as usize;
        }
    }
    Ok(replies)
}

/// 20, 20.0 or 2E+01.
fn whole_number(text: &str) -> Option<usize> {
    let number: f64 = text.trim().parse().ok()?;
    let fits = number.fract() == 0.0 && (1.0..=MAX_ROWS as f64).contains(&number);
    fits.then_some(number as usize)
}

/// Cuts replies into pieces. In each, either all `m` are guessed or none is.
pub fn pieces<'r, 'a>(
    plan: &Plan,
    records: &Records,
    replies: &'r [Reply<'a>],
) -> Vec<&'r [Reply<'a>]> {
    let columns = &records.columns;
    let room = [
        ROWS.min(VALUES / (plan.answers.len() + 3)),
        TEXT_BYTES,
        COPIED_BYTES,
    ];
    let (mut pieces, mut start, mut used, mut is_guessed) = (Vec::new(), 0, [0; 3], None);
    for (at, reply) in replies.iter().enumerate() {
        let length = |column| text_at(column, reply.record).map_or(0, str::len);
        let beside = columns.kept.iter().chain([&columns.id, &columns.error]);
        let prompt = reply.request.map_or(0, Request::prompt_length);
        let own = [
            reply.m,
            length(&columns.text) + 16 * reply.m,
            prompt + reply.m * beside.map(length).sum::<usize>(),
        ];
        // One with no text has nothing to doubt, so it may stand with either kind.
        let kind = columns
            .text
            .is_valid(reply.record)
            .then_some(reply.is_guessed);
        let differs = kind
            .zip(is_guessed)
            .is_some_and(|(own, others)| own != others);
        if at > start && (differs || (0..3).any(|at| used[at] + own[at] > room[at])) {
            pieces.push(&replies[start..at]);
            (start, used, is_guessed) = (at, [0; 3], None);
        }
        used = [0, 1, 2].map(|at| used[at] + own[at]);
        is_guessed = is_guessed.or(kind);
    }
    pieces.extend((start < replies.len()).then(|| &replies[start..]));
    pieces
}
