//! Ranges of bytes, which the parsers return in place of copies.

use crate::marks::window;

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

    /// The number of its bytes.
    #[inline]
    pub fn len(self) -> usize {
        (self.end - self.start) as usize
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

    /// Appends its bytes in `text` to `out`.
    #[inline(always)]
    pub fn append(self, text: &[u8], out: &mut Vec<u8>) {
        // Copying a fixed window and dropping the excess avoids `memcpy`'s branches on length.
        match window::<64>(text, self.start()) {
            Some(window) if self.len() <= window.len() => {
                let end = out.len() + self.len();
                out.extend_from_slice(window);
                out.truncate(end);
            }
            _ => out.extend_from_slice(self.of(text)),
        }
    }
}
