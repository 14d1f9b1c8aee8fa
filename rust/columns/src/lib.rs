//! The parsers of `rowpack_core` over Arrow string columns, in parallel.
//!
//! An [`Input`] is cut into parts, threads take the parts in turn, and each part becomes one
//! chunk of the output.

mod builder;
mod coerce;
mod diagnose;
mod input;
mod keys;
mod numbers;
mod packer;
mod pages;
mod parallel;
mod parse;
mod readers;
mod strings;
mod texts;

use std::fmt;

use arrow_array::ArrayRef;
use arrow_schema::DataType;

pub use builder::Shape;
pub use diagnose::{DIAGNOSIS, diagnose};
pub use input::Input;
use input::{Part, Reply};
pub use packer::Packer;
use pages::Pages;
pub use parse::{Format, Options, POSITION, parse};
pub use readers::json::{JsonColumns, Step};
pub use readers::tags::TagColumns;

/// A table as a list of chunks, each a list of columns. There is always at least one chunk.
pub type Chunks = Vec<Vec<ArrayRef>>;

/// Calls a worker with the replies of each part, and the memory for its columns.
fn each_part<W>(input: &Input, threads: usize, new_worker: impl Fn() -> W + Sync) -> Chunks
where
    W: FnMut(&mut dyn Iterator<Item = Reply>, &mut Pages) -> Vec<ArrayRef>,
{
    if input.parts.is_empty() {
        return vec![new_worker()(&mut std::iter::empty(), &mut Pages::new(0))];
    }
    parallel::map(&input.parts, threads, || {
        let (mut worker, mut pages) = (new_worker(), Pages::new(input.bytes));
        move |part: &Part| worker(&mut input.replies(part), &mut pages)
    })
}

/// Why an input was refused.
#[derive(Debug)]
pub enum Error {
    /// The column is not of strings.
    NotText(DataType),
    /// The text at this position is over the limit.
    TextTooLong(usize),
    /// The `m` at this position is null or out of range.
    BadCount(usize),
    /// The output would have this many lines.
    TooManyLines(usize),
    /// The column has no such row.
    NoSuchRow(usize),
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Error::NotText(found) => write!(out, "The column must hold strings, not {found}."),
            Error::TextTooLong(index) => {
                write!(out, "Text {index} is over the limit of 1 GiB. Split it.")
            }
            Error::BadCount(index) => write!(
                out,
                "m is missing or out of range for reply {index} (counting from 0). \
                 Give each reply's number of rows, from 1 to 1,000,000."
            ),
            Error::TooManyLines(lines) => write!(
                out,
                "The result would have {lines} lines, and one call can return 1,000,000,000. \
                 Check m, or pass the replies a batch at a time."
            ),
            Error::NoSuchRow(row) => write!(out, "The column has no row {row}."),
        }
    }
}

impl std::error::Error for Error {}
