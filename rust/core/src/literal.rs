//! Testing for a short, known run of bytes without a call to `memcmp`.

use wide::u8x16;

use crate::Span;
use crate::marks::window;

const LANE: usize = 16;

/// The length of a run of bytes, and two lanes that start with it.
#[derive(Clone, Copy)]
pub(crate) struct Head {
    lanes: [u8; 2 * LANE],
    length: usize,
}

impl Head {
    /// The head of `span` in `text`.
    #[inline]
    pub fn new(text: &[u8], span: Span) -> Self {
        let lanes = window(text, span.start()).copied().unwrap_or_else(|| {
            let (rest, mut padded) = (&text[span.start()..], [0; 2 * LANE]);
            padded[..rest.len()].copy_from_slice(rest);
            padded
        });
        let length = span.len();
        Head { lanes, length }
    }

    /// Where the run ends, if it stands at `at`. `whole` gives all of it, which is seldom needed.
    #[inline(always)]
    pub fn skip<'a>(
        &self,
        text: &[u8],
        at: usize,
        whole: impl FnOnce() -> &'a [u8],
    ) -> Option<usize> {
        for (index, lane) in self.lanes.as_chunks().0.iter().enumerate() {
            let Some(seen) = window(text, at + index * LANE) else {
                break;
            };
            let shared = shared_start(seen, lane);
            if index * LANE + shared >= self.length {
                return Some(at + self.length);
            } else if shared < LANE {
                return None;
            }
        }
        stands_at(text, at, whole()).then_some(at + self.length)
    }
}

/// The number of bytes before the first that differs.
#[inline(always)]
fn shared_start(one: &[u8; LANE], other: &[u8; LANE]) -> usize {
    let equal = u8x16::from_array(*one).simd_eq(u8x16::from_array(*other));
    equal.to_bitmask().trailing_ones() as usize
}

#[cold]
#[inline(never)]
fn stands_at(text: &[u8], at: usize, bytes: &[u8]) -> bool {
    text.get(at..).is_some_and(|rest| rest.starts_with(bytes))
}

/// Bytes that are looked for again and again, such as a tag or a key.
#[derive(Clone)]
pub struct Literal {
    head: Head,
    bytes: Box<[u8]>,
}

impl Literal {
    /// Prepares `bytes`.
    pub fn new(bytes: &[u8]) -> Self {
        Literal {
            head: Head::new(bytes, Span::new(0, bytes.len())),
            bytes: bytes.into(),
        }
    }

    /// Where the literal ends, if it stands at `at`.
    #[inline(always)]
    pub(crate) fn skip(&self, text: &[u8], at: usize) -> Option<usize> {
        self.head.skip(text, at, || &self.bytes)
    }

    /// Whether `span` of `text` is just the literal.
    #[inline(always)]
    pub fn fills(&self, text: &[u8], span: Span) -> bool {
        span.len() == self.bytes.len() && self.skip(text, span.start()).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_literal_of_any_length_must_match_in_every_byte() {
        for length in 1..50 {
            let literal = Literal::new(&vec![b'a'; length]);
            for size in 0..55 {
                for wrong in 0..=size {
                    let text: Vec<_> = (0..size).map(|at| b'a' + u8::from(at == wrong)).collect();
                    assert_eq!(literal.skip(&text, 0), (wrong >= length).then_some(length));
                }
            }
        }
    }
}
