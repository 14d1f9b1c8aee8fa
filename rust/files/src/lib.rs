//! Files of replies to tables: JSON, CSV and Parquet in and out, and the lines that providers write.
//!
//! [`reparse`] is the whole way from files to a file. The other modules are its parts, some of which
//! also read and write a user's own tables.

mod arrays;
pub mod csv;
pub mod documents;
mod encoding;
pub mod formulas;
pub mod lines;
mod logs;
mod members;
pub mod parquet;
pub mod reparse;
mod replies;
mod requests;
pub mod values;
pub mod write;
pub use encoding::guess_encoding;
