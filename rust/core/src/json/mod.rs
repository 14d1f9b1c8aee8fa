//! JSON as models write it: standard JSON, plus comments, a byte order mark, VT and FF.
//!
//! One parser lays a text out on a [`Tape`]; everything else walks the tape through [`Value`].

mod compact;
mod extract;
mod fence;
mod items;
mod lexer;
mod mending;
mod parser;
mod path;
mod pattern;
mod results;
mod shapes;
mod strings;
mod tape;
mod token;

pub use compact::Style;
pub use extract::Extracted;
pub use items::{Items, Run};
pub use path::Step;
pub use results::ResultScanner;
pub use shapes::ItemRule;
pub use strings::{Escapes, Surrogates, encode};
pub use tape::{Tape, TokenIndex, Value};
pub use token::Type;

/// Arrays and objects may nest this deep. A deeper bracket counts as a bad byte.
pub const MAX_DEPTH: usize = 128;

/// The same limit for JSON that a program stored, such as a line of a file.
pub const MAX_STORED_DEPTH: usize = 200;

/// A number may be this long, which is Python's own limit. A longer one counts as a bad byte.
pub const MAX_NUMBER_LENGTH: usize = 4300;
