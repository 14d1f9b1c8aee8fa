//! What a run found, and all that it did not.

use arrow_array::ArrayRef;

use super::{Body, Source};
use crate::csv::Fault;

/// How many skipped lines, and how many ids, are named.
const LINES_NAMED: usize = 20;
const IDS_NAMED: usize = 5;

/// Why a line was left out.
pub enum Trouble {
    /// These bytes are not JSON, or not of a known shape.
    Json(Vec<u8>),
    /// It is a damaged row of CSV.
    Csv(Fault),
    /// It has this, or nothing, where its `m` should be.
    BadCount(Option<String>),
    /// Only its request could give its `m`, and it has none.
    NoRequest,
}

/// A line that was left out.
pub struct Skipped {
    /// Its source's position.
    pub source: usize,
    /// Its line or row, from 1.
    pub line: usize,
    /// Why.
    pub trouble: Trouble,
}

/// A number of request ids, and the first few.
#[derive(Default)]
pub struct Ids {
    /// How many there are.
    pub total: usize,
    /// The first few.
    pub first: Vec<String>,
}

impl Ids {
    pub(super) fn add<E>(&mut self, id: impl FnOnce() -> Result<String, E>) -> Result<(), E> {
        self.total += 1;
        if self.first.len() < IDS_NAMED {
            self.first.push(id()?);
        }
        Ok(())
    }
}

/// What a block says of its sources. Its lines count from its own start.
#[derive(Default)]
pub struct Progress {
    pub done: f64,
    /// Each part's source, and its number of lines. For CSV, that counts from the file's start.
    pub parts: Vec<(usize, usize)>,
    pub ragged: Vec<(usize, usize, usize)>,
    pub unrequested: Ids,
    skipped: usize,
    named: Vec<Skipped>,
}

impl Progress {
    pub fn skip(&mut self, lines: usize, describe: impl FnOnce() -> Skipped) {
        self.skipped += lines;
        if self.named.len() < LINES_NAMED {
            self.named.push(describe());
        }
    }
}

/// The totals of some pieces.
#[derive(Default)]
pub struct Counts {
    /// Replies read.
    pub replies: usize,
    /// Rows expected; or, if the replies are not packed, answers.
    pub rows: usize,
    /// How many of those were found.
    pub found: usize,
    /// Lines of output.
    pub written: usize,
    /// Replies to requests that failed.
    pub failed: usize,
    /// Other replies that have no text.
    pub without_text: usize,
    /// Replies that the provider stopped at their length limit.
    pub cut: usize,
    /// Replies whose `m` was guessed.
    pub guessed: usize,
    /// Replies whose answers may be on the wrong rows, or have two readings.
    pub suspect: usize,
    /// Lines of output that have a `problem`.
    pub problems: usize,
    /// Replies with a problem when diagnosing, and single answers that fail the schema.
    pub faulty: usize,
    /// Cells that were protected from running as formulas.
    pub guarded: usize,
    /// For each answer column: its values, the found rows with none, and the values of another type.
    pub columns: Vec<[usize; 3]>,
    /// The first problem that a found row has.
    pub first_problem: Option<String>,
    /// Some replies among which an answer was lacking, to show or to look into.
    pub sample: Option<ArrayRef>,
    /// How much of the input has been read, from 0 to 1.
    pub done: f64,
    /// Lines that were left out.
    pub skipped: usize,
    /// The first few of those.
    pub named: Vec<Skipped>,
    /// For each CSV file with rows that did not fit its header: it, their number, the first's line.
    pub ragged: Vec<(usize, usize, usize)>,
    /// Replies with no request.
    pub unrequested: Ids,
    /// The source that is being read, and its lines so far.
    pub(super) reached: (usize, usize),
}

impl Counts {
    pub(super) fn add(&mut self, piece: Counts) {
        self.replies += piece.replies;
        self.rows += piece.rows;
        self.found += piece.found;
        self.written += piece.written;
        self.failed += piece.failed;
        self.without_text += piece.without_text;
        self.cut += piece.cut;
        self.guessed += piece.guessed;
        self.suspect += piece.suspect;
        self.problems += piece.problems;
        self.faulty += piece.faulty;
        self.guarded += piece.guarded;
        self.columns.resize(piece.columns.len(), [0; 3]);
        for (total, part) in self.columns.iter_mut().zip(piece.columns) {
            *total = [0, 1, 2].map(|at| total[at] + part[at]);
        }
        self.first_problem = self.first_problem.take().or(piece.first_problem);
        self.sample = self.sample.take().or(piece.sample);
    }

    /// Takes in the next block, and numbers its lines as their files do.
    pub(super) fn advance(&mut self, mut block: Progress, sources: &[Source]) {
        block.named.sort_by_key(|skipped| skipped.line);
        let (mut named, mut start) = (block.named.into_iter().peekable(), 0);
        for (source, lines) in block.parts {
            let goes_on =
                self.reached.0 == source && !matches!(sources[source].body, Body::Csv(..));
            let before = if goes_on { self.reached.1 } else { 0 };
            while let Some(mut skipped) = named.next_if(|each| each.line <= start + lines) {
                skipped.line = before + skipped.line - start;
                self.named.push(skipped);
            }
            (self.reached, start) = ((source, before + lines), start + lines);
        }
        self.named.truncate(LINES_NAMED);
        self.done = block.done;
        self.skipped += block.skipped;
        self.ragged.extend(block.ragged);
        self.unrequested.total += block.unrequested.total;
        self.unrequested.first.extend(block.unrequested.first);
        self.unrequested.first.truncate(IDS_NAMED);
    }
}
