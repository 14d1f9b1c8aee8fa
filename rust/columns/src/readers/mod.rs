//! The formats of answer. Each reader turns replies into lines of its columns.

pub mod json;
pub mod plain;
pub mod tags;

use arrow_array::ArrayRef;

use rowpack_core::Faults;

use crate::pages::Pages;

pub trait Reader {
    /// Adds `m` lines for a packed reply, and says of each whether its row was found.
    fn read_packed(&mut self, text: &[u8], m: usize, found: &mut Vec<bool>) -> Faults;
    /// Adds one line for a single answer, and says whether it held anything.
    fn read_single(&mut self, text: &[u8]) -> bool;
    /// Whether a text has numbered rows.
    fn has_rows(&mut self, text: &[u8]) -> bool;
    /// Makes room for `times` as much text as it has read.
    fn reserve_times(&mut self, times: usize);
    /// The columns built so far, each with the number of values that were not of its type.
    fn finish(&mut self, pages: &mut Pages) -> Vec<(ArrayRef, usize)>;
}
