//! Files of stored replies to a table, on every core.
//!
//! ```text
//! sources -> blocks -> records -> pieces -> rows -> bytes -> the caller
//!            in turn   '---- each worker, for its own block ----'   in order
//! ```
//!
//! A worker waits for the block before its own only to learn where its replies' numbers start, and
//! to share a row group's dictionaries. The caller plans, in a [`Plan`] and a [`Source`] for each
//! file, and takes what a [`Run`] gives.

mod blocks;
mod counts;
mod facts;
mod first_row;
mod fits;
mod index;
mod panics;
mod pieces;
mod records;
mod rows;
mod run;
mod sink;
mod turns;

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use rowpack_columns::{Parsed, Reading};
use rowpack_core::json::Step;

pub use counts::{Counts, Ids, Skipped, Trouble};
pub use facts::{Facts, Kept};
pub use first_row::FirstRow;
pub use fits::Rule;
pub use index::RequestIndex;
pub use panics::without_panic;
pub use run::{Goal, Output, Run};
pub use sink::Sink;

use crate::csv::Layout;
use crate::parquet::read::ParquetFile;

/// An error of the caller's own, from a [`Feed`] or a [`Parser`].
pub type Foreign = Box<dyn std::error::Error + Send + Sync>;

/// Why a run stopped. A number is a source's position.
#[derive(Debug)]
pub enum Error {
    /// The system could not read a file.
    Unreadable(usize, std::io::Error),
    /// A file's bytes make no sense, for this reason.
    Damaged(usize, String),
    /// A JSON document is not a series of objects.
    NotRows(usize),
    /// This line of a CSV file is over the limit.
    LongLine(usize, usize),
    /// The working copy of the requests could not be written or read.
    Spool(std::io::Error),
    /// The [`Facts`] that were guessed from the first block do not hold for all.
    GuessedWrong,
    /// The parsers refused a reply.
    Refused(rowpack_columns::Error),
    /// The caller's own.
    Foreign(Foreign),
    /// A fault of ours.
    Internal(String),
    /// The run was closed.
    Closed,
}

impl From<rowpack_columns::Error> for Error {
    fn from(cause: rowpack_columns::Error) -> Self {
        Error::Refused(cause)
    }
}

impl From<::parquet::errors::ParquetError> for Error {
    fn from(cause: ::parquet::errors::ParquetError) -> Self {
        Error::Internal(cause.to_string())
    }
}

/// The next part of a file that the caller reads.
pub enum Fed {
    /// UTF-8. JSON lines come whole.
    Bytes(Vec<u8>),
    /// Columns of text, but for those that are [`Kept::AsGiven`].
    Batch(RecordBatch),
}

/// Gives each part of a file, with how much of it has been read, from 0 to 1.
pub type Feed = Box<dyn Iterator<Item = Result<(Fed, f64), Foreign>> + Send>;

/// Starts a [`Feed`].
pub type Opener = Box<dyn Fn() -> Result<Feed, Foreign> + Send + Sync>;

/// Where a file's bytes come from.
pub enum Origin {
    /// A local file of UTF-8.
    File(PathBuf),
    /// The caller, who fetches, unpacks or transcodes.
    Caller(Opener),
}

/// How a file is laid out.
pub enum Body {
    /// An object on each line.
    Lines(Origin),
    /// An array of objects, or objects one after another.
    Document(Origin),
    /// CSV and its kin.
    Csv(Origin, Layout),
    /// These leaves of a Parquet file. The first holds the replies.
    Parquet(Arc<ParquetFile>, Vec<usize>),
    /// Any other table, which the caller reads.
    Batches(Opener),
}

/// Where a value is in each row.
pub struct Place {
    /// Its column. A row of JSON has just one.
    pub column: usize,
    /// The way to it in that column's JSON.
    pub steps: Vec<Step>,
}

/// One input file.
pub struct Source {
    /// What the output calls it.
    pub label: String,
    /// Its bytes, as stored.
    pub size: u64,
    /// How to read it.
    pub body: Body,
    /// The reply. With none, each row is itself a provider's or a tool's line.
    pub text: Option<Place>,
    /// The number of rows in the reply.
    pub m: Option<Place>,
    /// The id of its request.
    pub id: Option<Place>,
    /// One for each of [`Plan::kept`].
    pub kept: Vec<Place>,
}

/// What reads the answers in replies.
pub trait Parser: Send + Sync {
    /// `replies` has the columns that `rowpack_columns::Input` takes; `m` only if they are packed.
    fn parse(
        &self,
        replies: &RecordBatch,
        coerce: bool,
        usual_m: Option<usize>,
    ) -> Result<Parsed, Error>;

    /// If single answers are to be checked against a schema: why each does not fit, or null.
    fn misfits(&self, replies: &RecordBatch) -> Result<Option<ArrayRef>, Error>;
}

/// What to make of each reply.
pub struct Plan {
    /// Reads the answers.
    pub parser: Box<dyn Parser>,
    /// How it reads them.
    pub reading: Reading,
    /// Whether the replies are JSON, if that is known.
    pub is_json: Option<bool>,
    /// The names of the answers' columns.
    pub answers: Vec<String>,
    /// The name of the column that says why a row is in doubt.
    pub problem: String,
    /// The names of the columns that are copied to each row.
    pub kept: Vec<String>,
    /// The name of a column for each row's file.
    pub file_column: Option<String>,
    /// Each reply is a pack, and not one answer.
    pub packed: bool,
    /// A line for each reply, saying what was wrong with it.
    pub diagnose: bool,
    /// Choose the answers' types from their values.
    pub coerce: bool,
    /// Replies come as a provider or a tool wrote them, with their ids, endings and tokens.
    pub recognises: bool,
    /// There is a column for each row's own text in its request.
    pub has_input: bool,
    /// The rows in a reply whose request does not say.
    pub m: Option<usize>,
    /// Where nothing gives `m`, a reply's highest number serves. Otherwise it is skipped.
    pub guesses: bool,
    /// A request in which no rows are found is one row.
    pub has_bare_requests: bool,
    /// About how much of a file a worker takes at once.
    pub block_bytes: usize,
    /// The most bytes in a line, or in a row of a document.
    pub longest: usize,
    /// How many workers there are.
    pub threads: usize,
}
