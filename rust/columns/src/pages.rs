//! The memory that holds finished columns.
//!
//! Faulting in a result from `malloc`, 4 kB at a time, costs as much as the parsing. So builders
//! keep their buffers, and copy each finished one into huge pages. (Using mimalloc would do too,
//! but a second copy of it beside pyarrow's is known to crash.)

use std::mem;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use arrow_buffer::{ArrowNativeType, Buffer, ScalarBuffer};
use memmap2::{MmapMut, MmapRaw};

const SLAB_BYTES: usize = 8 << 20;

/// Up to this many unused slabs are kept for the next call.
const MAX_SPARE_SLABS: usize = 4;

/// What Arrow recommends.
const ALIGNMENT: usize = 64;

/// Nobody waits for this lock, so that a forked child cannot hang on it.
static SPARE_SLABS: Mutex<Vec<MmapRaw>> = Mutex::new(Vec::new());

/// A run of huge pages, which lives as long as any buffer in it.
struct Slab(Option<MmapRaw>);

impl Slab {
    fn new() -> Option<Self> {
        let spare = SPARE_SLABS
            .try_lock()
            .ok()
            .and_then(|mut spare| spare.pop());
        let map = spare.or_else(|| MmapMut::map_anon(SLAB_BYTES).ok().map(MmapRaw::from))?;
        // A system that refuses the advice gives ordinary pages.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Some(Slab(Some(map)))
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        if let Some(map) = self.0.take()
            && let Ok(mut spare) = SPARE_SLABS.try_lock()
            && spare.len() < MAX_SPARE_SLABS
        {
            spare.push(map);
        }
    }
}

pub struct Pages {
    /// Small results stay where they were built, since a huge page is 2 MB however little it holds.
    enabled: bool,
    slab: Option<Arc<Slab>>,
    used: usize,
}

impl Pages {
    /// Memory for one thread's share of the result of about this many bytes of input.
    pub fn new(input_bytes: usize) -> Self {
        Pages {
            enabled: cfg!(fuzzing) || cfg!(target_os = "linux") && input_bytes > SLAB_BYTES / 2,
            slab: None,
            used: 0,
        }
    }

    /// Empties `values` into an Arrow buffer.
    pub fn keep<T: ArrowNativeType>(&mut self, values: &mut Vec<T>) -> ScalarBuffer<T> {
        let size = size_of_val(&values[..]);
        let Some((slab, start)) = self.claim(size) else {
            values.shrink_to_fit();
            return mem::take(values).into();
        };
        let map = slab.0.as_ref().expect("only dropping takes it");
        // SAFETY: `claim` gives out `size` aligned bytes of the slab, once, and the buffer keeps
        // the slab alive.
        let buffer = unsafe {
            let target = map.as_mut_ptr().add(start);
            target.copy_from_nonoverlapping(values.as_ptr().cast(), size);
            Buffer::from_custom_allocation(NonNull::new_unchecked(target), size, slab)
        };
        values.clear();
        buffer.into()
    }

    fn claim(&mut self, size: usize) -> Option<(Arc<Slab>, usize)> {
        if !self.enabled || !(1..=SLAB_BYTES / 2).contains(&size) {
            return None;
        }
        if self.slab.is_none() || self.used + size > SLAB_BYTES {
            (self.slab, self.used) = (Some(Arc::new(Slab::new()?)), 0);
        }
        let start = self.used;
        self.used = (start + size).next_multiple_of(ALIGNMENT);
        Some((self.slab.clone()?, start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_of_any_size_keep_their_values_after_the_pages_are_dropped() {
        let sizes = [0, 1, 9, 400_001, 3, 500_000, 300_000, 600_000, 7];
        let values = |size: i64| (size..2 * size).collect::<Vec<_>>();
        let mut pages = Pages::new(SLAB_BYTES);
        let kept = sizes.map(|size| {
            let mut built = values(size);
            let buffer = pages.keep(&mut built);
            assert!(built.is_empty());
            buffer
        });
        drop(pages);
        for (buffer, size) in kept.iter().zip(sizes) {
            assert!(buffer[..] == values(size));
        }
    }
}
