//! JSONL and CSV to Arrow columns, providers' batch lines, and columns to CSV, JSON and Parquet.
//!
//! Nothing here opens a file. The caller unpacks and transcodes, and hands over blocks of bytes,
//! which are checked to be UTF-8 as they are read.

pub mod csv;
mod encoding;
pub mod lines;
mod members;
pub mod parquet;
mod replies;
mod requests;
pub mod write;
pub use encoding::guess_encoding;
