//! Packs rows into a prompt, and parses the replies.
//!
//! Texts are bytes: UTF-8, in which lone surrogates may be encoded too, since Python strings can
//! hold them. The parsers return [`Span`]s of their input, take time linear in it, and accept
//! any text of up to [`MAX_TEXT_BYTES`].

mod blank;
pub mod chars;
pub mod entities;
mod faults;
pub mod fields;
pub mod json;
pub mod labels;
mod literal;
mod marker;
mod marks;
mod narrow;
pub mod numbered;
mod payload;
pub mod quotes;
mod remarks;
mod rows;
pub mod scalars;
mod span;
mod strays;
mod tags;
mod thinking;
mod values;

pub use blank::{LONGEST_FILLER, is_sample, says_nothing};
pub use faults::{Doubt, Faults, RowState};
pub use literal::Literal;
pub use marks::{BLOCK, block_at, bytes_between};
pub use narrow::Narrowed;
pub use payload::{PackedRows, Payload, seems_a_sample};
pub use rows::{RowScanner, row_numbers};
pub use span::Span;
pub use tags::{Field, Tags, is_name as is_tag_name};
pub use thinking::{after_thinking, without_thinking};
pub use values::{Found, Scalar};

/// The most rows that one reply may be expected to hold.
pub const MAX_ROWS: usize = 1_000_000;

/// The most tags that may be asked for at once.
pub const MAX_TAGS: usize = 1_000;

/// The longest text that may be parsed. Callers check it, so that positions fit in 32 bits.
pub const MAX_TEXT_BYTES: usize = 1 << 30;
