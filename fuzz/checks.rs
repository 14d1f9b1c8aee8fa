//! The crates' own checks, which `cargo test` runs on seeded texts.

#[path = "../rust/core/tests/checks/mod.rs"]
mod core_checks;
#[path = "../rust/files/tests/checks/mod.rs"]
mod file_checks;

pub use core_checks::*;
pub use file_checks::*;
