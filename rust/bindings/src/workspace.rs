//! Buffers and caches that one call leaves for the next.

use std::sync::Mutex;

use pyo3::prelude::*;
use rowpack_core::RowScanner;
use rowpack_core::json::ResultScanner;

use crate::arguments::TagList;
use crate::objects::ObjectBuilder;

/// After a call with more bytes or rows than this, the buffers are given back.
const LARGEST_KEPT: usize = 1 << 16;

#[derive(Default)]
pub struct Workspace {
    pub rows: RowScanner,
    pub results: ResultScanner,
    pub tag_lists: RecentTagLists,
    pub objects: ObjectBuilder,
}

impl Workspace {
    /// Runs `work`, on `size` bytes or rows, in the shared workspace or else in a new one.
    #[inline]
    pub fn with<T>(size: usize, work: impl FnOnce(&mut Workspace) -> T) -> T {
        static SHARED: Mutex<Option<Box<Workspace>>> = Mutex::new(None);
        // Never wait: making an object can run a finalizer that calls us, or switch threads.
        let mut shared = SHARED.try_lock().ok().filter(|_| size <= LARGEST_KEPT);
        let mut own = None;
        work(
            shared
                .as_deref_mut()
                .unwrap_or(&mut own)
                .get_or_insert_default(),
        )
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
