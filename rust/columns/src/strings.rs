//! Building an Arrow string array from slices of replies.

use std::mem;
use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use rowpack_core::Span;

pub struct Strings {
    /// The text of the next value goes here, and `end_value` ends it.
    pub bytes: Vec<u8>,
    offsets: Vec<i32>,
    nulls: Vec<u32>,
}

impl Strings {
    pub fn new() -> Self {
        Strings {
            bytes: Vec::new(),
            offsets: vec![0],
            nulls: Vec::new(),
        }
    }

    pub fn reserve(&mut self, values: usize) {
        self.offsets.reserve_exact(values);
    }

    #[inline(always)]
    pub fn end_value(&mut self) {
        self.offsets.push(self.bytes.len() as i32);
    }

    #[inline]
    pub fn push_null(&mut self) {
        self.nulls.push(self.offsets.len() as u32 - 1);
        self.end_value();
    }

    #[inline]
    pub fn push(&mut self, value: Option<&[u8]>) {
        let Some(value) = value else {
            return self.push_null();
        };
        self.bytes.extend_from_slice(value);
        self.end_value();
    }

    #[inline(always)]
    pub fn push_span(&mut self, text: &[u8], span: Span) {
        span.append(text, &mut self.bytes);
        self.end_value();
    }

    pub fn finish(&mut self) -> ArrayRef {
        // The next part will be much like this one.
        let expected = (self.bytes.len() + self.bytes.len() / 16).min(4 << 20) + 64;
        let mut bytes = mem::replace(&mut self.bytes, Vec::with_capacity(expected));
        if bytes.capacity() / 2 > bytes.len() {
            bytes.shrink_to_fit();
        }
        assert!(
            i32::try_from(bytes.len()).is_ok(),
            "the size of a part is limited"
        );
        let offsets = mem::replace(&mut self.offsets, vec![0]);
        let mut nulls = NullBufferBuilder::new(offsets.len() - 1);
        nulls.append_n_non_nulls(offsets.len() - 1);
        for index in self.nulls.drain(..) {
            nulls.set_bit(index as usize, false);
        }
        // SAFETY: the offsets are lengths that `bytes` had as it grew. Each value is made of
        // UTF-8 that was cut at ASCII bytes, and of whole characters that were decoded.
        Arc::new(unsafe {
            let offsets = OffsetBuffer::new_unchecked(offsets.into());
            StringArray::new_unchecked(offsets, bytes.into(), nulls.finish())
        })
    }
}
