//! A value that workers use one at a time, in the order of their blocks.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use super::Error;

#[derive(Default)]
pub struct Turns<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

#[derive(Default)]
struct State<T> {
    block: usize,
    is_closed: bool,
    value: T,
}

impl<T> Turns<T> {
    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until all blocks before `block` have ended their turns. `is_last` ends this one's.
    pub fn take<R>(
        &self,
        block: usize,
        is_last: bool,
        work: impl FnOnce(&mut T) -> R,
    ) -> Result<R, Error> {
        let must_wait = |state: &mut State<T>| state.block < block && !state.is_closed;
        let state = self.changed.wait_while(self.lock(), must_wait);
        let mut state = state.unwrap_or_else(PoisonError::into_inner);
        if state.is_closed {
            return Err(Error::Closed);
        }
        let result = work(&mut state.value);
        if is_last {
            state.block += 1;
            drop(state);
            self.changed.notify_all();
        }
        Ok(result)
    }

    /// Sends away all who wait, now or later.
    pub fn close(&self) {
        self.lock().is_closed = true;
        self.changed.notify_all();
    }
}
