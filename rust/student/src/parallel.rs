//! Mapping rows on every core, in order.

use std::thread::available_parallelism;

use rowpack_columns::map_in_parallel;

/// The rows that a thread takes at once.
const PART: usize = 256;

pub fn in_parallel<T: Sync, R: Send>(items: &[T], each: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let parts: Vec<_> = items.chunks(PART).collect();
    let threads = available_parallelism().map_or(1, usize::from);
    let work = |part: &&[T]| part.iter().map(&each).collect::<Vec<_>>();
    let done = map_in_parallel(&parts, threads, || &work);
    done.into_iter().flatten().collect()
}
