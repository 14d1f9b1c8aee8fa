//! One value of parsed JSON: its type, and where it stands in the text.

use crate::Span;

/// The type of a JSON value.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u32)]
pub enum Type {
    /// `null`.
    Null,
    /// `true`.
    True,
    /// `false`.
    False,
    /// A number with neither a fraction nor an exponent.
    Integer,
    /// Any other number.
    Float,
    /// A string that stands in the text as it is.
    String,
    /// A string with backslash escapes.
    EscapedString,
    /// An array.
    Array,
    /// An object.
    Object,
}

#[derive(Clone, Copy)]
pub(super) struct Token {
    pub kind: Type,
    /// Strings leave out their quotes. An array or object that never closed has an empty span.
    pub span: Span,
    /// The number of tokens in the value: itself, and its keys and children.
    pub size: u32,
}

impl Token {
    #[inline(always)]
    pub fn new(kind: Type, start: usize, end: usize) -> Self {
        let span = Span::new(start, end);
        Token {
            kind,
            span,
            size: 1,
        }
    }
}
