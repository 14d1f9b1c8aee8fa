//! Sharing work among threads that last for one call, so that forking stays safe.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{panic, thread};

/// Maps `jobs` in order on up to `threads` threads, each with a worker of its own.
pub fn map<J: Sync, R: Send, W: FnMut(&J) -> R>(
    jobs: &[J],
    threads: usize,
    new_worker: impl Fn() -> W + Sync,
) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let drain = || {
        let mut worker = new_worker();
        let take = || {
            let index = next.fetch_add(1, Ordering::Relaxed);
            Some((index, worker(jobs.get(index)?)))
        };
        std::iter::from_fn(take).collect::<Vec<_>>()
    };
    let mut done = thread::scope(|scope| {
        // If the system refuses a thread, the others do its share.
        let others: Vec<_> = (1..threads.min(jobs.len()))
            .map_while(|_| thread::Builder::new().spawn_scoped(scope, drain).ok())
            .collect();
        let mut done = drain();
        for other in others {
            done.extend(
                other
                    .join()
                    .unwrap_or_else(|cause| panic::resume_unwind(cause)),
            );
        }
        done
    });
    done.sort_unstable_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, result)| result).collect()
}
