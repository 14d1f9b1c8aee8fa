//! The reasons for refusing an input.

use std::fmt;

use arrow_schema::DataType;

/// Why an input was refused.
#[derive(Debug)]
pub enum Error {
    /// The column is not of strings.
    NotText(DataType),
    /// The text at this position is over the limit.
    TextTooLong(usize),
    /// The text at this position is not valid UTF-8.
    NotUtf8(usize),
    /// One reply would give this many values.
    TooManyValues(usize),
    /// The output would take about this many bytes, which the system refuses.
    OutOfMemory(usize),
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
            Error::NotUtf8(index) => write!(
                out,
                "Text {index} (counting from 0) is not valid UTF-8. Decode it first."
            ),
            Error::TooManyValues(values) => write!(
                out,
                "One reply would give {values} values (m times the columns), and the limit is \
                 20,000,000. Check m, or ask for fewer columns."
            ),
            Error::OutOfMemory(bytes) => write!(
                out,
                "The result would take about {} MB. Check m, or pass the replies a batch at a time.",
                bytes / 1_000_000
            ),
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
