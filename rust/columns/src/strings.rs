//! Building an Arrow string array from slices of replies.

use std::mem::MaybeUninit;
use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use rowpack_core::Span;

use crate::pages::Pages;

/// A string column under construction. Whoever adds to it must add only valid UTF-8.
pub struct Strings {
    /// The text of the next value goes here, and `end_value` ends it.
    pub bytes: Vec<u8>,
    offsets: Vec<i32>,
    nulls: Vec<u32>,
}

impl Default for Strings {
    fn default() -> Self {
        Strings {
            bytes: Vec::new(),
            offsets: vec![0],
            nulls: Vec::new(),
        }
    }
}

impl Strings {
    /// Makes room for `times` as much as it has, which spares copying it as it grows.
    pub fn reserve_times(&mut self, times: usize) {
        self.offsets.reserve(self.offsets.len() * times);
        self.bytes.reserve(self.bytes.len() * times * 9 / 8);
    }

    /// How many values it has.
    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Ends the value that was written to `bytes`.
    #[inline(always)]
    pub fn end_value(&mut self) {
        self.offsets.push(self.bytes.len() as i32);
    }

    /// Adds a null.
    #[inline]
    pub fn push_null(&mut self) {
        self.nulls.push(self.offsets.len() as u32 - 1);
        self.end_value();
    }

    /// Adds a value, or a null.
    #[inline]
    pub fn push(&mut self, value: Option<&[u8]>) {
        let Some(value) = value else {
            return self.push_null();
        };
        self.bytes.extend_from_slice(value);
        self.end_value();
    }

    /// Adds `values`. Those that stand in `text` as they are have a `plain` span, and are copied
    /// in a tight loop. `other` adds each of the rest.
    #[inline(always)]
    pub(crate) fn extend<T: Copy>(
        &mut self,
        text: &[u8],
        mut values: impl ExactSizeIterator<Item = T>,
        plain: impl Fn(T) -> Option<Span>,
        mut other: impl FnMut(&mut Self, T),
    ) {
        while values.len() > 0 {
            self.offsets.reserve(values.len());
            let (base, mut copied, mut count, mut unusual) = (self.bytes.len(), 0, 0, None);
            let spare = self.bytes.spare_capacity_mut();
            for (offset, value) in self
                .offsets
                .spare_capacity_mut()
                .iter_mut()
                .zip(&mut values)
            {
                let Some(length) = plain(value).and_then(|span| copy(text, span, spare, copied))
                else {
                    unusual = Some(value);
                    break;
                };
                copied += length;
                offset.write((base + copied) as i32);
                count += 1;
            }
            // SAFETY: the loop wrote the first `copied` spare bytes and `count` spare offsets.
            unsafe {
                self.bytes.set_len(base + copied);
                self.offsets.set_len(self.offsets.len() + count);
            }
            match unusual.map(|value| (value, plain(value))) {
                Some((_, Some(span))) => self.push(Some(span.of(text))),
                Some((value, None)) => other(self, value),
                None => {}
            }
        }
    }

    /// Makes empty nulls of those of its last values that are `doubted`.
    pub(crate) fn erase(&mut self, doubted: &[bool]) {
        let first = self.count() - doubted.len();
        let mut start = self.offsets[first] as usize;
        let mut end = start;
        for (line, &is_doubted) in (first..).zip(doubted) {
            let stop = self.offsets[line + 1] as usize;
            if is_doubted {
                self.nulls.push(line as u32);
            } else {
                self.bytes.copy_within(start..stop, end);
                end += stop - start;
            }
            (self.offsets[line + 1], start) = (end as i32, stop);
        }
        self.bytes.truncate(end);
    }

    /// The finished column.
    pub fn into_array(mut self) -> ArrayRef {
        self.finish(&mut Pages::new(0))
    }

    pub(crate) fn finish(&mut self, pages: &mut Pages) -> ArrayRef {
        let bytes = pages.keep(&mut self.bytes).into_inner();
        assert!(
            i32::try_from(bytes.len()).is_ok(),
            "the size of a part is limited"
        );
        let offsets = pages.keep(&mut self.offsets);
        self.offsets.push(0);
        let mut nulls = NullBufferBuilder::new(offsets.len() - 1);
        nulls.append_n_non_nulls(offsets.len() - 1);
        for index in self.nulls.drain(..) {
            nulls.set_bit(index as usize, false);
        }
        // SAFETY: the offsets are lengths that `bytes` had as it grew. Each value is made of
        // UTF-8 that was cut at ASCII bytes, and of whole characters that were decoded.
        Arc::new(unsafe {
            let offsets = OffsetBuffer::new_unchecked(offsets);
            StringArray::new_unchecked(offsets, bytes, nulls.finish())
        })
    }
}

/// Copies `span` of `text` to `at` in `spare`, if it fits, and returns its length.
#[inline(always)]
fn copy(text: &[u8], span: Span, spare: &mut [MaybeUninit<u8>], at: usize) -> Option<usize> {
    // Copying a fixed window and dropping the excess avoids `memcpy`'s branches on length.
    const WINDOW: usize = 64;
    match text.get(span.start()..span.start() + WINDOW) {
        Some(window) if span.len() <= WINDOW => {
            spare.get_mut(at..at + WINDOW)?.write_copy_of_slice(window)
        }
        _ => spare
            .get_mut(at..at + span.len())?
            .write_copy_of_slice(span.of(text)),
    };
    Some(span.len())
}
