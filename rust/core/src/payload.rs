//! The numbered rows that a packed request carries.

use std::io::Write;

use crate::entities::escape;

/// A payload under construction.
///
/// ```
/// let mut payload = rowpack_core::Payload::default();
/// payload.push(b"a < b");
/// assert_eq!(payload.as_bytes(), b"<row_1>\na &lt; b\n</row_1>");
/// ```
#[derive(Default)]
pub struct Payload {
    bytes: Vec<u8>,
    rows: usize,
}

impl Payload {
    /// Adds a row, escaped, under the next number.
    pub fn push(&mut self, row: &[u8]) {
        self.bytes.reserve(row.len() + 32);
        if self.rows > 0 {
            self.bytes.push(b'\n');
        }
        self.rows += 1;
        self.bytes.push(b'<');
        let name = self.bytes.len();
        write!(self.bytes, "row_{}>", self.rows).expect("a Vec takes any write");
        let name = name..self.bytes.len();
        self.bytes.push(b'\n');
        escape(row, &mut self.bytes);
        self.bytes.extend_from_slice(b"\n</");
        self.bytes.extend_from_within(name);
    }

    /// The payload so far.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }
}
