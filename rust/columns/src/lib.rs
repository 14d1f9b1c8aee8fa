//! The parsers of `rowpack_core` over Arrow string columns, in parallel.
//!
//! An [`Input`] is cut into parts, threads take the parts in turn, and each part becomes one
//! chunk of the output.

mod builder;
mod coerce;
mod diagnose;
mod error;
mod findings;
mod input;
mod keys;
mod manner;
mod numbers;
mod packer;
mod pages;
mod parallel;
mod parse;
mod problems;
mod readers;
mod reading;
mod strings;
mod texts;

pub use builder::Shape;
pub use diagnose::{DIAGNOSIS, diagnose};
pub use error::Error;
pub use input::{Chunks, Input};
pub use packer::Packer;
pub use parallel::map as map_in_parallel;
pub use parse::{Format, Options, POSITION, Parsed, highest_numbers, parse};
pub use readers::json::JsonColumns;
pub use readers::tags::TagColumns;
pub use reading::Reading;
pub use strings::Strings;
pub use texts::Texts;
