//! Packs rows into a prompt, and parses the replies.
//!
//! Texts are bytes: UTF-8, in which lone surrogates may be encoded too, since Python strings can
//! hold them. The parsers return [`Span`]s of their input, take time linear in it, and accept
//! any text of up to [`MAX_TEXT_BYTES`].

pub mod chars;
pub mod entities;
mod faults;
pub mod json;
mod literal;
mod marker;
mod marks;
mod payload;
mod rows;
pub mod scalars;
mod span;
mod tags;

pub use faults::{Doubt, Faults};
pub use literal::Literal;
pub use payload::{PackedRows, Payload};
pub use rows::RowScanner;
pub use span::Span;
pub use tags::{Field, Tags, is_name as is_tag_name};

/// The most rows that one reply may be expected to hold.
pub const MAX_ROWS: usize = 1_000_000;

/// The most tags that may be asked for at once.
pub const MAX_TAGS: usize = 1_000;

/// The longest text that may be parsed. Callers check it, so that positions fit in 32 bits.
pub const MAX_TEXT_BYTES: usize = 1 << 30;
