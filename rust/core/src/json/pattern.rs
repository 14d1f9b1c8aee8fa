//! Reading the objects of an array by the pattern of the one before.
//!
//! A model writes every item alike: the same keys and punctuation around different values. So
//! once an object of scalars is parsed, the text between its values is only compared with what
//! follows. The first object that differs goes back to the parser.

use super::lexer::{self, next};
use super::token::{Token, Type};
use crate::Span;
use crate::literal::Head;
use crate::marks::Marked;

/// Text between values, which is the same in each object, and where it stands in the first.
#[derive(Clone, Copy)]
struct FixedText(Head, Span);

impl FixedText {
    #[inline]
    fn new(text: &[u8], start: usize, end: usize) -> Self {
        let span = Span::new(start, end);
        FixedText(Head::new(text, span), span)
    }

    #[inline(always)]
    fn skip(&self, text: &[u8], at: usize) -> Option<usize> {
        self.0.skip(text, at, || self.1.of(text))
    }
}

/// The pattern of one object: each key, and the fixed text before its value.
#[derive(Default)]
pub struct Pattern(Vec<(FixedText, Token)>);

impl Pattern {
    /// Adds the objects of the same pattern that follow the one at `index`, the last on the tape.
    /// Returns the position after them. Their keys point at the text of the first object's.
    #[inline(never)]
    pub fn repeat<const STORED: bool>(
        &mut self,
        marked: Marked,
        tokens: &mut Vec<Token>,
        index: usize,
    ) -> usize {
        let (text, first) = (marked.text, tokens[index]);
        let mut end = first.span.end();
        let Some((separator, closer)) = self.learn::<STORED>(text, &tokens[index..]) else {
            return end;
        };
        let size = tokens.len() - index;
        loop {
            let before = tokens.len();
            tokens.reserve(size);
            let (object, members) = tokens.spare_capacity_mut()[..size].split_at_mut(1);
            let mut next_object = || {
                let start = separator.skip(text, end)?;
                let mut at = start;
                for ((fixed, key), member) in self.0.iter().zip(members.as_chunks_mut::<2>().0) {
                    at = fixed.skip(text, at)?;
                    member[0].write(*key);
                    let value;
                    (value, at) = lexer::scalar::<STORED>(marked, *text.get(at)?, at).ok()?;
                    member[1].write(value);
                }
                Some(Span::new(start, closer.skip(text, at)?))
            };
            let Some(span) = next_object() else {
                return end;
            };
            object[0].write(Token { span, ..first });
            // SAFETY: `learn` keeps one entry for each two of the object's `size - 1` inner
            // tokens, so all `size` tokens have just been written.
            unsafe { tokens.set_len(before + size) };
            end = span.end();
        }
    }

    /// Takes the pattern of an object of scalars, if a comma and another object follow it.
    /// Returns the text between the two, and the text after the last value.
    fn learn<const STORED: bool>(
        &mut self,
        text: &[u8],
        object: &[Token],
    ) -> Option<(FixedText, FixedText)> {
        let (span, (members, [])) = (object[0].span, object[1..].as_chunks()) else {
            return None;
        };
        let (b',', comma) = next::<STORED>(text, span.end()).ok()? else {
            return None;
        };
        let (b'{', second) = next::<STORED>(text, comma + 1).ok()? else {
            return None;
        };
        self.0.clear();
        let mut at = span.start();
        for &[key, value] in members {
            let quote = match value.kind {
                Type::Array | Type::Object => return None,
                Type::String | Type::EscapedString => 1,
                _ => 0,
            };
            self.0
                .push((FixedText::new(text, at, value.span.start() - quote), key));
            at = value.span.end() + quote;
        }
        Some((
            FixedText::new(text, span.end(), second),
            FixedText::new(text, at, span.end()),
        ))
    }
}
