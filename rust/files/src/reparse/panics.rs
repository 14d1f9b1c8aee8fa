//! Turning a panic into an error.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

/// Runs `work`, and gives a panic as quietly as any error. The `parquet` crate panics on some
/// damaged files.
pub fn without_panic<T, E: ToString>(work: impl FnOnce() -> Result<T, E>) -> Result<T, String> {
    thread_local!(static IS_CAUGHT: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |about| {
            if !IS_CAUGHT.get() {
                usual(about);
            }
        }));
    });
    let before = IS_CAUGHT.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CAUGHT.set(before);
    let words = |cause: Box<dyn std::any::Any + Send>| match cause.downcast::<String>() {
        Ok(text) => *text,
        Err(cause) => cause
            .downcast_ref::<&str>()
            .unwrap_or(&"a panic")
            .to_string(),
    };
    result.map_err(words)?.map_err(|cause| cause.to_string())
}
