//! Building an Arrow array of numbers.

use std::sync::Arc;

use arrow_array::{ArrayRef, ArrowPrimitiveType, PrimitiveArray};
use arrow_buffer::NullBufferBuilder;

use crate::pages::Pages;

pub struct Numbers<T: ArrowPrimitiveType> {
    values: Vec<T::Native>,
    pub nulls: NullBufferBuilder,
}

impl<T: ArrowPrimitiveType> Numbers<T> {
    pub fn new() -> Self {
        Numbers {
            values: Vec::new(),
            nulls: NullBufferBuilder::new(0),
        }
    }

    #[inline]
    pub fn push(&mut self, value: Option<T::Native>) {
        self.values.push(value.unwrap_or_default());
        self.nulls.append(value.is_some());
    }

    pub fn finish(&mut self, pages: &mut Pages) -> ArrayRef {
        Arc::new(PrimitiveArray::<T>::new(
            pages.keep(&mut self.values),
            self.nulls.finish(),
        ))
    }
}
