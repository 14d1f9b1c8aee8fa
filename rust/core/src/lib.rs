//! Packs rows into a prompt, and parses the replies.
//!
//! Texts are bytes: UTF-8, in which lone surrogates may be encoded too, since Python strings can
//! hold them. The parsers return [`Span`]s of their input, take time linear in it, and accept
//! any text of up to [`MAX_TEXT_BYTES`].

pub mod chars;
pub mod entities;
pub mod json;
mod literal;
mod marker;
mod payload;
mod rows;
pub mod scalars;
mod search;
mod tags;

pub use literal::Literal;
pub use payload::Payload;
pub use rows::RowScanner;
pub use tags::{Field, Tags, is_name as is_tag_name};

/// The most rows that one reply may be expected to hold.
pub const MAX_ROWS: usize = 1_000_000;

/// The most tags that may be asked for at once.
pub const MAX_TAGS: usize = 1_000;

/// The longest text that may be parsed. Callers check it, so that positions fit in 32 bits.
pub const MAX_TEXT_BYTES: usize = 1 << 30;

/// A range of bytes in a text.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Span {
    start: u32,
    end: u32,
}

impl Span {
    /// The bytes from `start` up to `end`.
    #[inline]
    pub fn new(start: usize, end: usize) -> Self {
        Span {
            start: start as u32,
            end: end as u32,
        }
    }

    /// The position of its first byte.
    #[inline]
    pub fn start(self) -> usize {
        self.start as usize
    }

    /// The position after its last byte.
    #[inline]
    pub fn end(self) -> usize {
        self.end as usize
    }

    /// Whether it holds no byte.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    /// Its bytes in `text`.
    #[inline]
    pub fn of(self, text: &[u8]) -> &[u8] {
        &text[self.start()..self.end()]
    }

    /// The span without the bytes at its ends that pass `test`.
    #[inline(always)]
    pub fn trim(self, text: &[u8], test: impl Fn(u8) -> bool) -> Span {
        let (mut start, mut end) = (self.start(), self.end());
        while start < end && test(text[start]) {
            start += 1;
        }
        while start < end && test(text[end - 1]) {
            end -= 1;
        }
        Span::new(start, end)
    }
}

/// What was wrong with a reply, beyond rows that are missing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    /// It has a row id outside 1 to `m`.
    pub stray: bool,
    /// It answers some row twice, in different ways.
    pub conflict: bool,
    /// A row opens inside another.
    pub nesting: bool,
    /// It ends inside a row, a marker or the JSON document.
    pub cut: bool,
    /// Its JSON has a bad byte, and nothing after that was read.
    pub damaged: bool,
}
