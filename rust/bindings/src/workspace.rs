//! Buffers and caches that one call leaves for its thread's next.

use std::cell::Cell;

use pyo3::prelude::*;
use rowpack_core::json::ResultScanner;
use rowpack_core::{Narrowed, RowScanner};

use crate::arguments::TagList;
use crate::objects::ObjectBuilder;

/// After a call with more bytes or rows than this, the buffers are given back.
pub const LARGEST_KEPT: usize = 1 << 16;

#[derive(Default)]
pub struct Workspace {
    pub rows: RowScanner,
    pub results: ResultScanner,
    pub tag_lists: RecentTagLists,
    pub objects: ObjectBuilder,
    pub narrowed: Narrowed,
}

impl Workspace {
    /// Runs `work`, on `size` bytes or rows, in this thread's workspace or else in a new one.
    #[inline]
    pub fn with<T>(size: usize, work: impl FnOnce(&mut Workspace) -> T) -> T {
        thread_local!(static KEPT: Cell<Option<Box<Workspace>>> = const { Cell::new(None) });
        // It is taken out, since making an object can run a finalizer that calls us again.
        let keeps = size <= LARGEST_KEPT;
        let kept = KEPT.try_with(|kept| keeps.then(|| kept.take())?);
        let mut workspace = kept.ok().flatten().unwrap_or_default();
        let result = work(&mut workspace);
        if keeps {
            // This fails only as the thread ends.
            let _ = KEPT.try_with(|kept| kept.set(Some(workspace)));
        }
        result
    }
}

/// The last few lists of tags that were asked for.
#[derive(Default)]
pub struct RecentTagLists(Vec<TagList>);

impl RecentTagLists {
    #[inline]
    pub fn get(&mut self, tags: &Bound<PyAny>) -> PyResult<&TagList> {
        if let Some(index) = self.0.iter().position(|known| known.is(tags)) {
            return Ok(&self.0[index]);
        }
        self.0.insert(0, TagList::new(tags)?);
        self.0.truncate(4);
        Ok(&self.0[0])
    }
}
