//! Parsed JSON as a flat list of tokens that point into the text.

use super::pattern::Pattern;
use super::strings::{self, Surrogates};
use super::token::{Token, Type};
use crate::Span;
use crate::marks::Marks;

/// The buffers that JSON is parsed into. Reuse one, and it stops allocating.
#[derive(Default)]
pub struct Tape {
    pub(super) tokens: Vec<Token>,
    pub(super) marks: Marks,
    pub(super) pattern: Pattern,
}

impl Tape {
    #[inline]
    pub(super) fn value<'a>(&'a self, text: &'a [u8], index: usize) -> Value<'a> {
        Value::new(text, &self.tokens, index)
    }
}

/// Where a value is on its tape: a [`Value`] that borrows nothing.
#[derive(Clone, Copy, PartialEq)]
pub struct TokenIndex(pub(super) u32);

/// A value on a [`Tape`].
#[derive(Clone, Copy)]
pub struct Value<'a> {
    text: &'a [u8],
    tokens: &'a [Token],
    pub(super) index: usize,
}

impl<'a> Value<'a> {
    #[inline]
    pub(super) fn new(text: &'a [u8], tokens: &'a [Token], index: usize) -> Self {
        Value {
            text,
            tokens,
            index,
        }
    }

    /// For an object with members, a number that it shares only with those read by its pattern.
    /// Otherwise 0.
    #[inline]
    pub(super) fn layout(self) -> u32 {
        match self.tokens[self.index..] {
            [
                Token {
                    kind: Type::Object,
                    size: 2..,
                    ..
                },
                key,
                ..,
            ] => key.span.start() as u32,
            _ => 0,
        }
    }

    /// Its type.
    #[inline]
    pub fn kind(self) -> Type {
        self.tokens[self.index].kind
    }

    /// Whether it is a string, with or without escapes.
    #[inline]
    pub fn is_string(self) -> bool {
        matches!(self.kind(), Type::String | Type::EscapedString)
    }

    /// Its index on the tape.
    #[inline]
    pub fn token_index(self) -> TokenIndex {
        TokenIndex(self.index as u32)
    }

    /// Another value on the same tape.
    #[inline]
    pub fn at(self, index: TokenIndex) -> Value<'a> {
        Value {
            index: index.0 as usize,
            ..self
        }
    }

    /// The text that it was parsed from.
    #[inline]
    pub fn source(self) -> &'a [u8] {
        self.text
    }

    /// Where it stands in [`Value::source`]; for a string, between the quotes.
    #[inline]
    pub fn span(self) -> Span {
        self.tokens[self.index].span
    }

    /// The value as written; for a string, what is between the quotes.
    #[inline]
    pub fn raw(self) -> &'a [u8] {
        self.span().of(self.text)
    }

    /// A string's content, put in `scratch` if it has escapes. Other values come as written.
    #[inline]
    pub fn content<'s>(self, surrogates: Surrogates, scratch: &'s mut Vec<u8>) -> &'s [u8]
    where
        'a: 's,
    {
        if self.kind() != Type::EscapedString {
            return self.raw();
        }
        scratch.clear();
        strings::decode(self.raw(), surrogates, scratch);
        scratch
    }

    /// Appends its [`Value::content`], as valid UTF-8.
    #[inline]
    pub fn append_content(self, out: &mut Vec<u8>) {
        match self.kind() {
            Type::EscapedString => strings::decode(self.raw(), Surrogates::Replace, out),
            _ => out.extend_from_slice(self.raw()),
        }
    }

    /// Whether it is the string `name`.
    #[inline(always)]
    pub fn is(self, name: &[u8]) -> bool {
        match self.kind() {
            Type::String => self.span().len() == name.len() && self.raw() == name,
            Type::EscapedString => self.decodes_to(name),
            _ => false,
        }
    }

    #[cold]
    fn decodes_to(self, name: &[u8]) -> bool {
        self.content(Surrogates::Keep, &mut Vec::new()) == name
    }

    /// An array's elements; for an object, its keys and values in turn.
    #[inline]
    pub fn children(self) -> impl Iterator<Item = Value<'a>> {
        let end = self.index + self.tokens[self.index].size as usize;
        let mut next = self.index + 1;
        std::iter::from_fn(move || {
            let index = (next < end).then_some(next)?;
            next += self.tokens[index].size as usize;
            Some(Value { index, ..self })
        })
    }

    /// An object's keys and values, repeats included. Other values have none.
    #[inline]
    pub fn members(self) -> impl Iterator<Item = (Value<'a>, Value<'a>)> {
        let token = self.tokens[self.index];
        let end = if token.kind == Type::Object {
            self.index + token.size as usize
        } else {
            0
        };
        let mut next = self.index + 1;
        std::iter::from_fn(move || {
            let key = (next + 1 < end).then_some(next)?;
            next += 1 + self.tokens[key + 1].size as usize;
            Some((
                Value { index: key, ..self },
                Value {
                    index: key + 1,
                    ..self
                },
            ))
        })
    }

    /// The member called `name`: the last, if there are several.
    #[inline(always)]
    pub fn get(self, name: &[u8]) -> Option<Value<'a>> {
        let mut found = None;
        for (key, value) in self.members() {
            if key.is(name) {
                found = Some(value.index);
            }
        }
        found.map(|index| Value { index, ..self })
    }
}
